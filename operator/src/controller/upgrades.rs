//! Lets a few models at a time restart for a new release.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::observe::ModelKey;

/// A model that cannot finish gives up its turn after this long. Its old pods go on serving.
const TURN: Duration = Duration::from_mins(10);

pub struct Upgrades {
    limit: usize,
    started: Mutex<HashMap<ModelKey, Instant>>,
}

impl Upgrades {
    pub fn new(limit: usize) -> Self {
        Self { limit, started: Mutex::default() }
    }

    /// Whether the model has a turn now, taking one if any is free.
    pub fn admit(&self, model: &ModelKey, now: Instant) -> bool {
        let mut started = self.started.lock();
        started.retain(|_, since| now.duration_since(*since) < TURN);
        if started.len() < self.limit {
            started.entry(model.clone()).or_insert(now);
        }
        started.contains_key(model)
    }

    pub fn finish(&self, model: &ModelKey) {
        self.started.lock().remove(model);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_passes_on_when_it_finishes_or_runs_out() {
        let [a, b, c] = ["a", "b", "c"].map(|name| ModelKey { namespace: "ns".into(), name: name.into() });
        let (upgrades, now) = (Upgrades::new(1), Instant::now());
        assert!(upgrades.admit(&a, now) && upgrades.admit(&a, now));
        assert!(!upgrades.admit(&b, now));
        upgrades.finish(&a);
        assert!(upgrades.admit(&b, now));
        assert!(!upgrades.admit(&c, now + TURN / 2));
        assert!(upgrades.admit(&c, now + TURN));
    }
}
