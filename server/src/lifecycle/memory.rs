//! Whether a load fits in memory: estimated before it, and measured after it.

use std::collections::HashMap;

use baton_rollout::{Failure, Reason};
use bytesize::ByteSize;
use parking_lot::Mutex;

use super::loading::Load;
use crate::scheduler::{Budget, LoadReservation};

const MAX_REMEMBERED: usize = 100;

pub(super) struct Memory {
    pub budget: &'static Budget,
    /// What was measured for versions that turned out not to fit, by digest, so that a retry need not load.
    oversized: Mutex<HashMap<String, u64>>,
}

impl Memory {
    pub fn new(budget: &'static Budget) -> Self {
        Self { budget, oversized: Mutex::default() }
    }

    /// `estimate` is the load's peak.
    pub fn reserve(&self, load: &Load, estimate: u64) -> Result<LoadReservation, Failure> {
        let needed = match load.measured {
            // It has fitted before. An estimate must not keep it from coming back after a failed swap.
            Some(measured) => measured.min(estimate),
            None => {
                self.oversized.lock().get(&load.bundle.digest).map_or(estimate, |bytes| estimate.max(*bytes))
            }
        };
        let limit = self.budget.memory_limit();
        self.budget.reserve_load(needed).map_err(|free| refusal(load, "needs about", needed, free, limit))
    }

    /// Catches a version that grows as it loads, such as one whose weights are computed.
    pub fn check_after(&self, load: &Load, before: u64, after: u64) -> Result<(), Failure> {
        let limit = self.budget.memory_limit();
        if after <= limit || load.measured.is_some() {
            return Ok(());
        }
        let taken = after.saturating_sub(before);
        let mut oversized = self.oversized.lock();
        if oversized.len() >= MAX_REMEMBERED {
            oversized.clear();
        }
        oversized.insert(load.bundle.digest.clone(), taken);
        Err(refusal(load, "took", taken, limit.saturating_sub(before), limit))
    }
}

fn refusal(load: &Load, verb: &str, needed: u64, free: u64, limit: u64) -> Failure {
    let advice = match load.beside_another {
        true => "raise the memory limit, or set swap: ResourcePreserving to unload the old version first",
        false => "raise the memory limit",
    };
    let (needed, free, limit) = (ByteSize(needed), ByteSize(free), ByteSize(limit));
    let message = format!("loading it {verb} {needed}, and {free} of the {limit} limit is free; {advice}");
    Failure::new(Reason::InsufficientMemory, message)
}
