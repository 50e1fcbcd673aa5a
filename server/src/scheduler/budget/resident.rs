//! Keeps the budget true to what the process holds: measures what no charge covers, and hands freed memory back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Budget;
use crate::engine::release_memory;
use crate::telemetry::resources::memory_in_use;

const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// How much freed memory the allocators may keep for the next request, at rest and at the least under load.
const SPARE_AT_REST: usize = 4 << 20;
const SPARE_UNDER_LOAD: usize = 32 << 20;

/// Memory set aside for a load. When this is dropped, what the load kept counts as the models'.
pub struct LoadReservation(&'static Budget, usize);

impl Budget {
    /// On failure, gives the bytes that are free.
    pub fn reserve_load(&'static self, bytes: u64) -> Result<LoadReservation, u64> {
        let others = self.loading.fetch_add(bytes as usize, Relaxed);
        let held = self.measure().max(self.fixed.load(Relaxed) + self.used());
        let free = self.limit.bytes().saturating_sub((held + others + self.outside.load(Relaxed)) as u64);
        if bytes > free {
            self.loading.fetch_sub(bytes as usize, Relaxed);
            return Err(free);
        }
        Ok(LoadReservation(self, bytes as usize))
    }

    /// Hands freed memory back to the system, and counts what then remains. Blocks for some milliseconds.
    pub fn settle(&self) {
        self.freed.store(0, Relaxed);
        let used = self.used();
        release_memory();
        // A charge may be for memory that has not been touched yet, so only these bounds are certain.
        let least = self.measure().saturating_sub(used.max(self.used()) + self.loading.load(Relaxed));
        self.fixed.fetch_max(least, Relaxed);
    }

    /// Gives memory back after a burst, and notices what grows without a charge. It never returns.
    pub async fn review(&self) {
        loop {
            tokio::time::sleep(REVIEW_PERIOD).await;
            let busiest = self.busiest.swap(0, Relaxed);
            let accounted = self.fixed.load(Relaxed) + self.loading.load(Relaxed) + busiest.max(self.used());
            let allowed = if busiest == 0 { SPARE_AT_REST } else { SPARE_UNDER_LOAD.max(busiest) };
            if self.measure() > accounted + allowed || (busiest == 0 && self.freed.load(Relaxed) > allowed) {
                self.settle();
            }
        }
    }

    /// Called once a large charge is counted. One allocator cannot reuse what another has freed, so freed memory
    /// is handed back before the two together could pass the limit. True if it was.
    pub(super) fn make_room(&self) -> bool {
        let used = self.used();
        self.busiest.fetch_max(used, Relaxed);
        let spare = self.size_now().saturating_sub(used);
        if self.freed.load(Relaxed) <= spare {
            return false;
        }
        let unaccounted = self.measure().saturating_sub(self.fixed.load(Relaxed));
        self.freed.fetch_min(unaccounted, Relaxed);
        let crowded = unaccounted > spare;
        if crowded {
            self.settle();
        }
        crowded
    }

    /// The bytes that are resident.
    fn measure(&self) -> usize {
        let resident = memory_in_use() as usize;
        self.fixed.fetch_min(resident, Relaxed);
        self.outside.store(self.limit.taken_outside(resident as u64) as usize, Relaxed);
        resident
    }
}

impl Drop for LoadReservation {
    fn drop(&mut self) {
        self.0.fixed.fetch_add(self.1, Relaxed);
        self.0.loading.fetch_sub(self.1, Relaxed);
        self.0.settle();
    }
}
