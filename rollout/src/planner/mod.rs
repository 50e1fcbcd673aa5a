//! The planner. A round runs four passes until none changes the plan:
//!
//! 1. `absorb` learns from the reports: digests, failures and crashes. `recording` keeps the record in step,
//!    and `beginning` the version that a model with no record may start from.
//! 2. `selection` works out which entries the user's policy asks for, `precision` how each runs, and `anchor`
//!    which goes first. They all ask `gate` what the record and `signatures` allow.
//! 3. `advance` moves each of those one stage on, with `handover` and `trial` for their own stages.
//! 4. `routing` points the routes at what serves, and retires the rest.

mod absorb;
mod advance;
mod anchor;
mod beginning;
mod fleet;
mod gate;
mod handover;
mod precision;
mod problems;
mod recording;
mod relocate;
mod routing;
mod selection;
mod signatures;
mod summary;
mod trial;

use std::collections::BTreeMap;

use fleet::Fleet;
use gate::Gate;
use selection::Selection;

use crate::{
    Entry, Event, EventKind, Failure, Intent, Listing, PLAN_FORMAT, Plan, Replica, Stage, Status, Timestamp,
    Version,
};

/// Far more passes than any round needs: one entry has five stages to go through.
const MAX_PASSES: usize = 32;

/// The world as it was last seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observed<'a> {
    /// The latest attempt to list the source. `None` before the first.
    pub listing: Option<&'a Result<Listing, Failure>>,
    /// The replicas that follow this plan.
    pub replicas: &'a [Replica],
    /// Replicas that have left of late, with their last reports, so that their evidence still counts.
    pub departed: &'a [Replica],
}

impl<'a> Observed<'a> {
    /// The listing, if it can be acted on. One that failed or is empty unloads nothing.
    fn usable_listing(self) -> Option<&'a Listing> {
        self.listing?.as_ref().ok().filter(|listing| !listing.versions.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// Equal to the last plan, number included, if there is nothing to store.
    pub plan: Plan,
    pub status: Status,
    pub events: Vec<Event>,
}

/// Decides the next plan. With an intent that is not valid the plan is frozen. So it is with no replicas, unless
/// the user goes back from the versions that they would wake on.
pub fn plan(intent: &Intent, observed: Observed<'_>, last: &Plan, now: Timestamp) -> Decision {
    let fleet = Fleet(observed.replicas);
    let mut round = Round {
        intent,
        listing: observed.usable_listing(),
        fleet,
        departed: Fleet(observed.departed),
        now,
        // Replicas can be ahead if the stored plan was deleted or restored from a backup.
        number: last.number.max(fleet.newest_plan()) + 1,
        plan: last.clone(),
        events: Vec::new(),
    };
    if intent.validate().is_ok() {
        if observed.replicas.is_empty() { round.abandon_routes_left_behind() } else { round.run() }
    }
    let Round { mut plan, mut events, number, .. } = round;
    if plan == *last {
        events.clear();
    } else {
        (plan.number, plan.format) = (number, PLAN_FORMAT);
    }
    Decision { status: describe(intent, observed, &plan), plan, events }
}

/// The status of `plan` as it stands, with no decision taken.
pub fn describe(intent: &Intent, observed: Observed<'_>, plan: &Plan) -> Status {
    let fleet = Fleet(observed.replicas);
    let selection = Selection::new(Gate { intent, plan, fleet }, observed.usable_listing());
    summary::Summary { intent, observed, fleet, plan, selection }.status()
}

struct Round<'a> {
    intent: &'a Intent,
    listing: Option<&'a Listing>,
    fleet: Fleet<'a>,
    departed: Fleet<'a>,
    now: Timestamp,
    /// The number that the plan gets if it changes.
    number: u64,
    plan: Plan,
    events: Vec<Event>,
}

impl Round<'_> {
    fn run(&mut self) {
        if std::mem::replace(&mut self.plan.swap, self.intent.swap) != self.intent.swap {
            // A version that does not fit beside the old one starts over, the other way.
            let first_load = |entry: &&mut Entry| matches!(entry.stage, Stage::FirstLoad { .. });
            for entry in self.plan.entries.iter_mut().filter(first_load) {
                entry.stage = Stage::Queued;
            }
        }
        if let Some(listing) = self.listing {
            self.plan.stored_policy = listing.policy.clone();
        }
        self.open_record();
        // Why each entry was first allowed to be the default. An anchor's reason ends once it serves.
        let mut bases = BTreeMap::new();
        for _ in 0..MAX_PASSES {
            let before = self.plan.clone();
            self.abandon_routes_left_behind();
            self.absorb();
            self.note_beginning();
            self.bind_namings();
            let selection = Selection::new(self.gate(), self.listing);
            selection.apply(&mut self.plan);
            self.advance(&selection);
            self.route(&selection);
            if let Some(stable) = self.plan.stable()
                && let Some(basis) = selection.basis(&stable.id)
            {
                bases.entry(stable.id.clone()).or_insert(basis);
            }
            // A version that is the default only between two passes has not served.
            if self.plan == before {
                self.record_default(&bases);
            }
            if self.plan == before {
                break;
            }
        }
        self.forget_sightings();
    }

    fn gate(&self) -> Gate<'_> {
        Gate { intent: self.intent, plan: &self.plan, fleet: self.fleet }
    }

    fn set_stage(&mut self, id: &str, stage: Stage) {
        if let Some(entry) = self.plan.entries.iter_mut().find(|entry| entry.id == id) {
            entry.stage = stage;
        }
    }

    fn remove(&mut self, id: &str) {
        self.plan.entries.retain(|entry| entry.id != id);
    }

    fn tell(&mut self, kind: EventKind, version: Version, message: String) {
        self.events.push(Event { kind, version, message });
    }
}
