//! Hashes: the digest that identifies bytes, and the short ones that name things.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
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

/// The SHA-256 of a file that is read in pieces.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    /// Takes in all of `piece`. Blocks.
    pub fn read(&mut self, piece: impl Read) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(1 << 16, piece);
        while let chunk @ [_, ..] = reader.fill_buf()? {
            self.0.update(chunk);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(())
    }

    /// In hex.
    pub fn finish(self) -> String {
        hex::encode(self.0.finalize())
    }
}

/// A file's SHA-256, in hex. Blocks.
pub fn of_file(path: &Path) -> io::Result<String> {
    let mut hasher = Hasher::default();
    hasher.read(File::open(path)?)?;
    Ok(hasher.finish())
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
