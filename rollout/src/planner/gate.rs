//! Reads the record against the user's settings: which bytes may load, and which may be the default.
//!
//! A digest and a signature are known only once a replica has loaded the files. Until then the answers here are
//! hopeful, and only say what is worth loading. Nothing becomes the default on a hopeful answer.

use super::Fleet;
use crate::{
    Basis, Entry, Intent, Listing, NamingField, Plan, Precision, Runtime, Step, Version, Withdrawal, stored,
};

/// A version's bytes, run one way.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Subject<'a> {
    pub version: Version,
    pub digest: Option<&'a str>,
    pub runtime: &'a Runtime,
}

impl Entry {
    pub(super) fn subject(&self) -> Subject<'_> {
        Subject { version: self.version, digest: self.digest.as_deref(), runtime: &self.runtime }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Gate<'a> {
    pub intent: &'a Intent,
    pub plan: &'a Plan,
    pub fleet: Fleet<'a>,
}

impl<'a> Gate<'a> {
    /// Why `subject` may be the default under `rollout` with no more checks, if it may.
    pub fn clearance(self, subject: Subject<'_>) -> Option<Basis> {
        self.standing(subject).or_else(|| {
            // With nothing serving, not even its signature could be checked.
            let passes = self.plan.stable().is_some()
                && !self.is_withdrawn(subject)
                && self.fits_pin(subject)
                && self.steps(subject).is_empty()
                && !self.default_route_gate(subject).is_closed();
            passes.then(|| self.basis_of_passing())
        })
    }

    /// The clearance that the record or a person gives, which rests on no check that is still to be made.
    pub fn standing(self, subject: Subject<'_>) -> Option<Basis> {
        let Subject { version, digest, runtime } = subject;
        if self.is_named_by(NamingField::Promote, subject) {
            return Some(Basis::Forced);
        }
        if self.is_withdrawn(subject) || !self.fits_pin(subject) {
            return None;
        }
        let stable = self.plan.stable();
        let mut passes = self.plan.record.passes.iter().rev().filter(|pass| match digest {
            Some(digest) => pass.digest == digest,
            None => pass.version == version,
        });
        if let Some(same) = passes.clone().find(|it| it.version == version && it.runtime == *runtime) {
            return Some(same.basis);
        }
        let earlier = match stable.filter(|stable| digest.is_some() && stable.digest.as_deref() == digest) {
            // The serving bytes under a newer number or another runtime are checked, unless that goes back.
            Some(stable) if !goes_back(subject, stable) => None,
            _ => passes.find(|pass| pass.version == version || Some(version) <= self.last_default()),
        };
        if let Some(earlier) = earlier {
            return Some(earlier.basis);
        }
        (self.is_named_to_go_back(subject) && self.steps(subject).is_empty()).then_some(Basis::Named)
    }

    /// What `subject` has to go through, in order.
    pub fn steps(self, subject: Subject<'_>) -> Vec<Step> {
        let Some(rollout) = &self.intent.rollout else { return Vec::new() };
        let shadow =
            rollout.shadow.iter().map(|it| Step::Shadow { percent: it.percent, outputs: it.outputs.clone() });
        let canary = rollout.canary.iter().flat_map(|it| &it.steps).map(|&percent| Step::Canary { percent });
        let is_checked = !self.is_named_to_go_back(subject);
        let needs_approval = rollout.require_approval && !self.is_named_by(NamingField::Approve, subject);
        shadow.chain(canary).filter(|_| is_checked).chain(needs_approval.then_some(Step::Approval)).collect()
    }

    /// What [`Trial::checks`](crate::Trial::checks) should be for `subject`.
    pub fn checks(self, subject: Subject<'_>) -> String {
        self.judges().filter(|_| !self.is_named_to_go_back(subject)).unwrap_or_default()
    }

    pub fn basis_of_passing(self) -> Basis {
        let needed_approval = self.intent.rollout.as_ref().is_some_and(|it| it.require_approval);
        if needed_approval { Basis::Approved } else { Basis::Checked }
    }

    /// Whether `field` gives this version's number, and has not been spent on other bytes.
    pub fn is_named_by(self, field: NamingField, subject: Subject<'_>) -> bool {
        let mut namings = self.plan.record.namings.iter();
        let naming = namings.find(|it| (it.field, it.version) == (field, subject.version));
        self.intent.bound_numbers().any(|named| named == (field, subject.version))
            && self.fits_pin(subject)
            && naming.is_none_or(|naming| {
                let digests = naming.digest.as_deref().zip(subject.digest);
                digests.is_none_or(|(named, found)| named == found)
                    && (matches!(field, NamingField::Specific | NamingField::Label)
                        || [Precision::Fp32, naming.precision].contains(&subject.runtime.precision))
            })
    }

    /// Whether a shadow or a canary has judged against it, whatever has changed since.
    pub fn is_withdrawn(self, subject: Subject<'_>) -> bool {
        self.withdrawals(subject).any(Withdrawal::is_verdict)
    }

    /// The withdrawal that forbids loading it. A verdict is set aside, but not erased, while the checks differ
    /// from those that gave it, while the bytes are forced, or while they are named with no `rollout`.
    pub fn bar(self, subject: Subject<'_>) -> Option<&'a Withdrawal> {
        let overruled = match self.intent.rollout {
            Some(_) => self.is_named_by(NamingField::Promote, subject),
            None => self.intent.holds(subject.version),
        };
        let judges = self.judges();
        let is_outdated =
            |it: &Withdrawal| judges.is_some() && it.judged_by.is_some() && it.judged_by != judges;
        self.withdrawals(subject).find(|it| !it.is_verdict() || !(overruled || is_outdated(it)))
    }

    pub fn withdrawals(self, subject: Subject<'_>) -> impl Iterator<Item = &'a Withdrawal> {
        let Subject { version, digest, runtime } = subject;
        let all =
            digest.into_iter().flat_map(move |digest| self.plan.record.against(version, digest, runtime));
        all.filter(move |it| !(it.against_deleted && self.is_named_by(NamingField::Specific, subject)))
    }

    /// Whether a lost record may be in a history that `listing` does not show. It would say which numbers in the
    /// spec are spent, so nothing can start without it.
    pub fn awaits_history(self, listing: Option<&Listing>) -> bool {
        let history = listing.and_then(|listing| listing.history.as_ref());
        self.intent.rollout.is_some()
            && self.plan.record.is_blank()
            && self.plan.stable().is_none()
            && history.map_or(self.plan.source.write_history, |history| history.unread)
    }

    /// False if `versions.digests` says that this version is other bytes.
    pub fn fits_pin(self, subject: Subject<'_>) -> bool {
        let pin = self.intent.versions.digest_of(subject.version);
        pin.zip(subject.digest).is_none_or(|(pin, digest)| digest.starts_with(pin))
    }

    pub fn judges(self) -> Option<String> {
        self.intent.rollout.as_ref().and_then(stored::judges)
    }

    /// The number of the default version, or of the last one if none serves.
    pub fn last_default(self) -> Option<Version> {
        self.plan.stable().map(|it| it.version).or(self.plan.record.passes.last().map(|it| it.version))
    }

    fn is_named_to_go_back(self, subject: Subject<'_>) -> bool {
        Some(subject.version) < self.last_default()
            && self.is_named_by(NamingField::Specific, subject)
            && !self.is_withdrawn(subject)
    }
}

/// Whether `subject`, which has `stable`'s bytes, has them under an older number or at full precision again.
fn goes_back(subject: Subject<'_>, stable: &Entry) -> bool {
    let to_full = subject.runtime.precision == Precision::Fp32 && stable.runtime.precision != Precision::Fp32;
    subject.version < stable.version || (subject.version == stable.version && to_full)
}
