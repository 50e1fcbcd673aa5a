//! Text as people save it and type it.

use std::borrow::Cow;
use std::path::Path;
use std::{fs, io};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8 text; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Reads UTF-8, or whichever encoding a byte-order mark names. Every line ending becomes `\n`.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (mut text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    match text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(offset) => Err(NotText { line: line_at(&text, offset) }),
        None => Ok(text),
    }
}

/// A whole file, through [`decode`].
pub fn read(path: &Path) -> io::Result<String> {
    decode(&fs::read(path)?).map(String::from).map_err(io::Error::other)
}

/// `word` as a shell reads it back. No shell can read a NUL, which gives nothing.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}

/// The number, from 1, of the line that holds the byte at `offset`.
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_line_endings_make_no_difference() {
        let windows = "\u{feff}café\r\nb:c\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in [windows.as_bytes(), &little, &big, "café\rb:c\r".as_bytes()] {
            assert_eq!(decode(saved).unwrap(), "café\nb:c\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_the_line() {
        assert_eq!(decode(b"tea\r\ncaf\xe9\r\n"), Err(NotText { line: 2 }));
        assert_eq!(decode(b"t\0e\0a\0"), Err(NotText { line: 1 }));
    }
}
