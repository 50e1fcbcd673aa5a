//! A model's file and its external data, mapped and parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use baton_rollout::{Failure, Reason};
use bytes::Bytes;

use crate::graph::Parsed;

pub struct ModelFile {
    pub path: PathBuf,
    pub parsed: Parsed,
    /// The external data files that it names.
    pub data_files: BTreeSet<PathBuf>,
}

impl ModelFile {
    /// Nothing may change the file or its external data while this, or a model opened from it, lives.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().display());
        let unreadable = |error| Failure::new(Reason::InvalidModel, format!("cannot read {name}: {error}"));
        let mut mapped = BTreeMap::new();
        let mut data_file = |location: &Path| {
            mapped.entry(folder.join(location)).or_insert_with_key(|path| map(path).ok()).clone()
        };
        let parsed = Parsed::new(&name.to_string(), map(path).map_err(unreadable)?, &mut data_file)?;
        Ok(Self { path: path.into(), parsed, data_files: mapped.into_keys().collect() })
    }
}

/// Mapping a file leaves the weights unread.
fn map(path: &Path) -> io::Result<Bytes> {
    // SAFETY: the caller of `ModelFile::read` promises that the file does not change.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?) }?))
}
