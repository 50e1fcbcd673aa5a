//! The list of a version's files, written before them, that says when their upload is complete.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::backend::is_content;
use super::layout::Folder;
use super::text;

pub const FILE: &str = "baton-manifest.json";
pub const MAX_BYTES: u64 = 4 << 20;
const FORMAT: u32 = 1;

/// Unknown fields are allowed, so that later releases can add some within a format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// By path within the version's folder.
    pub files: BTreeMap<String, Checksum>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub size: u64,
    /// In hex.
    pub sha256: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum InvalidManifest {
    #[error("{FILE} cannot be read: {0}")]
    Malformed(String),
    #[error("{FILE} has format {0}, and this release reads only format {FORMAT}")]
    UnknownFormat(u32),
}

impl Manifest {
    pub fn new(files: BTreeMap<String, Checksum>) -> Self {
        Self { format: FORMAT, files }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a manifest has only text keys")
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, InvalidManifest> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let malformed = |error: &dyn std::error::Error| InvalidManifest::Malformed(error.to_string());
        let text = text::decode(bytes).map_err(|error| malformed(&error))?;
        match serde_json::from_str(&text).map_err(|error| malformed(&error))? {
            Header { format: FORMAT } => serde_json::from_str(&text).map_err(|error| malformed(&error)),
            Header { format } => Err(InvalidManifest::UnknownFormat(format)),
        }
    }

    /// The first file that a listing shows to be missing or of the wrong size.
    pub fn awaited(&self, listed: &Folder) -> Option<String> {
        let mut visible = self.files.iter().filter(|(name, wanted)| is_content(name, wanted.size));
        visible.find_map(|(name, wanted)| match listed.get(name.as_str()) {
            None => Some(format!("{name} is in {FILE} and has not arrived")),
            Some(file) if file.size != wanted.size => {
                Some(format!("{name} has {} bytes, and {FILE} says {}", file.size, wanted.size))
            }
            Some(_) => None,
        })
    }

    /// The first of the fetched files whose hash differs from the manifest's.
    pub fn mismatch<'a>(&self, mut fetched: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
        let differs =
            |name, sha256| self.files.get(name).is_some_and(|it| !it.sha256.eq_ignore_ascii_case(sha256));
        let (name, _) = fetched.find(|&(name, sha256)| differs(name, sha256))?;
        Some(format!("{name} does not have the SHA-256 that {FILE} gives"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote it. Every later one must read it.
    const FORMAT_1: &str = r#"{
  "format": 1,
  "files": {
    "model.onnx": {
      "size": 3,
      "sha256": "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    }
  }
}"#;

    #[test]
    fn format_1_is_read() {
        let manifest = Manifest::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(manifest.files["model.onnx"].size, 3);
        assert_eq!(manifest.to_json(), FORMAT_1);
        let capitals = manifest.files["model.onnx"].sha256.to_uppercase();
        assert_eq!(manifest.mismatch([("model.onnx", capitals.as_str()), ("extra", "00")].into_iter()), None);
        assert!(manifest.mismatch([("model.onnx", "00")].into_iter()).is_some());
    }

    #[test]
    fn a_later_format_is_named_whatever_its_shape() {
        let error = Manifest::parse(br#"{"format": 2, "files": []}"#).unwrap_err();
        assert!(matches!(error, InvalidManifest::UnknownFormat(2)));
    }
}
