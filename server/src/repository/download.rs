//! Copies a version's files into the cache, and hashes the copies.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc;

use baton_rollout::Failure;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::backend::Backend;
use super::cache::Staged;
use super::digest::Hasher;
use super::survey::Upload;
use super::{blocking, disk_failure, progress};

const RANGE_BYTES: u64 = 8 << 20;
const RANGES_AT_ONCE: usize = 6;

/// Fetches the files that `staged` lacks. Ranges stream straight to their place on disk, so none is ever
/// in memory. A thread follows behind them and hashes each while the page cache still has it.
pub async fn fill(
    staged: &mut Staged,
    backend: &Backend,
    upload: &Upload,
    title: String,
) -> Result<(), Failure> {
    let folder = staged.files();
    let missing = upload.files.iter().filter(|(name, _)| !staged.has(name));
    let missing: Vec<_> = missing.map(|(name, object)| (name, object, folder.join(name))).collect();
    let files: Vec<_> = missing.iter().map(|(_, object, path)| (path.clone(), object.size)).collect();
    let bar = progress::bar(title, files.iter().map(|(_, size)| size).sum());
    let files = blocking(move || create(&files).map(|()| files).map_err(disk_failure)).await?;

    let mut copies = Vec::new();
    for (_, object, path) in &missing {
        for range in ranges(object.size) {
            let length = range.end - range.start;
            copies.push(backend.copy(object, range, path).map_ok(move |()| length));
        }
    }
    let (finished, to_hash) = mpsc::channel();
    let copy = async move {
        let mut copies = stream::iter(copies).buffered(RANGES_AT_ONCE);
        while let Some(length) = copies.try_next().await? {
            bar.inc(length);
            finished.send(()).ok();
        }
        Ok::<_, Failure>(())
    };
    // Hashing fails too when a copy does, so the copy's failure is the cause.
    let (copied, hashes) = tokio::join!(copy, blocking(move || hash(&files, &to_hash).map_err(disk_failure)));
    copied?;
    for ((name, object, _), sha256) in missing.into_iter().zip(hashes?) {
        staged.add(object, name.clone(), sha256);
    }
    Ok(())
}

fn ranges(size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size).step_by(RANGE_BYTES as usize).map(move |start| start..size.min(start + RANGE_BYTES))
}

fn create(files: &[(PathBuf, u64)]) -> io::Result<()> {
    for (path, _) in files {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        File::create_new(path)?;
    }
    Ok(())
}

/// Each file's SHA-256. `finished` says when the next range, in order, is on disk.
fn hash(files: &[(PathBuf, u64)], finished: &mpsc::Receiver<()>) -> io::Result<Vec<String>> {
    let hash_file = |(path, size): &(PathBuf, u64)| {
        let (file, mut hasher) = (File::open(path)?, Hasher::default());
        for range in ranges(*size) {
            finished.recv().map_err(io::Error::other)?;
            hasher.read((&file).take(range.end - range.start))?;
        }
        Ok(hasher.finish())
    };
    files.iter().map(hash_file).collect()
}
