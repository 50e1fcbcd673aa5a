//! The version that a model with `rollout` and no record may start from, though nobody has named it.

use super::{Gate, Round};
use crate::{Failure, Listed, Reason};

impl Round<'_> {
    pub(super) fn note_beginning(&mut self) {
        if !self.plan.record.is_blank() {
            (self.plan.began_with, self.plan.began_with_several) = (None, false);
            return;
        }
        let is_undecided = self.intent.rollout.is_some() && !self.plan.began_with_several;
        let Some(listing) = self.listing.filter(|_| is_undecided) else { return };
        match (&listing.versions[..], self.plan.began_with) {
            ([only], _) => self.plan.began_with = Some(only.version),
            (_, None) => self.plan.began_with_several = true,
            // What has arrived since the beginning cannot have been kept out before it.
            (versions, Some(first)) => {
                if listing.find(first).is_none_or(|files| self.gate().cannot_load(files)) {
                    let next = versions.iter().map(|it| it.version).filter(|version| *version > first).min();
                    self.plan.began_with = next.or(Some(first));
                }
            }
        }
    }
}

impl Gate<'_> {
    /// Whether these files have failed to load, in a way that does not pass by itself.
    pub(super) fn cannot_load(self, files: &Listed) -> bool {
        let is_it =
            |version, fingerprint: &String| (version, fingerprint) == (files.version, &files.fingerprint);
        let lasts = |failure: &Failure| {
            !failure.reason.is_transient() || failure.reason == Reason::InsufficientMemory
        };
        let mut failed =
            self.plan.entries.iter().filter(|it| it.has_failed() && is_it(it.version, &it.fingerprint));
        let mut crashed = self.plan.record.withdrawals.iter().filter(|it| !it.is_verdict());
        failed.any(|entry| self.fleet.failures(entry).any(|(_, failure)| lasts(&failure)))
            || crashed.any(|it| is_it(it.version, &it.fingerprint))
    }
}
