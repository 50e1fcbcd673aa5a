//! A shadow or a canary in progress on this replica.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use baton_rollout::{Evidence, Step};
use parking_lot::Mutex;

use super::Servable;

/// One request's part in a comparison.
pub struct Trial {
    pub comparison: Arc<Comparison>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The stable version answers, and a copy runs on the candidate.
    Shadowed,
    /// The stable version answers during a canary.
    Baseline,
    /// The candidate answers.
    Canary,
}

pub struct Comparison {
    pub stable: Arc<Servable>,
    pub candidate: Arc<Servable>,
    pub step: Step,
    /// Shared with the report, and kept through a pause.
    pub evidence: Arc<Mutex<Evidence>>,
    /// Whether a copy is waiting or running. One at a time bounds the cores and the memory that copies take.
    pub copying: AtomicBool,
    /// Whether a canary's request is being timed on both versions.
    pub timing: AtomicBool,
}
