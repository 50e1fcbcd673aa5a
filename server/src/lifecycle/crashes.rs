//! Markers on the cache volume that say what is being loaded. One that outlives its process is a crash.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use baton_rollout::Crash;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::repository::state_file;

/// An older marker says little about the next load: its process may simply have been killed.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

pub(super) struct Crashes {
    folder: PathBuf,
    memory_limit: Option<u64>,
    /// Left by earlier processes.
    found: Vec<Record>,
    /// This process's markers. `None` once it is shutting down.
    open: Mutex<Option<HashSet<PathBuf>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    model: String,
    /// A crash under another limit does not count.
    memory_limit: Option<u64>,
    #[serde(flatten)]
    crash: Crash,
}

/// Dropping it says that the load ended without a crash.
pub(super) struct Marker<'a>(&'a Crashes, PathBuf);

impl Crashes {
    pub fn open(folder: PathBuf, memory_limit: Option<u64>) -> Self {
        let mut found = Vec::new();
        for file in fs::read_dir(&folder).into_iter().flatten().flatten() {
            match read(&file.path()).filter(|record| record.memory_limit == memory_limit) {
                Some(record) => found.push(record),
                None => drop(fs::remove_file(file.path())),
            }
        }
        Self { folder, memory_limit, found, open: Mutex::new(Some(HashSet::new())) }
    }

    pub fn of_model(&self, model: &str) -> Vec<Crash> {
        self.found.iter().filter(|record| record.model == model).map(|record| record.crash.clone()).collect()
    }

    /// Writes down the crash that this load would be.
    pub fn mark(&self, model: &str, id: &str, digest: &str) -> Marker<'_> {
        let path = self.folder.join(super::file_name(&[model, id]));
        if let Some(open) = &mut *self.open.lock() {
            let count = read(&path).map_or(0, |earlier| earlier.crash.count) + 1;
            let crash = Crash { id: id.into(), digest: digest.into(), count };
            let record = Record { model: model.into(), memory_limit: self.memory_limit, crash };
            if let Err(error) = state_file::write(&path, &record) {
                tracing::warn!(model, %error, "a crash in this load would not be remembered");
            }
            open.insert(path.clone());
        }
        Marker(self, path)
    }

    pub fn close(&self) {
        for path in self.open.lock().take().into_iter().flatten() {
            fs::remove_file(path).ok();
        }
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        if self.0.open.lock().as_mut().is_some_and(|open| open.remove(&self.1)) {
            fs::remove_file(&self.1).ok();
        }
    }
}

fn read(path: &Path) -> Option<Record> {
    let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    state_file::read(path).filter(|_| age < REMEMBERED_FOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loads_that_their_process_died_in_count() {
        let folder = tempfile::tempdir().unwrap();
        let start = |limit| Crashes::open(folder.path().join("loading"), limit);
        let counts = |crashes: &Crashes| crashes.of_model("m").iter().map(|it| it.count).collect::<Vec<_>>();
        let die_loading = || std::mem::forget(start(None).mark("m", "2-a", "digest"));

        drop(start(None).mark("m", "1-a", "digest"));
        die_loading();
        die_loading();
        assert_eq!((counts(&start(None)), start(None).of_model("other")), (vec![2], vec![]));
        assert!(counts(&start(Some(1 << 30))).is_empty());

        let orderly = start(None);
        std::mem::forget(orderly.mark("m", "3-a", "digest"));
        orderly.close();
        std::mem::forget(orderly.mark("m", "4-a", "digest"));
        assert!(counts(&start(None)).is_empty());
    }
}
