//! The small JSON files that a process leaves for its successor, or for another program.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// `None` if the file is missing or holds something else.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Replaces `path` at once, making its folder if need be.
pub fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&folder)?;
    let draft = NamedTempFile::new_in(folder)?;
    fs::write(&draft, serde_json::to_vec(value)?)?;
    draft.persist(path)?;
    Ok(())
}
