//! Private copies of versions on disk, within a quota.
//!
//! ```text
//! <cache dir>/listings/<source>.json
//!             <slot>/lock                     held by the one process that uses this slot
//!                    versions/<random>/files/
//!                                      record.json    written last: without it the entry is rubbish
//! ```
//!
//! The folder may be deleted at any time. What is loaded goes on serving, and the next download makes it again.

mod index;
mod record;
mod slots;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use baton_rollout::{Failure, Listing, Reason, Version};
use bytesize::ByteSize;
use parking_lot::Mutex;
use tempfile::TempDir;

use self::index::{Entry, Index};
pub use self::record::Owner;
use self::record::{Copy, Record};
use self::slots::Neighbours;
use super::backend::Object;
use super::manifest::Checksum;
use super::metrics::METRICS;
use super::survey::{Upload, hint};
use super::{blocking, disk_failure, state_file};

pub struct Cache {
    base: PathBuf,
    /// This process's slot.
    folder: PathBuf,
    quota: u64,
    index: Mutex<Index>,
    /// As they were when first needed. A predecessor that overlapped this process left its copies there.
    neighbours: OnceLock<Neighbours>,
    lock: Mutex<File>,
}

/// Keeps a copy from being evicted.
pub struct Kept {
    _folder: Arc<PathBuf>,
}

pub enum Wanted {
    Digest(String),
    Fingerprint(String),
}

impl Wanted {
    fn is(&self, record: &Record) -> bool {
        match self {
            Self::Digest(digest) => record.digest() == *digest,
            Self::Fingerprint(fingerprint) => record.fingerprint == *fingerprint,
        }
    }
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
            let base = std::path::absolute(base)?;
            let (folder, lock) = slots::claim_first(&base)?;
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
            let (index, lock) = (Mutex::new(index), Mutex::new(lock));
            io::Result::Ok(Self { base, folder, quota, index, neighbours: OnceLock::new(), lock })
        };
        open().map_err(|error| {
            let message = format!("cannot use {} as the cache: {error}; set --cache-dir", base.display());
            Failure::new(disk_failure(error).reason, message)
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    pub fn slots(&self) -> impl Iterator<Item = PathBuf> {
        slots::all(&self.base)
    }

    /// The number and the fingerprint of each copy that can be had without the store. Blocks.
    pub fn copies(&self, owner: &Owner) -> Vec<(Version, String)> {
        let name = |record: &Record| (record.version, record.fingerprint.clone());
        let mut copies = Vec::from_iter(self.neighbours(owner).iter().map(|(record, _)| name(record)));
        copies.extend(self.index.lock().of(owner).iter().map(|entry| name(&entry.record)));
        copies
    }

    pub fn keep(&self, owner: &Owner, version: Version, digest: &str) -> Option<Kept> {
        let mut index = self.index.lock();
        let entry = index.of(owner).iter().find(|it| it.record.version == version && it.digest == digest)?;
        Some(Kept { _folder: entry.folder.clone() })
    }

    fn neighbours(&self, owner: &Owner) -> &[(Record, PathBuf)] {
        let all = self.neighbours.get_or_init(|| slots::neighbours(&self.base, &self.folder));
        all.get(owner).map_or(&[], Vec::as_slice)
    }

    /// Makes the slot again if it has been deleted, and forgets the copies that went with it.
    fn repair(&self, owner: &Owner) -> io::Result<()> {
        let is_whole = self.folder.join("lock").exists() && self.folder.join("versions").exists();
        if !is_whole {
            tracing::warn!(folder = %self.folder.display(), "the cache was deleted; making it again");
            if let Some(lock) = slots::claim(&self.folder)? {
                *self.lock.lock() = lock;
            }
        }
        let is_there = |entry: &Entry| Record::exists(&entry.folder);
        self.update(|index| if is_whole { index.of(owner).retain(is_there) } else { index.retain(is_there) });
        Ok(())
    }

    /// Links another slot's copy into this one, unless this one has it. It is not yet verified.
    fn borrow(&self, owner: &Owner, is_wanted: impl Fn(&Record) -> bool) -> Option<()> {
        if self.index.lock().of(owner).iter().any(|entry| is_wanted(&entry.record)) {
            return None;
        }
        let (record, original) = self.neighbours(owner).iter().find(|(record, _)| is_wanted(record))?;
        let _reservation = self.reserve(owner, record.bytes()).ok()?;
        let folder = TempDir::with_prefix_in("", self.folder.join("versions")).ok()?;
        for name in record.files.keys() {
            let link = folder.path().join("files").join(name);
            fs::create_dir_all(link.parent()?).ok()?;
            fs::hard_link(original.join("files").join(name), link).ok()?;
        }
        record.write(folder.path()).ok()?;
        let entry = Entry::new(record.clone(), folder.keep(), SystemTime::now(), false);
        self.update(|index| index.of(owner).push(entry));
        Some(())
    }

    /// What another process left is hashed before its first use, and dropped if it is damaged.
    pub async fn find(self: &Arc<Self>, owner: &Owner, version: Version, wanted: Wanted) -> Option<Held> {
        let (this, owner) = (self.clone(), owner.clone());
        let look = move || {
            let is_wanted = |record: &Record| record.version == version && wanted.is(record);
            this.repair(&owner).ok()?;
            this.borrow(&owner, is_wanted);
            let mut index = this.index.lock();
            let entry = index.of(&owner).iter_mut().find(|entry| is_wanted(&entry.record))?;
            Some((Held::new(entry), (!entry.verified).then(|| entry.record.clone())))
        };
        let (held, unverified) = blocking(move || Ok(look())).await.ok()??;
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
            this.repair(&record.owner).map_err(disk_failure)?;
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
        // The first release kept them in the slots.
        let older = self.slots().map(|slot| slot.join(format!("listings/{source}.json")));
        let mut files = std::iter::once(self.listings_file(source)).chain(older);
        files.find_map(|file| state_file::read(&file)).unwrap_or_default()
    }

    fn listings_file(&self, source: &str) -> PathBuf {
        self.base.join(format!("listings/{source}.json"))
    }
}

fn delete(folder: &Path) {
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(folder = %folder.display(), %error, "cannot delete from the cache");
    }
}
