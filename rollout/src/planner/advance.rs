//! Moves each wanted entry towards serving: one replica, then all, then the checks, then promotion.

use super::{Round, Selection, routing, signatures::SignatureGate};
use crate::{Entry, EventKind, Stage, shortened};

impl Round<'_> {
    pub(super) fn advance(&mut self, selection: &Selection) {
        // On a cold start everything is promoted together, so the first request meets the whole split.
        let loaded = |entry: &Entry| entry.stage == Stage::Loading && self.fleet.everywhere(entry);
        let can_wait = |entry: &Entry| loaded(entry) || self.course(entry, selection) == Course::Behind;
        let may_promote = self.plan.stable().is_some() || selection.pending(&self.plan).all(can_wait);

        for entry in self.plan.entries.clone() {
            let wanted = selection.wants.iter().any(|want| want.target.as_ref() == Some(&entry.id));
            let course = self.course(&entry, selection);
            let signature = self.gate().contender_gate(selection, &entry);
            match &entry.stage {
                Stage::FirstLoad { .. } if entry.has_failed() => self.first_load(&entry, selection),
                Stage::Swapping(handover) => self.hand_over(&entry, handover, selection),
                _ if !wanted => {}
                Stage::Serving if course == Course::Trial && signature == SignatureGate::Open => {
                    self.begin_trial(&entry)
                }
                Stage::Serving => {}
                Stage::Retiring { .. } => self.set_stage(&entry.id, Stage::Queued),
                Stage::FirstLoad { .. } if self.gate().signature_gate(selection, &entry).is_closed() => {}
                _ if course == Course::Behind => self.set_stage(&entry.id, Stage::Queued),
                Stage::Queued => self.begin(&entry, selection),
                Stage::FirstLoad { .. } => self.first_load(&entry, selection),
                _ if signature.is_closed() => self.set_stage(&entry.id, Stage::Queued),
                Stage::Trial(trial) if course == Course::Trial => self.judge(&entry, trial),
                _ if !self.fleet.everywhere(&entry) => self.set_stage(&entry.id, Stage::Loading),
                _ if signature == SignatureGate::Unknown => {}
                _ if course == Course::Trial => self.begin_trial(&entry),
                _ if may_promote => self.promote(&entry, ""),
                _ => {}
            }
        }
    }

    fn course(&self, entry: &Entry, selection: &Selection) -> Course {
        let is_top = selection.top() == Some(&entry.id);
        let is_selected = selection.by_policy().any(|want| want.version == entry.version);
        let is_after = |version| is_top || (is_selected && entry.version > version);
        let stable = self.plan.stable();
        // The routes give numbers, so new bytes under the default's number would take its place at once.
        let replaces_stable = stable.is_some_and(|it| it.version == entry.version);
        let is_cleared = selection.basis(&entry.id).is_some()
            || ((entry.digest.is_none() || self.fleet.loaded(entry) == 0)
                && self.gate().clearance(entry.subject()).is_some());
        match (&selection.anchor, stable) {
            _ if stable.is_some_and(|stable| stable.id == entry.id) => Course::Open,
            (Some(anchor), _) if anchor.target == entry.id => Course::Open,
            (Some(anchor), _) if is_after(anchor.version) || replaces_stable => Course::Behind,
            (Some(_), _) => Course::Open,
            _ if self.intent.rollout.is_none() => Course::Open,
            (None, None) => Course::Behind,
            _ if is_cleared => Course::Open,
            _ if is_top => Course::Trial,
            (None, Some(stable)) if is_after(stable.version) || replaces_stable => Course::Behind,
            _ => Course::Open,
        }
    }

    fn begin(&mut self, entry: &Entry, selection: &Selection) {
        if self.begin_handover(entry, selection) {
            return;
        }
        let Some(loader) = self.fleet.choose("", |_| true) else { return };
        let replica = loader.name.clone();
        self.tell_loading(entry, &replica);
        self.set_stage(&entry.id, Stage::FirstLoad { replica, since: self.now, failed: false });
    }

    pub(super) fn tell_loading(&mut self, entry: &Entry, replica: &str) {
        let version = entry.version;
        let message = match self.plan.serving_entry(version) {
            Some(old) if old.runtime.name() != entry.runtime.name() => {
                format!("Loading version {version} as {} on {replica}", entry.runtime.name())
            }
            Some(_) => format!("Version {version}'s files or runtime changed; checking it on {replica}"),
            None => format!("Loading version {} on {replica}", entry.title()),
        };
        self.tell(EventKind::Loading, version, message);
    }

    fn first_load(&mut self, entry: &Entry, selection: &Selection) {
        let Stage::FirstLoad { replica, since, failed } = &entry.stage else { return };
        if entry.digest.is_some() && self.fleet.loaded(entry) > 0 {
            if self.gate().signature_gate(selection, entry) == SignatureGate::Open {
                self.set_stage(&entry.id, Stage::Loading);
            }
        } else if self.fleet.gave_up(replica, entry, *since, self.now)
            && let Some(next) = self.fleet.choose(replica, |_| true)
        {
            if !failed {
                let message =
                    format!("{replica} did not load version {}; trying {}", entry.title(), next.name);
                self.tell(EventKind::LoaderReplaced, entry.version, message);
            }
            let stage = Stage::FirstLoad { replica: next.name.clone(), since: self.now, failed: *failed };
            self.set_stage(&entry.id, stage);
        }
    }

    fn warn_if_breaking(&mut self, entry: &Entry) {
        let stable = self.plan.stable().filter(|stable| stable.version < entry.version);
        let old = self.plan.serving_entry(entry.version).or(stable).and_then(|old| self.fleet.signature(old));
        let Some((old, new)) = old.zip(self.fleet.signature(entry)) else { return };
        let changes = old.breaking_changes(new).join("; ");
        if !changes.is_empty() {
            let message = shortened(&format!("Version {} may break callers: {changes}", entry.version));
            self.tell(EventKind::SignatureChanged, entry.version, message);
        }
    }

    /// `evidence` ends the event's message.
    pub(super) fn promote(&mut self, entry: &Entry, evidence: &str) {
        self.warn_if_breaking(entry);
        routing::promote(&mut self.plan, entry, self.number);
        let message = format!("Version {} is serving{evidence}", entry.title());
        self.tell(EventKind::Promoted, entry.version, message);
    }
}

/// What stands between an entry and serving.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Open,
    Trial,
    /// It would become the default, but another goes first.
    Behind,
}
