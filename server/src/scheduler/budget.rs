//! The bytes that requests and responses may hold at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::ScheduleError;

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    /// A budget lives as long as the process, so that a charge needs no reference count.
    pub(super) fn leak(limit: usize) -> &'static Self {
        Box::leak(Box::new(Self { limit, used: AtomicUsize::new(0) }))
    }

    /// The most that one request can hold. The rest is kept for small requests, which large ones cannot crowd out.
    pub fn largest_charge(&self) -> usize {
        self.limit - self.limit / 16
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a request of `bytes` would fit now.
    pub fn check(&self, bytes: usize) -> Result<(), ScheduleError> {
        self.allows(self.used().saturating_add(bytes), bytes)
    }

    /// An empty charge.
    pub fn charge(&'static self) -> Charge {
        Charge { budget: self, bytes: 0 }
    }

    fn allows(&self, total: usize, request: usize) -> Result<(), ScheduleError> {
        const SMALL_BYTES: usize = 64 << 10;
        let limit = if request <= SMALL_BYTES { self.limit } else { self.largest_charge() };
        if total <= limit { Ok(()) } else { Err(ScheduleError::OutOfBudget) }
    }
}

/// Bytes counted against a budget until this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: &'static Budget,
    bytes: usize,
}

impl Charge {
    /// Raises the charge to `bytes`, if that fits.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), ScheduleError> {
        let more = bytes.saturating_sub(self.bytes);
        if more == 0 {
            return Ok(());
        }
        if bytes > self.budget.largest_charge() {
            return Err(ScheduleError::PastBudget);
        }
        let fits = |used: usize| self.budget.allows(used + more, bytes).ok().map(|()| used + more);
        self.budget.used.fetch_update(Relaxed, Relaxed, fits).map_err(|_| ScheduleError::OutOfBudget)?;
        self.bytes = bytes;
        Ok(())
    }

    /// Sets the charge for memory that is held already, such as a finished answer. It may overdraw the budget.
    pub fn set(&mut self, bytes: usize) {
        self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = Budget::leak(16 << 20);
        let mut large = budget.charge();
        large.grow_to(15 << 20).unwrap();
        assert!(budget.charge().grow_to(1 << 20).is_err());
        assert!(budget.charge().grow_to(1 << 10).is_ok());
        drop(large);
        assert_eq!(budget.used(), 0);
    }
}
