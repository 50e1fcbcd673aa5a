//! The state of one entry on one replica, and when a failure is tried again.

use std::time::Duration;

use super::{Outcome, Settings};
use crate::{
    Entry, EntryReport, Failure, LoadState, Plan, Reason, Signature, Stage, Timestamp, Transition, Version,
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The wait before a load that crashed the process is tried again. It gives the planner time to see an
/// out-of-memory kill, which gets no second try.
const CRASH_BACKOFF_MS: u64 = 5000;

pub(super) struct Slot {
    id: String,
    version: Version,
    runtime: Option<String>,
    pub state: LoadState,
    pub digest: Option<String>,
    pub failure: Option<Failure>,
    /// Kept after an unload, for comparison with the entry that replaces it.
    pub signature: Option<Signature>,
    memory_bytes: Option<u64>,
    warning: Option<Failure>,
    /// Whether `failure` came from the load itself, so that fetching again does not clear it.
    load_failed: bool,
    /// Whether its last load began after the entries that it replaces were unloaded.
    tried_as_swap: bool,
    crashes_weighed: bool,
    retries: u32,
    pub retry_at: Option<Timestamp>,
    pub transitions: Vec<Transition>,
}

impl Slot {
    pub fn fetching(entry: &Entry, now: Timestamp) -> Self {
        let mut slot = Self {
            id: entry.id.clone(),
            version: entry.version,
            runtime: entry.runtime.name_unless_default(),
            state: LoadState::Fetching,
            digest: None,
            failure: None,
            signature: None,
            memory_bytes: None,
            warning: None,
            load_failed: false,
            tried_as_swap: false,
            crashes_weighed: false,
            retries: 0,
            retry_at: None,
            transitions: Vec::new(),
        };
        slot.enter(LoadState::Fetching, now);
        slot
    }

    /// Retries leave no history unless they end differently.
    pub fn enter(&mut self, state: LoadState, now: Timestamp) {
        self.state = state;
        if self.failure.is_none() {
            self.record(state, now);
        }
    }

    fn record(&mut self, state: LoadState, at: Timestamp) {
        let (runtime, failure) = (self.runtime.clone(), self.failure.clone());
        self.transitions.push(Transition { at, version: self.version, runtime, state, failure });
    }

    pub fn discard(&mut self) {
        self.state = LoadState::Unloaded;
    }

    pub fn complete(&mut self, outcome: Outcome, settings: &Settings, now: Timestamp) {
        match outcome {
            Outcome::Fetched { digest } => {
                self.digest = Some(digest);
                self.failure.take_if(|_| !self.load_failed);
                self.enter(LoadState::Fetched, now);
            }
            Outcome::Loaded { signature, memory_bytes, warning } => {
                self.warning = warning;
                (self.signature, self.memory_bytes) = (Some(signature), Some(memory_bytes));
                (self.failure, self.load_failed, self.retries) = (None, false, 0);
                self.enter(LoadState::Loaded, now);
            }
            Outcome::Unloaded => {
                (self.state, self.memory_bytes) = (LoadState::Fetched, None);
                self.record(LoadState::Unloaded, now);
            }
            Outcome::Failed(failure) => {
                let again =
                    failure.reason.is_transient() && settings.max_retries.is_none_or(|it| self.retries < it);
                let backoff = settings.retry_backoff.saturating_mul(1 << self.retries.min(16));
                let backoff = backoff.min(MAX_BACKOFF.max(settings.retry_backoff));
                self.retry_at = again.then(|| now + backoff.as_millis() as u64);
                self.load_failed = self.state == LoadState::Loading;
                self.fail(failure, now);
            }
        }
    }

    fn fail(&mut self, failure: Failure, now: Timestamp) {
        let repeated = self.failed_with(failure.reason);
        (self.state, self.failure) = (LoadState::Failed, Some(failure));
        if !repeated {
            self.record(LoadState::Failed, now);
        }
    }

    pub fn failed_with(&self, reason: Reason) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.reason == reason)
    }

    /// Holds back a candidate that has crashed this replica: for a while, or for good once it has no more tries.
    pub fn weigh_crashes(&mut self, has_tries_left: bool, entry: &Entry, now: Timestamp) {
        if !entry.is_candidate() && self.state == LoadState::Failed && self.failed_with(Reason::LoadCrashed) {
            self.retry_at = Some(now);
        }
        if self.state != LoadState::Fetched || std::mem::replace(&mut self.crashes_weighed, true) {
            return;
        }
        if entry.is_candidate() {
            self.retry_at = has_tries_left.then_some(now + CRASH_BACKOFF_MS);
            self.fail(
                Failure::new(Reason::LoadCrashed, "the server died while it was loading this version"),
                now,
            );
        }
    }

    pub fn begin_load(&mut self, entry: &Entry, now: Timestamp) {
        self.tried_as_swap = matches!(entry.stage, Stage::Swapping(_));
        self.enter(LoadState::Loading, now);
    }

    /// A load that failed beside the old version says nothing about one that will replace it.
    pub fn forgive_for_swap(&mut self, entry: &Entry, now: Timestamp) {
        let may_pass = self.failure.as_ref().is_some_and(|failure| failure.reason.is_transient());
        let untried = matches!(entry.stage, Stage::Swapping(_)) && !self.tried_as_swap;
        if untried && may_pass && self.load_failed && self.state != LoadState::Loading {
            (self.failure, self.load_failed) = (None, false);
            self.retry_at = (self.state == LoadState::Failed).then_some(now);
        }
    }

    pub fn begin_retry(&mut self, entry: &Entry, now: Timestamp) -> bool {
        // Each try at a resource-preserving swap makes requests wait, so a failed load is not repeated.
        let costly = self.load_failed && matches!(entry.stage, Stage::Swapping(_));
        let due = !costly && self.retry_at.take_if(|retry_at| *retry_at <= now).is_some();
        if due {
            self.retries += 1;
            self.enter(LoadState::Fetching, now);
        }
        due
    }

    /// Whether its files, if it has any, are the ones that the plan means.
    pub fn matches(&self, entry: &Entry) -> bool {
        self.digest.is_none() || entry.digest.is_none() || self.digest == entry.digest
    }

    pub fn has_good_files(&self) -> bool {
        let on_disk = !matches!(self.state, LoadState::Fetching | LoadState::Failed);
        on_disk && (self.failure.is_none() || self.retries > 0 && self.load_failed)
    }

    /// False for bytes that the plan already holds, has withdrawn or does not expect. The planner will drop the
    /// entry, or give it that digest to have them loaded all the same.
    pub fn is_worth_loading(&self, entry: &Entry, plan: &Plan) -> bool {
        let known = |digest: &str| {
            plan.twin(entry, digest).is_some()
                || plan.record.against(entry.version, digest, &entry.runtime).next().is_some()
                || entry.expected.as_ref().is_some_and(|expected| !digest.starts_with(expected))
        };
        self.matches(entry) && (entry.digest.is_some() || !self.digest.as_deref().is_some_and(known))
    }

    pub fn report(&self) -> EntryReport {
        // A refused signature is a failure, even in the moment before the entry is unloaded.
        let refused = self.state == LoadState::Loaded && self.failure.is_some();
        EntryReport {
            id: self.id.clone(),
            version: self.version,
            runtime: self.runtime.clone(),
            state: if refused { LoadState::Failed } else { self.state },
            digest: self.digest.clone(),
            failure: self.failure.clone(),
            signature: self.signature.clone(),
            memory_bytes: self.memory_bytes,
            warning: self.warning.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_and_stop_at_their_limit() {
        let entry = Entry { stage: Stage::Loading, ..Entry::queued(1, "", Default::default()) };
        let (replica, boot, drain_delay) = Default::default();
        let settings = Settings {
            replica,
            boot,
            drain_delay,
            retry_backoff: Duration::from_secs(1),
            max_retries: Some(3),
        };
        let (mut slot, mut tries) = (Slot::fetching(&entry, 0), Vec::new());
        for now in (0..100_000).step_by(500) {
            if now == 0 || slot.begin_retry(&entry, now) {
                tries.push(now);
                slot.complete(Outcome::Failed(Failure::new(Reason::DiskFull, "full")), &settings, now);
            }
        }
        assert_eq!(tries, [0, 1000, 3000, 7000]);
    }
}
