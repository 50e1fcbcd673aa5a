//! Copies a version's files into the cache, hashing them on the way.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use baton_rollout::Failure;
use bytes::Bytes;
use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::backend::{Backend, Object};
use super::cache::{Staged, disk_failure};
use super::survey::Upload;
use super::{blocking, progress};

/// These two bound the memory of a download, whatever the size of the model.
const PART_BYTES: u64 = 4 << 20;
const PARTS_AT_ONCE: usize = 6;

/// Fetches the files that `staged` lacks. Ranges are read in parallel and written in order, so each
/// byte is hashed as it passes and never read back.
pub async fn fill(
    staged: &mut Staged,
    backend: &Backend,
    upload: &Upload,
    title: String,
) -> Result<(), Failure> {
    let missing: Vec<_> = upload.files.iter().filter(|(name, _)| !staged.has(name)).collect();
    let sizes: Vec<_> = missing.iter().map(|(name, object)| ((*name).clone(), object.size)).collect();
    let bar = progress::bar(title, sizes.iter().map(|(_, size)| size).sum());
    let reads: Vec<_> = missing
        .iter()
        .flat_map(|(_, object)| ranges(object).map(|range| backend.read(object, range)))
        .collect();

    let (sender, receiver) = mpsc::channel(1);
    let folder = staged.files();
    let write = blocking(move || write_files(&folder, sizes, receiver).map_err(disk_failure));
    let read = async move {
        let mut parts = stream::iter(reads).buffered(PARTS_AT_ONCE);
        while let Some(part) = parts.next().await {
            let part = part?;
            bar.inc(part.len() as u64);
            if sender.send(part).await.is_err() {
                break;
            }
        }
        Ok::<_, Failure>(())
    };
    // The writer fails too when a read does, so the reader's failure is the cause.
    let (read, written) = tokio::join!(read, write);
    read?;
    for (name, sha256) in written? {
        staged.add(&upload.files[&name], name, sha256);
    }
    Ok(())
}

fn ranges(object: &Object) -> impl Iterator<Item = Range<u64>> {
    (0..object.size).step_by(PART_BYTES as usize).map(|start| start..object.size.min(start + PART_BYTES))
}

/// Returns each file's SHA-256.
fn write_files(
    folder: &Path,
    sizes: Vec<(String, u64)>,
    mut parts: mpsc::Receiver<Bytes>,
) -> io::Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    for (name, size) in sizes {
        let path = folder.join(&name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let (mut file, mut hasher, mut written) = (File::create_new(path)?, Sha256::new(), 0);
        while written < size {
            let part = parts.blocking_recv().ok_or(io::ErrorKind::UnexpectedEof)?;
            hasher.update(&part);
            file.write_all(&part)?;
            written += part.len() as u64;
        }
        hashes.insert(name, hex::encode(hasher.finalize()));
    }
    Ok(hashes)
}
