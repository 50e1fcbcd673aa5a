//! Hashes: the digest that identifies bytes, and the short ones that name things.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use sha2::{Digest, Sha256};

/// The SHA-256, in hex, of a sequence of fields. Where one field ends matters.
fn of_fields(fields: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut hasher = Sha256::new();
    for field in fields {
        hasher.update(field.as_ref());
        hasher.update([0]);
    }
    hex::encode(hasher.finalize())
}

/// A version's digest, from each file's name and SHA-256 in order of name. Plans store it, so it must
/// never change.
pub fn of_version<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    of_fields(files.into_iter().flat_map(|(name, sha256)| [name, sha256]))
}

/// 96 bits: enough to tell listings apart, and safe as a file name.
pub fn short(fields: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    of_fields(fields)[..24].to_owned()
}

/// A file's SHA-256, in hex. Blocks.
pub fn of_file(path: &Path) -> io::Result<String> {
    let mut reader = BufReader::with_capacity(1 << 18, File::open(path)?);
    let mut hasher = Sha256::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_digest_of_a_version_is_fixed() {
        // printf 'labels.txt\0aa\0model.onnx\0bb\0' | sha256sum
        assert_eq!(
            super::of_version([("labels.txt", "aa"), ("model.onnx", "bb")]),
            "90a984c42c3ffe11dea6ba675196a74c4d871fb65d99e04308aa17c8040b73d6"
        );
    }
}
