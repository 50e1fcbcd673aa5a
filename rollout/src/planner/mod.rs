//! The planner.

use crate::{Event, Failure, Intent, Listing, Plan, Replica, Status, Timestamp};

/// The world as it was last seen.
#[derive(Clone, Copy, Debug)]
pub struct Observed<'a> {
    /// The latest attempt to list the source. `None` before the first.
    pub listing: Option<&'a Result<Listing, Failure>>,
    /// The replicas that follow this plan.
    pub replicas: &'a [Replica],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// Equal to the last plan, number included, if there is nothing to store.
    pub plan: Plan,
    pub status: Status,
    pub events: Vec<Event>,
}

/// Decides the next plan. With no replicas the plan is frozen.
pub fn plan(_intent: &Intent, _observed: Observed<'_>, last: &Plan, _now: Timestamp) -> Decision {
    Decision { plan: last.clone(), status: Status::default(), events: Vec::new() }
}
