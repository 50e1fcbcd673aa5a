//! A folder or a mounted volume.
//!
//! object_store's own listing cannot be used: it fails as a whole at the first folder that it may not
//! open, such as a volume's `lost+found`, and lists a missing folder as an empty one.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use baton_rollout::{Failure, Reason};
use bytes::Bytes;
use walkdir::WalkDir;

use super::{Depth, MAX_OBJECTS, Object, changed, is_hidden};
use crate::repository::disk_failure;

pub fn list(root: &Path, folder: &str, depth: Depth) -> Result<Vec<Object>, Failure> {
    let start = root.join(folder);
    fs::read_dir(&start).map_err(failure)?;
    let walk = WalkDir::new(start)
        .follow_links(true)
        .min_depth(1)
        .max_depth(if depth == Depth::Shallow { 1 } else { usize::MAX })
        .into_iter()
        .filter_entry(|entry| entry.file_name().to_str().is_some_and(|name| !is_hidden(name)));

    let key = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
    let mut objects = Vec::new();
    for entry in walk {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, entry)) if metadata.is_file() => objects.push(Object {
                key: key(entry.path()),
                size: metadata.len(),
                tag: tag(&metadata),
                modified: UNIX_EPOCH
                    + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32),
                unreadable: false,
            }),
            Ok(_) => {}
            Err(error) => match (error.io_error().map(io::Error::kind), error.path()) {
                // A loop of links, a broken link, or something deleted during the walk.
                (None | Some(ErrorKind::NotFound), _) => {}
                (Some(_), Some(path)) => objects.push(Object {
                    key: key(path),
                    size: 0,
                    tag: String::new(),
                    modified: UNIX_EPOCH,
                    unreadable: true,
                }),
                (Some(_), None) => return Err(failure(error.into())),
            },
        }
        if objects.len() > MAX_OBJECTS {
            break;
        }
    }
    Ok(objects)
}

pub fn read(root: &Path, object: &Object) -> Result<Bytes, Failure> {
    let mut bytes = Vec::new();
    while_unchanged(root, object, |file| file.take(object.size).read_to_end(&mut bytes).map(drop))?;
    Ok(bytes.into())
}

/// The kernel copies between the files itself, or shares their blocks where the filesystem can.
pub fn copy(root: &Path, object: &Object, range: Range<u64>, target: &Path) -> Result<(), Failure> {
    let mut target = File::options().write(true).open(target).map_err(disk_failure)?;
    while_unchanged(root, object, |mut file| {
        file.seek(SeekFrom::Start(range.start))?;
        target.seek(SeekFrom::Start(range.start))?;
        io::copy(&mut file.take(range.end - range.start), &mut target).map(drop)
    })
}

fn while_unchanged(
    root: &Path,
    object: &Object,
    read: impl FnOnce(&File) -> io::Result<()>,
) -> Result<(), Failure> {
    let after =
        File::open(root.join(&object.key)).and_then(|file| read(&file).and_then(|()| file.metadata()));
    match after {
        Ok(metadata) if tag(&metadata) == object.tag => Ok(()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(failure(error)),
        _ => Err(changed()),
    }
}

/// The change time catches `cp -p`, which puts the modification time back. Inode numbers are left out
/// because some network filesystems give each mount its own.
fn tag(file: &Metadata) -> String {
    format!("{}.{}-{}.{}-{}", file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec(), file.len())
}

pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::NotFound => Failure::new(Reason::SourceNotFound, "the folder does not exist"),
        ErrorKind::NotADirectory => Failure::new(Reason::InvalidSource, "expected a folder or an .onnx file"),
        ErrorKind::PermissionDenied => Failure::new(Reason::AccessDenied, "permission denied"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => disk_failure(error),
        _ => Failure::new(Reason::StorageUnavailable, error.to_string()),
    }
}
