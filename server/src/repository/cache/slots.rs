//! The numbered subfolders by which several processes share one cache folder.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::record::{Owner, Record};

/// The copies that the other slots hold, each with its folder.
pub type Neighbours = HashMap<Owner, Vec<(Record, PathBuf)>>;

/// Takes the first slot under `base` that no running process holds.
pub fn claim_first(base: &Path) -> io::Result<(PathBuf, File)> {
    let mut slot = 0_u32;
    loop {
        let folder = base.join(slot.to_string());
        match claim(&folder)? {
            Some(lock) => return Ok((folder, lock)),
            None => slot += 1,
        }
    }
}

/// Makes the slot if need be. `None` if it is locked already.
pub fn claim(folder: &Path) -> io::Result<Option<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder.join("versions"))?;
    let lock = File::create(folder.join("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Every slot under `base`, whoever holds it.
pub fn all(base: &Path) -> impl Iterator<Item = PathBuf> {
    let is_slot =
        |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|it| it.parse::<u32>().is_ok());
    fs::read_dir(base).into_iter().flatten().flatten().filter(is_slot).map(|entry| entry.path())
}

pub fn neighbours(base: &Path, own: &Path) -> Neighbours {
    let mut found = Neighbours::new();
    for slot in all(base).filter(|slot| slot != own) {
        for entry in fs::read_dir(slot.join("versions")).into_iter().flatten().flatten() {
            if let Some(record) = Record::read(&entry.path()) {
                found.entry(record.owner.clone()).or_default().push((record, entry.path()));
            }
        }
    }
    found
}
