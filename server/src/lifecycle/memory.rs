//! Whether a load fits in memory: estimated before it, and measured after it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use baton_rollout::{Failure, Reason};
use bytesize::ByteSize;
use parking_lot::Mutex;

use super::loading::Load;
use crate::engine::loading_peak;
use crate::repository::Bundle;
use crate::telemetry::resources::memory_in_use;

const MAX_REMEMBERED: usize = 100;

pub(super) struct Memory {
    pub limit: Option<u64>,
    /// The estimates of the loads that are running.
    reserved: AtomicU64,
    /// What was measured for versions that turned out not to fit, by digest, so that a retry need not load.
    oversized: Mutex<HashMap<String, u64>>,
}

pub(super) struct Reservation<'a>(&'a Memory, u64);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(self.1, Relaxed);
    }
}

impl Memory {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, reserved: AtomicU64::new(0), oversized: Mutex::default() }
    }

    /// The load's peak, or zero if there is no limit to hold it against.
    pub async fn estimate(&self, bundle: &Bundle) -> Result<u64, Failure> {
        let (Some(_), bundle) = (self.limit, bundle.clone()) else { return Ok(0) };
        let peak = tokio::task::spawn_blocking(move || loading_peak(&bundle.model_path, bundle.bytes));
        peak.await.map_err(super::lost_task)
    }

    pub fn reserve(&self, load: &Load, estimate: u64) -> Result<Reservation<'_>, Failure> {
        let Some(limit) = self.limit else { return Ok(Reservation(self, 0)) };
        let needed = match load.measured {
            // It has fitted before. An estimate must not keep it from coming back after a failed swap.
            Some(measured) => measured.min(estimate),
            None => {
                self.oversized.lock().get(&load.bundle.digest).map_or(estimate, |bytes| estimate.max(*bytes))
            }
        };
        let others = self.reserved.fetch_add(needed, Relaxed);
        let reservation = Reservation(self, needed);
        let free = limit.saturating_sub(memory_in_use() + others);
        if needed <= free { Ok(reservation) } else { Err(refusal(load, "needs about", needed, free, limit)) }
    }

    /// Catches a version that grows as it loads, such as one whose weights are computed.
    pub fn check_after(&self, load: &Load, before: u64, after: u64) -> Result<(), Failure> {
        let Some(limit) = self.limit.filter(|limit| after > *limit && load.measured.is_none()) else {
            return Ok(());
        };
        let taken = after.saturating_sub(before);
        let mut oversized = self.oversized.lock();
        if oversized.len() >= MAX_REMEMBERED {
            oversized.clear();
        }
        oversized.insert(load.bundle.digest.clone(), taken);
        Err(refusal(load, "took", taken, limit.saturating_sub(before), limit))
    }
}

/// Gives freed memory back to the system, from Rust's allocator and from the engine's. Blocks.
pub(super) fn release_memory() {
    mimalloc::collect(true);
    crate::engine::release_memory();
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
