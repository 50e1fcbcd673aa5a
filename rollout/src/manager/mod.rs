//! One replica's side of a plan: what to fetch, load and unload next, and where requests go meanwhile.
//!
//! The caller feeds it plans and outcomes, calls [`Manager::step`], publishes the [`Table`], and only then
//! carries out the actions, so nothing is unloaded while a request can still be sent to it.

mod assignment;
mod slot;
mod table;
mod work;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use assignment::Assignment;
use slot::Slot;
pub use table::{Comparing, Table};

use crate::{
    Crash, Entry, Failure, LoadState, Plan, Reason, Report, Share, Signature, Stage, Step, Timestamp,
    Transition,
};

const HISTORY_LENGTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Settings {
    pub replica: String,
    pub boot: String,
    /// How long to be unready before a resource-preserving swap unloads anything.
    pub drain_delay: Duration,
    /// The wait before the first retry of a failure that may pass. It doubles with each one.
    pub retry_backoff: Duration,
    /// `None` retries for as long as the plan holds the entry.
    pub max_retries: Option<u32>,
}

/// Work on one entry. All but `Discard` end in a call to [`Manager::complete`].
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Fetch(Entry),
    /// `alone` asks that nothing else load meanwhile, so that a second crash has one suspect.
    Load {
        entry: Entry,
        alone: bool,
    },
    /// Free its memory and keep its files.
    Unload(String),
    /// Let go of its files.
    Discard(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Fetched { digest: String },
    Loaded { signature: Signature, memory_bytes: u64, warning: Option<Failure> },
    Unloaded,
    Failed(Failure),
}

pub struct Manager {
    settings: Settings,
    plan: Plan,
    slots: BTreeMap<String, Slot>,
    table: Table,
    applied: u64,
    /// Whether requests for routed entries that are not loaded should wait for the next table.
    swapping: bool,
    /// When this replica left the Service for a resource-preserving swap.
    draining_since: Option<Timestamp>,
    stopping: bool,
    stepped_at: Timestamp,
    crashes: Vec<Crash>,
    history: VecDeque<Transition>,
    unread: Vec<Transition>,
}

impl Manager {
    /// `crashes` are the loads that earlier processes on this replica died in.
    pub fn new(settings: Settings, plan: Plan, crashes: Vec<Crash>) -> Self {
        Self {
            settings,
            plan,
            slots: BTreeMap::new(),
            table: Table::default(),
            applied: 0,
            swapping: false,
            draining_since: None,
            stopping: false,
            stepped_at: 0,
            crashes,
            history: VecDeque::new(),
            unread: Vec::new(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn follow(&mut self, plan: Plan) {
        self.plan = plan;
    }

    /// Unloads everything, whatever the plan says.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether it holds nothing and has no action outstanding.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn is_loaded(&self, id: &str) -> bool {
        self.slots.get(id).is_some_and(|slot| slot.state == LoadState::Loaded)
    }

    pub fn is_swapping(&self) -> bool {
        self.swapping
    }

    pub fn is_ready(&self) -> bool {
        !self.table.default.is_empty() && self.draining_since.is_none()
    }

    pub fn complete(&mut self, id: &str, outcome: Outcome, now: Timestamp) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        if matches!(outcome, Outcome::Loaded { .. }) {
            self.crashes.retain(|crash| crash.id != id);
        }
        slot.complete(outcome, &self.settings, now);
    }

    /// Updates the table and returns the work to start.
    pub fn step(&mut self, now: Timestamp) -> Vec<Action> {
        self.stepped_at = now;
        self.weigh_crashes(now);
        self.guard_signature();
        let assignment = self.assignment(now);
        self.update_table(&assignment);
        let mut actions = self.release(&assignment, now);
        actions.extend(self.acquire(&assignment, now));
        self.swapping &= !assignment.required().any(|entry| self.has_failed(entry));
        if !self.swapping && !self.table.ids().all(|id| self.is_loaded(id)) {
            self.table = Table::default();
        }
        self.record_transitions();
        actions
    }

    /// When to call [`step`](Self::step) even if nothing else has happened.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let retries = self.slots.values().filter_map(|slot| slot.retry_at);
        retries.chain(self.drained_at()).filter(|deadline| *deadline > self.stepped_at).min()
    }

    /// The changes of state since the last call, for logs and metrics.
    pub fn take_transitions(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.unread)
    }

    /// The report, less the evidence, which is counted on the request path.
    pub fn report(&self) -> Report {
        Report {
            model: self.plan.model.clone(),
            boot: self.settings.boot.clone(),
            plan: self.plan.number,
            applied: self.applied,
            ready: self.is_ready(),
            traffic: self.traffic(),
            labels: self.table.labels.clone(),
            entries: self.slots.values().map(Slot::report).collect(),
            crashes: self.crashes.clone(),
            evidence: None,
            history: self.history.iter().cloned().collect(),
        }
    }

    fn traffic(&self) -> Vec<Share> {
        let mut shares = self.table.default.clone();
        if let Some(Comparing { candidate, step: Step::Canary { percent }, .. }) = &self.table.comparing
            && let (Some(entry), [stable]) = (self.plan.entry(candidate), &mut shares[..])
        {
            stable.percent = stable.percent.saturating_sub(*percent);
            shares.push(Share { version: entry.version, percent: *percent });
        }
        shares
    }

    fn drained_at(&self) -> Option<Timestamp> {
        Some(self.draining_since? + self.settings.drain_delay.as_millis() as u64)
    }

    fn has_failed(&self, entry: &Entry) -> bool {
        self.slots.get(&entry.id).is_some_and(|slot| slot.failure.is_some())
    }

    fn holds(&self, entry: &Entry) -> bool {
        self.slots.get(&entry.id).is_some_and(|slot| slot.state == LoadState::Loaded && slot.matches(entry))
    }

    fn weigh_crashes(&mut self, now: Timestamp) {
        for crash in &self.crashes {
            if let (Some(entry), Some(slot)) = (self.plan.entry(&crash.id), self.slots.get_mut(&crash.id)) {
                let allowed = self.plan.crashes_allowed(&crash.digest, &entry.runtime);
                slot.weigh_crashes(crash.count < allowed, entry, now);
            }
        }
    }

    /// In a resource-preserving swap no planner stands between the load and the first request.
    fn guard_signature(&mut self) {
        for entry in &self.plan.entries {
            let incumbent = match &entry.stage {
                Stage::Swapping(handover) => handover.compatible_with.as_ref(),
                _ => None,
            };
            let old = incumbent.and_then(|id| self.slots.get(id)?.signature.clone());
            let Some(slot) = self.slots.get_mut(&entry.id) else { continue };
            let refusal = old.zip(slot.signature.as_ref()).and_then(|(old, new)| old.refuse_change_to(new));
            if refusal.is_some() || slot.failed_with(Reason::BreakingSignature) {
                slot.failure = refusal;
            }
        }
    }

    /// Follows the assignment's routes once it can answer them all, and the old routes until then.
    fn update_table(&mut self, assignment: &Assignment) {
        let whole = assignment.required().all(|entry| self.holds(entry));
        // A plan with no routes is one made afresh. What already serves carries on until it has some.
        let routed = !assignment.routes.default.is_empty() || self.table.default.is_empty() || self.stopping;
        if whole && routed {
            self.table = Table::new(assignment, |entry| self.holds(entry));
            self.applied = self.plan.number;
            self.swapping = false;
        } else {
            self.table.comparing = None;
        }
        if whole && !assignment.draining {
            self.draining_since = None;
        }
    }

    fn record_transitions(&mut self) {
        for transition in self.slots.values_mut().flat_map(|slot| slot.transitions.drain(..)) {
            self.unread.push(transition.clone());
            self.history.push_back(transition);
        }
        self.history.drain(..self.history.len().saturating_sub(HISTORY_LENGTH));
    }
}
