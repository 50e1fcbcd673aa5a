//! The signature check: whether an entry would break the callers that it takes over.

use super::{Gate, Selection, gate::Subject};
use crate::{Entry, NamingField, Signature, shortened};

#[derive(PartialEq)]
pub(super) enum SignatureGate {
    Open,
    /// No replica has reported one of the two signatures.
    Unknown,
    Closed(String),
}

impl SignatureGate {
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed(_))
    }
}

impl<'a> Gate<'a> {
    /// Whether the user has let these bytes past the check.
    pub fn is_let_through(self, subject: Subject<'_>) -> bool {
        use NamingField::{Approve, Label, Promote, Specific};
        self.intent.allow_breaking_changes
            || match self.intent.rollout {
                Some(_) => {
                    [Approve, Promote, Specific, Label].iter().any(|it| self.is_named_by(*it, subject))
                }
                None => self.intent.holds(subject.version),
            }
    }

    /// The entry whose callers `entry` would take over, unless the user has let it through.
    pub fn guarded(self, selection: &Selection, entry: &Entry) -> Option<&'a Entry> {
        if self.is_let_through(entry.subject()) {
            return None;
        }
        let is_top = selection.top().is_none_or(|top| top == entry.id);
        let stable = self.plan.stable().filter(|stable| is_top || entry.version > stable.version);
        self.plan.serving_entry(entry.version).or(stable)
    }

    /// Whether `entry` may go on from its first load.
    pub fn signature_gate(self, selection: &Selection, entry: &Entry) -> SignatureGate {
        let Some(incumbent) = self.guarded(selection, entry) else { return SignatureGate::Open };
        let gate = match (self.fleet.signature(incumbent), self.fleet.signature(entry)) {
            (Some(old), Some(new)) => self.compare(old, new, entry.subject()),
            _ if self.fleet.any_ready() => SignatureGate::Unknown,
            _ => SignatureGate::Open,
        };
        if gate == SignatureGate::Open { self.contender_gate(selection, entry) } else { gate }
    }

    /// The check of the entry that is next to lead under `rollout`. Its first load may have been compared with
    /// another default version, or with none.
    pub fn contender_gate(self, selection: &Selection, entry: &Entry) -> SignatureGate {
        let contends = self.intent.rollout.is_some()
            && selection.top() == Some(&entry.id)
            && self.standing(entry.subject()).is_none();
        if contends { self.default_route_gate(entry.subject()) } else { SignatureGate::Open }
    }

    /// Whether `subject` suits the callers of the default version.
    pub fn default_route_gate(self, subject: Subject<'_>) -> SignatureGate {
        let Self { plan, fleet, .. } = self;
        let Some(stable) =
            plan.stable().filter(|it| it.subject() != subject && !self.is_let_through(subject))
        else {
            return SignatureGate::Open;
        };
        let mut held = plan.entries.iter().filter(|it| it.digest.is_some() && it.subject() == subject);
        let cannot_load = || fleet.failures(stable).any(|(_, failure)| !failure.reason.is_transient());
        match (fleet.signature(stable), held.find_map(|entry| fleet.signature(entry))) {
            (Some(old), Some(new)) => self.compare(old, new, subject),
            (None, _) if !fleet.any_ready() && cannot_load() => SignatureGate::Open,
            _ => SignatureGate::Unknown,
        }
    }

    fn compare(self, old: &Signature, new: &Signature, subject: Subject<'_>) -> SignatureGate {
        let Some(failure) = old.refuse_change_to(new) else { return SignatureGate::Open };
        let is_spent = self.intent.holds(subject.version);
        let advice =
            if is_spent { ". Its number there was for other bytes; remove it and set it again" } else { "" };
        SignatureGate::Closed(shortened(&(failure.message + advice)))
    }
}
