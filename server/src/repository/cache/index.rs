//! What the cache holds, and what must go to make room: pure.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use super::record::{Owner, Record};

/// A model keeps this many versions that are not loaded, to go back to without a download.
const SPARES: usize = 2;

pub struct Entry {
    pub record: Record,
    pub digest: String,
    pub bytes: u64,
    /// Each holder of the files has a clone.
    pub folder: Arc<PathBuf>,
    pub used: SystemTime,
    /// False for what an earlier process left, which nothing synced to disk.
    pub verified: bool,
}

impl Entry {
    pub fn new(record: Record, folder: PathBuf, used: SystemTime, verified: bool) -> Self {
        Self {
            digest: record.digest(),
            bytes: record.bytes(),
            record,
            folder: Arc::new(folder),
            used,
            verified,
        }
    }

    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.folder) == 1
    }
}

#[derive(Default)]
pub struct Index {
    entries: HashMap<Owner, Vec<Entry>>,
    /// The sizes of downloads, each alive until it ends.
    reservations: Vec<Weak<u64>>,
}

impl Index {
    pub fn of(&mut self, owner: &Owner) -> &mut Vec<Entry> {
        self.entries.entry(owner.clone()).or_default()
    }

    pub fn retain(&mut self, keep: impl Fn(&Entry) -> bool) {
        self.entries.values_mut().for_each(|entries| entries.retain(&keep));
    }

    pub fn bytes(&self) -> u64 {
        self.entries.values().flatten().map(|entry| entry.bytes).sum()
    }

    /// Sets `bytes` aside within `quota`, and returns the folders to delete for it: the owner's surplus
    /// spares, then the least recently used until the quota holds and `shortfall` bytes of disk are
    /// freed. If the quota cannot hold, nothing changes and the error is the bytes in use.
    pub fn reserve(
        &mut self,
        owner: &Owner,
        bytes: u64,
        quota: u64,
        shortfall: u64,
    ) -> Result<(Arc<u64>, Vec<Arc<PathBuf>>), u64> {
        self.reservations.retain(|reservation| reservation.strong_count() > 0);
        let reserved: u64 = self.reservations.iter().filter_map(Weak::upgrade).map(|bytes| *bytes).sum();
        let total = self.bytes() + reserved;
        let mut idle: Vec<&Entry> = self.entries.values().flatten().filter(|entry| entry.is_idle()).collect();
        let in_use = total - idle.iter().map(|entry| entry.bytes).sum::<u64>();
        if in_use.saturating_add(bytes) > quota {
            return Err(in_use);
        }

        idle.sort_by_key(|entry| entry.used);
        let mut surplus =
            idle.iter().filter(|entry| entry.record.owner == *owner).count().saturating_sub(SPARES);
        let mut needed = (total + bytes).saturating_sub(quota).max(shortfall);
        let mut evicted = Vec::new();
        for entry in idle {
            let is_surplus = surplus > 0 && entry.record.owner == *owner;
            if is_surplus || needed > 0 {
                surplus -= usize::from(is_surplus);
                needed = needed.saturating_sub(entry.bytes);
                evicted.push((entry.record.owner.clone(), entry.folder.clone()));
            }
        }
        for (owner, folder) in &evicted {
            self.of(owner).retain(|entry| entry.folder != *folder);
        }
        let reservation = Arc::new(bytes);
        self.reservations.push(Arc::downgrade(&reservation));
        Ok((reservation, evicted.into_iter().map(|(_, folder)| folder).collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn owner(name: &str) -> Owner {
        Owner(name.into())
    }

    /// Entries of ten bytes, oldest first, in folders named by their position.
    fn index(owners: &[&str]) -> Index {
        let mut index = Index::default();
        for (position, name) in (0..).zip(owners) {
            let record =
                Record { owner: owner(name), version: 1, fingerprint: String::new(), files: [].into() };
            let used = UNIX_EPOCH + Duration::from_secs(position);
            index
                .of(&owner(name))
                .push(Entry { bytes: 10, ..Entry::new(record, position.to_string().into(), used, true) });
        }
        index
    }

    fn evicted(index: &mut Index, bytes: u64, quota: u64, shortfall: u64) -> Result<String, u64> {
        let (_, folders) = index.reserve(&owner("a"), bytes, quota, shortfall)?;
        Ok(folders.iter().map(|folder| folder.to_string_lossy()).collect())
    }

    #[test]
    fn the_oldest_idle_entries_make_room() {
        assert_eq!(evicted(&mut index(&["b", "a", "c"]), 10, 40, 0).unwrap(), "");
        assert_eq!(evicted(&mut index(&["b", "a", "c"]), 25, 40, 0).unwrap(), "01");
        assert_eq!(evicted(&mut index(&["b", "a", "c"]), 10, 40, 5).unwrap(), "0");
        assert_eq!(evicted(&mut index(&["b", "a", "a", "a"]), 10, 99, 0).unwrap(), "1");
    }

    #[test]
    fn loaded_versions_and_downloads_are_never_evicted() {
        let mut index = index(&["a", "b"]);
        let _loaded = index.of(&owner("a"))[0].folder.clone();
        let download = index.reserve(&owner("c"), 10, 30, 0).unwrap();
        assert_eq!(evicted(&mut index, 11, 30, 0), Err(20));
        assert_eq!(index.bytes(), 20);
        drop(download);
        assert_eq!(evicted(&mut index, 11, 30, 0).unwrap(), "1");
    }
}
