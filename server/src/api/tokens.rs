//! Bearer tokens.

use arc_swap::ArcSwap;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use subtle::{Choice, ConstantTimeEq};

use super::Api;
use crate::inference::{Error, ErrorKind};

/// The tokens that callers may present. With none, every caller is refused.
#[derive(Default)]
pub struct Tokens(ArcSwap<Vec<String>>);

impl Tokens {
    /// Takes a file of one token a line, where `#` starts a comment line. Returns how many it holds.
    pub fn replace(&self, file: &str) -> usize {
        let lines = file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let tokens: Vec<_> = lines.map(str::to_owned).collect();
        let count = tokens.len();
        self.0.store(tokens.into());
        count
    }

    fn accepts(&self, presented: &[u8]) -> bool {
        self.0
            .load()
            .iter()
            .fold(Choice::from(0), |found, token| found | token.as_bytes().ct_eq(presented))
            .into()
    }
}

impl Api {
    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Result<(), Error> {
        let Some(tokens) = &self.tokens else { return Ok(()) };
        let credentials =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
        let problem = match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) {
            Some((_, token)) if tokens.accepts(token.trim_ascii()) => return Ok(()),
            Some(_) => "the bearer token is not valid",
            None => "a token is needed: send the header 'Authorization: Bearer TOKEN'",
        };
        Err(Error::new(ErrorKind::Unauthenticated, problem))
    }
}
