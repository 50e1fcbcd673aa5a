//! How long each version's files have stayed the same.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// After a longer gap between listings, the last one says little about when a file changed.
const WATCHING: Duration = Duration::from_secs(60);

/// Goes by this process's own clock where it can. A store's timestamps may be skewed, and S3 stamps a
/// multipart upload with its start; they are believed only for what happened while nobody was watching.
#[derive(Default)]
pub struct Settling {
    last_listing: Option<Instant>,
    /// For each fingerprint: when it was first seen, and how old it was taken to be then.
    seen: HashMap<String, (Instant, Duration)>,
    previous: HashMap<String, (Instant, Duration)>,
    watching: bool,
}

impl Settling {
    /// Starts a listing. Fingerprints that the last one did not ask about are forgotten.
    pub fn begin(&mut self, now: Instant) {
        self.watching = self.last_listing.replace(now).is_some_and(|last| now - last < WATCHING);
        self.previous = std::mem::take(&mut self.seen);
    }

    /// `stamped_age` is the age of the newest file by the store's timestamp.
    pub fn unchanged_for(&mut self, fingerprint: &str, stamped_age: Duration, now: Instant) -> Duration {
        let age = if self.watching { Duration::ZERO } else { stamped_age };
        let (since, age) = self.previous.get(fingerprint).copied().unwrap_or((now, age));
        self.seen.insert(fingerprint.to_owned(), (since, age));
        age + (now - since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_count_only_while_nobody_was_watching() {
        let (start, mut settling) = (Instant::now(), Settling::default());
        let mut list = |second, fingerprint| {
            let now = start + Duration::from_secs(second);
            settling.begin(now);
            settling.unchanged_for(fingerprint, Duration::from_secs(500), now).as_secs()
        };
        assert_eq!(list(0, "old"), 500);
        assert_eq!(list(1, "new"), 0);
        assert_eq!(list(4, "new"), 3);
        assert_eq!(list(5, "old"), 0);
        assert_eq!(list(900, "later"), 500);
    }
}
