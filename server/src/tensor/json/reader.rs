//! A cursor over a JSON text.

use std::borrow::Cow;
use std::fmt::Display;

use super::decimal::Decimal;

/// The deepest nesting of arrays and objects.
const MAX_DEPTH: usize = 64;

/// What was wrong with a JSON text, and where. Boxed, so that the successful path stays in registers.
#[derive(Debug, thiserror::Error)]
#[error("{} at byte {}", .0.0, .0.1)]
pub struct JsonError(Box<(String, usize)>);

/// Reads values in the order that they appear. A clone is a bookmark.
#[derive(Clone)]
pub struct Reader<'a> {
    pub(super) text: &'a [u8],
    pub(super) position: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, position: 0, depth: 0 }
    }

    /// The first byte of the next token.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.get(self.position)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
            self.position += 1;
        }
    }

    /// Consumes `token` if it is next.
    #[inline(always)]
    pub fn eat(&mut self, token: &str) -> bool {
        let found =
            self.peek() == token.bytes().next() && self.text[self.position..].starts_with(token.as_bytes());
        if found {
            self.position += token.len();
        }
        found
    }

    /// An error at the current position.
    #[cold]
    pub fn error(&self, problem: impl Display) -> JsonError {
        JsonError(Box::new((problem.to_string(), self.position)))
    }

    /// An error that says what should have come next, and what did.
    #[cold]
    pub fn expected(&self, wanted: impl Display) -> JsonError {
        let rest = &self.text[self.position..];
        if rest.is_empty() {
            return self.error(format_args!("expected {wanted}, but the JSON ends"));
        }
        let token = rest.iter().skip(1).take(31).take_while(|byte| !b",]}\r\n".contains(byte)).count() + 1;
        self.error(format_args!("expected {wanted}, found `{}`", String::from_utf8_lossy(&rest[..token])))
    }

    /// Calls `member` with each key; it must consume the value.
    pub fn object<E: From<JsonError>>(
        &mut self,
        mut member: impl FnMut(&str, &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sequence("{", "}", "an object", |reader| {
            let key = reader.string()?;
            if !reader.eat(":") {
                return Err(reader.expected("`:`").into());
            }
            member(&key, reader)
        })
    }

    /// Calls `item` for each item; it must consume it.
    #[inline(always)]
    pub fn array<E: From<JsonError>>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sequence("[", "]", "an array", item)
    }

    #[inline(always)]
    fn sequence<E: From<JsonError>>(
        &mut self,
        open: &str,
        close: &str,
        kind: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.eat(open) {
            return Err(self.expected(kind).into());
        }
        if self.depth == MAX_DEPTH {
            return Err(self
                .error(format_args!("JSON nesting depth exceeds the limit of {MAX_DEPTH}"))
                .into());
        }
        self.depth += 1;
        if !self.eat(close) {
            loop {
                item(self)?;
                if !self.eat(",") {
                    break;
                }
            }
            if !self.eat(close) {
                return Err(self.expected(format_args!("`,` or `{close}`")).into());
            }
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>, JsonError> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a string"));
        }
        let rest = &self.text[self.position + 1..];
        let plain = rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..0x20));
        if let Some(length) = plain.filter(|&length| rest[length] == b'"') {
            let text = str::from_utf8(&rest[..length]).map_err(|_| self.error("a string is not UTF-8"))?;
            self.position += length + 2;
            return Ok(Cow::Borrowed(text));
        }
        let mut escaped =
            serde_json::Deserializer::from_slice(&self.text[self.position..]).into_iter::<String>();
        let text = escaped.next().and_then(Result::ok);
        let text = text.ok_or_else(|| self.error("a string is unterminated or badly escaped"))?;
        self.position += escaped.byte_offset();
        Ok(Cow::Owned(text))
    }

    pub fn boolean(&mut self) -> Result<bool, JsonError> {
        if self.eat("true") {
            Ok(true)
        } else if self.eat("false") {
            Ok(false)
        } else {
            Err(self.expected("true or false"))
        }
    }

    /// Reads a number that has no fraction or exponent and fits `T`. `wanted` describes it in the error.
    #[inline(always)]
    pub fn integer<T: TryFrom<i128>>(&mut self, wanted: impl Display) -> Result<T, JsonError> {
        self.peek();
        let rest = &self.text[self.position..];
        let read = Decimal::scan(rest)
            .and_then(|number| Some((T::try_from(number.integer(rest)?).ok()?, number.length)));
        let (value, length) = read.ok_or_else(|| self.expected(wanted))?;
        self.position += length;
        Ok(value)
    }

    /// Checks and discards any value.
    pub fn skip(&mut self) -> Result<(), JsonError> {
        match self.peek() {
            Some(b'{') => self.object(|_, reader| reader.skip()),
            Some(b'[') => self.array(Self::skip),
            Some(b'"') => self.string().map(drop),
            _ => {
                if let Some(number) = Decimal::scan(&self.text[self.position..]) {
                    self.position += number.length;
                    return Ok(());
                }
                let words = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];
                if words.iter().any(|word| self.eat(word)) { Ok(()) } else { Err(self.expected("a value")) }
            }
        }
    }

    /// Moves past a value and returns a bookmark at its start. An array is passed quickly and unchecked, so the
    /// caller must read it through the bookmark.
    pub fn defer(&mut self) -> Result<Self, JsonError> {
        let bookmark = self.clone();
        if self.peek() != Some(b'[') {
            return self.skip().map(|()| bookmark);
        }
        let mut open = 0usize;
        while let Some(offset) = memchr::memchr3(b'[', b']', b'"', &self.text[self.position..]) {
            self.position += offset;
            match self.text[self.position] {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'[' => open += 1,
                _ => open -= 1,
            }
            self.position += 1;
            if open == 0 {
                return Ok(bookmark);
            }
        }
        self.position = self.text.len();
        Err(self.expected("`]`"))
    }

    /// Checks that only white space remains.
    pub fn finish(&mut self) -> Result<(), JsonError> {
        if self.peek().is_none() { Ok(()) } else { Err(self.expected("the end of the JSON")) }
    }
}
