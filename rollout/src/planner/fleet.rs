//! Questions about the replicas. Reports are untrusted: what is copied from them is checked or cut short.

use std::time::Duration;

use crate::{Entry, EntryReport, Failure, LoadState, Replica, Report, Signature, Timestamp, shortened};

/// How long a chosen replica may stay silent, or leave the plan unread, before another is chosen. It is
/// longer than the kubelet's first restarts, so that a version which crashes one pod is not passed round.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a chosen replica may take to fetch and load.
const LOAD_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) struct Fleet<'a>(pub &'a [Replica]);

impl<'a> Fleet<'a> {
    pub fn get(self, name: &str) -> Option<&'a Replica> {
        self.0.iter().find(|replica| replica.name == name)
    }

    /// The replicas that take requests or are about to. Only these hold a step back.
    pub fn ready(self) -> impl Iterator<Item = &'a Replica> {
        self.0.iter().filter(|replica| replica.is_ready())
    }

    pub fn any_ready(self) -> bool {
        self.ready().next().is_some()
    }

    pub fn newest_plan(self) -> u64 {
        let numbers = self.0.iter().filter_map(|replica| replica.report.as_ref()).map(|report| report.plan);
        numbers.filter(|number| *number < u64::from(u32::MAX)).max().unwrap_or(0)
    }

    pub fn loaded(self, entry: &Entry) -> usize {
        self.0.iter().filter(|replica| replica.has_loaded(entry)).count()
    }

    pub fn lacking(self, entry: &Entry) -> impl Iterator<Item = &'a Replica> {
        self.ready().filter(move |replica| !replica.has_loaded(entry))
    }

    pub fn everywhere(self, entry: &Entry) -> bool {
        self.loaded(entry) > 0 && self.lacking(entry).next().is_none()
    }

    /// The ready replicas that do not yet follow the routes of plan `number`.
    pub fn behind(self, number: u64) -> impl Iterator<Item = &'a Replica> {
        self.ready().filter(move |replica| replica.report.as_ref().is_none_or(|it| it.applied < number))
    }

    pub fn signature(self, entry: &Entry) -> Option<&'a Signature> {
        self.0.iter().find_map(|replica| replica.entry(entry)?.signature.as_ref())
    }

    pub fn warning(self, entry: &Entry) -> Option<&'a Failure> {
        self.0.iter().find_map(|replica| replica.entry(entry)?.warning.as_ref())
    }

    /// Each replica's failure to load `entry`.
    pub fn failures(self, entry: &Entry) -> impl Iterator<Item = (&'a Replica, Failure)> {
        self.0.iter().filter_map(|replica| Some((replica, replica.failure(entry)?)))
    }

    /// A replica to give work to: a ready one if any answers, and the next by name after `previous`.
    pub fn choose(self, previous: &str, eligible: impl Fn(&Replica) -> bool) -> Option<&'a Replica> {
        self.0
            .iter()
            .filter(|replica| replica.report.is_some() && replica.name != previous && eligible(replica))
            .min_by_key(|replica| (!replica.is_ready(), replica.name.as_str() < previous, &replica.name))
    }

    /// Whether the replica that was given `entry` at `since` has gone, or has timed out.
    pub fn gave_up(self, name: &str, entry: &Entry, since: Timestamp, now: Timestamp) -> bool {
        let Some(replica) = self.get(name) else { return true };
        let waited = Duration::from_millis(now.saturating_sub(since));
        match (&replica.report, replica.entry(entry)) {
            (None, _) => replica.silent_for >= SILENCE_TIMEOUT,
            (Some(report), None) => waited >= SILENCE_TIMEOUT && !report.crashed_on(entry),
            (Some(_), Some(state)) => {
                waited >= LOAD_TIMEOUT && state.state != LoadState::Loaded && state.failure.is_none()
            }
        }
    }
}

impl Replica {
    pub(super) fn is_ready(&self) -> bool {
        self.ready || self.report.as_ref().is_some_and(|report| report.ready)
    }

    pub(super) fn entry(&self, entry: &Entry) -> Option<&EntryReport> {
        self.report.as_ref()?.entry(&entry.id)
    }

    pub(super) fn digest(&self, entry: &Entry) -> Option<&str> {
        self.entry(entry)?.digest.as_deref().filter(|digest| is_digest(digest))
    }

    pub(super) fn has_loaded(&self, entry: &Entry) -> bool {
        self.entry(entry).is_some_and(|it| it.state == LoadState::Loaded)
            && self.digest(entry).is_some_and(|found| entry.digest.as_deref().is_none_or(|pin| pin == found))
    }

    pub(super) fn failure(&self, entry: &Entry) -> Option<Failure> {
        let failure = self.entry(entry)?.failure.as_ref()?;
        Some(Failure::new(failure.reason, shortened(&failure.message)))
    }
}

impl Report {
    fn crashed_on(&self, entry: &Entry) -> bool {
        self.crashes.iter().any(|crash| crash.id == entry.id)
    }
}

pub(super) fn is_digest(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
