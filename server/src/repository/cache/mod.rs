//! Private copies of versions on disk, within a quota.
//!
//! ```text
//! <cache dir>/<slot>/lock                     held by the one process that uses this slot
//!                    listings/<source>.json
//!                    versions/<random>/files/
//!                                      record.json    written last: without it the entry is rubbish
//! ```

mod index;
mod record;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use baton_rollout::{Failure, Listing, Reason, Version};
use bytesize::ByteSize;
use parking_lot::Mutex;
use tempfile::TempDir;

use self::index::{Entry, Index};
pub use self::record::Owner;
use self::record::{Copy, Record};
use super::backend::Object;
use super::manifest::Checksum;
use super::metrics::METRICS;
use super::survey::{Upload, hint};
use super::{blocking, disk_failure, state_file};

pub struct Cache {
    folder: PathBuf,
    quota: u64,
    index: Mutex<Index>,
    _lock: File,
}

pub enum Wanted {
    Digest(String),
    Fingerprint(String),
}

/// A version's files, which stay for as long as this does.
#[derive(Debug)]
pub struct Held {
    pub digest: String,
    pub checksums: BTreeMap<String, Checksum>,
    folder: Arc<PathBuf>,
}

impl Held {
    fn new(entry: &mut Entry) -> Self {
        entry.used = SystemTime::now();
        Self {
            digest: entry.digest.clone(),
            checksums: entry
                .record
                .files
                .iter()
                .map(|(name, copy)| (name.clone(), copy.checksum.clone()))
                .collect(),
            folder: entry.folder.clone(),
        }
    }

    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }
}

/// An entry being filled. Dropping it deletes the files and returns the room.
pub struct Staged {
    folder: TempDir,
    record: Record,
    _reservation: Arc<u64>,
}

impl Staged {
    pub fn files(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    pub fn has(&self, name: &str) -> bool {
        self.record.files.contains_key(name)
    }

    pub fn add(&mut self, original: &Object, name: String, sha256: String) {
        self.record
            .files
            .insert(name, Copy { hint: hint(original), checksum: Checksum { size: original.size, sha256 } });
    }

    pub fn hashes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.hashes()
    }
}

impl Cache {
    /// Takes the first slot under `base` that no running process holds. Blocks.
    pub fn open(base: &Path, quota: u64) -> Result<Self, Failure> {
        let open = || {
            let (folder, lock) = claim_slot(&std::path::absolute(base)?)?;
            let mut index = Index::default();
            for entry in fs::read_dir(folder.join("versions"))? {
                let path = entry?.path();
                match Record::read(&path) {
                    Some(record) => {
                        let entry = Entry::new(record, path.clone(), path.metadata()?.modified()?, false);
                        index.of(&entry.record.owner.clone()).push(entry);
                    }
                    None => delete(&path),
                }
            }
            METRICS.cache_bytes.set(index.bytes() as i64);
            io::Result::Ok(Self { folder, quota, index: Mutex::new(index), _lock: lock })
        };
        open().map_err(|error| {
            let message = format!("cannot use {} as the cache: {error}; set --cache-dir", base.display());
            Failure::new(disk_failure(error).reason, message)
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn holds(&self, owner: &Owner, version: Version, fingerprint: &str) -> bool {
        let mut index = self.index.lock();
        index.of(owner).iter().any(|it| it.record.version == version && it.record.fingerprint == fingerprint)
    }

    /// What an earlier process left is hashed before its first use, and dropped if it is damaged.
    pub async fn find(self: &Arc<Self>, owner: &Owner, version: Version, wanted: Wanted) -> Option<Held> {
        let is_wanted = |entry: &Entry| match &wanted {
            Wanted::Digest(digest) => entry.digest == *digest,
            Wanted::Fingerprint(fingerprint) => entry.record.fingerprint == *fingerprint,
        };
        let (held, unverified) = {
            let mut index = self.index.lock();
            let entry =
                index.of(owner).iter_mut().find(|it| it.record.version == version && is_wanted(it))?;
            (Held::new(entry), (!entry.verified).then(|| entry.record.clone()))
        };
        if let Some(record) = unverified {
            let (this, folder) = (self.clone(), held.folder.clone());
            blocking(move || Ok(this.verify(&record, &folder))).await.ok().filter(|is_sound| *is_sound)?;
        }
        METRICS.cache_hits.inc();
        Some(held)
    }

    fn verify(&self, record: &Record, folder: &Path) -> bool {
        let is_sound = record.matches(&folder.join("files"));
        self.update(|index| {
            index.of(&record.owner).retain_mut(|entry| {
                entry.verified |= *entry.folder == folder;
                is_sound || *entry.folder != folder
            });
        });
        if !is_sound {
            tracing::warn!(folder = %folder.display(), "dropping a damaged copy from the cache");
            delete(folder);
        }
        is_sound
    }

    /// Makes room for `upload`. Files that an entry already has are linked, so that late labels do
    /// not fetch or hash the model again.
    pub async fn stage(
        self: &Arc<Self>,
        owner: Owner,
        version: Version,
        upload: &Upload,
    ) -> Result<Staged, Failure> {
        let (this, files) = (self.clone(), upload.files.clone());
        let record =
            Record { owner, version, fingerprint: upload.fingerprint.clone(), files: BTreeMap::new() };
        blocking(move || {
            let reservation = this.reserve(&record.owner, files.values().map(|object| object.size).sum())?;
            let folder = TempDir::with_prefix_in("", this.folder.join("versions")).map_err(disk_failure)?;
            let mut staged = Staged { folder, record, _reservation: reservation };
            for (name, object) in &files {
                if let Some((original, sha256)) = this.copy_of(&staged.record.owner, name, object) {
                    let path = staged.files().join(name);
                    let parent = fs::create_dir_all(path.parent().unwrap_or(&path));
                    if parent.and_then(|()| fs::hard_link(original, &path)).is_ok() {
                        staged.add(object, name.clone(), sha256);
                    }
                }
            }
            // A download that cannot finish would fill the disk at every retry, and fail other loads.
            let missing = files.iter().filter(|(name, _)| !staged.has(name));
            let (needed, free) = (missing.map(|(_, object)| object.size).sum(), this.free_bytes()?);
            if needed > free {
                let (needed, free) = (ByteSize(needed), ByteSize(free));
                let message = format!("the version needs {needed}, and the cache's disk has {free} free");
                return Err(Failure::new(Reason::DiskFull, message));
            }
            Ok(staged)
        })
        .await
    }

    fn copy_of(&self, owner: &Owner, name: &str, object: &Object) -> Option<(PathBuf, String)> {
        let wanted = hint(object);
        self.index.lock().of(owner).iter().filter(|entry| entry.verified).find_map(|entry| {
            let copy = entry.record.files.get(name).filter(|copy| copy.hint == wanted)?;
            Some((entry.folder.join("files").join(name), copy.checksum.sha256.clone()))
        })
    }

    fn free_bytes(&self) -> Result<u64, Failure> {
        let disk = rustix::fs::statvfs(&self.folder).map_err(|error| disk_failure(error.into()))?;
        // A filesystem with no fixed size reports no blocks at all.
        Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
    }

    fn reserve(&self, owner: &Owner, bytes: u64) -> Result<Arc<u64>, Failure> {
        let shortfall = bytes.saturating_sub(self.free_bytes()?);
        let reserved = self.update(|index| index.reserve(owner, bytes, self.quota, shortfall));
        let (reservation, evicted) = reserved.map_err(|in_use| {
            let [needed, in_use, quota] = [bytes, in_use, self.quota].map(ByteSize);
            let message = format!(
                "the version needs {needed}, and {in_use} of the cache's {quota} is in use; raise --cache-size"
            );
            Failure::new(Reason::DiskFull, message)
        })?;
        evicted.iter().for_each(|folder| delete(folder));
        Ok(reservation)
    }

    /// Keeps a filled entry. If the same bytes are already in use, that entry takes the new fingerprint.
    pub async fn commit(self: &Arc<Self>, staged: Staged) -> Result<Held, Failure> {
        let this = self.clone();
        blocking(move || {
            let Staged { mut folder, record, _reservation } = staged;
            let digest = record.digest();
            let is_twin =
                |it: &&mut Entry| it.verified && it.record.version == record.version && it.digest == digest;
            let held = this.update(|index| {
                let entries = index.of(&record.owner);
                if let Some(twin) = entries.iter_mut().find(is_twin) {
                    record.write(&twin.folder)?;
                    twin.record = record.clone();
                    return Ok(Held::new(twin));
                }
                record.write(folder.path())?;
                folder.disable_cleanup(true);
                let entry = Entry::new(record.clone(), folder.path().to_owned(), SystemTime::now(), true);
                Ok(Held::new(entries.push_mut(entry)))
            });
            held.map_err(disk_failure)
        })
        .await
    }

    fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.index.lock();
        let outcome = change(&mut index);
        METRICS.cache_bytes.set(index.bytes() as i64);
        outcome
    }

    /// Blocks.
    pub fn save_listings(&self, source: &str, listings: &BTreeMap<String, Listing>) -> Result<(), Failure> {
        state_file::write(&self.listings_file(source), listings).map_err(disk_failure)
    }

    /// Empty if none were saved or they cannot be read. Blocks.
    pub fn recall_listings(&self, source: &str) -> BTreeMap<String, Listing> {
        state_file::read(&self.listings_file(source)).unwrap_or_default()
    }

    fn listings_file(&self, source: &str) -> PathBuf {
        self.folder.join(format!("listings/{source}.json"))
    }
}

fn claim_slot(base: &Path) -> io::Result<(PathBuf, File)> {
    let mut slot = 0_u32;
    loop {
        let folder = base.join(slot.to_string());
        for part in ["versions", "listings"] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part))?;
        }
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => slot += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn delete(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder) {
        tracing::warn!(folder = %folder.display(), %error, "cannot delete from the cache");
    }
}
