//! The one budget for all that requests make the process hold: bodies, runs, answers and connections' buffers.
//!
//! It is what the memory limit leaves beside the models and a margin. Memory is charged before it is taken.

mod charge;
mod resident;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytesize::ByteSize;

pub use self::charge::{Charge, Purpose};
pub use self::resident::LoadReservation;
use crate::telemetry::resources::{self, MemoryLimit};

/// Reading a request can copy it once, to align it or to grow a buffer.
const REQUEST_WEIGHT: usize = 2;
/// A charge up to this size may use the last sixteenth of the requests' share, and its memory is reused at once.
const SMALL_BYTES: usize = 64 << 10;
/// A request this short, such as a health check, takes less than its own refusal would.
const NEVER_REFUSED_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BudgetError {
    #[error("the server has no memory free for this request just now; retry later")]
    Exhausted,
    #[error(
        "the request takes {needed}, and the limit is {most} (--max-in-flight-bytes, which follows the memory \
         limit); send less at a time, or use binary tensors"
    )]
    RequestTooLarge { needed: ByteSize, most: ByteSize },
    #[error(
        "the request needs at least {needed} of the memory budget, which has {most} for one request; send smaller \
         inputs, ask for binary outputs, or raise the memory limit"
    )]
    TooMuchMemory { needed: ByteSize, most: ByteSize },
}

#[derive(Debug)]
pub struct Budget {
    limit: MemoryLimit,
    /// For what no charge covers: stacks, small objects and code.
    margin: usize,
    request_limit: usize,
    /// Resident and not charged, which is mostly the models.
    fixed: AtomicUsize,
    /// Set aside for loads in progress.
    loading: AtomicUsize,
    /// Under the limit and outside the process: the kernel's socket buffers, or the machine's other processes.
    outside: AtomicUsize,
    requests: AtomicUsize,
    /// All charges but requests'.
    others: AtomicUsize,
    /// Released since memory was last handed back, so an allocator may still hold it.
    freed: AtomicUsize,
    /// The most that was in use since the last review.
    busiest: AtomicUsize,
}

impl Budget {
    /// A budget lives as long as the process, so that a charge needs no reference count.
    pub(super) fn leak(source: MemoryLimit, request_limit: Option<usize>) -> &'static Self {
        let limit = source.bytes() as usize;
        Box::leak(Box::new(Self {
            limit: source,
            margin: (limit / 16).clamp(16 << 20, 256 << 20),
            request_limit: request_limit.unwrap_or(limit / 8),
            fixed: (resources::memory_in_use() as usize).into(),
            loading: 0.into(),
            outside: 0.into(),
            requests: 0.into(),
            others: 0.into(),
            freed: 0.into(),
            busiest: 0.into(),
        }))
    }

    pub fn memory_limit(&self) -> u64 {
        self.limit.bytes()
    }

    /// The bytes of requests that are held.
    pub fn request_bytes(&self) -> usize {
        self.requests.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        REQUEST_WEIGHT * self.requests.load(SeqCst) + self.others.load(SeqCst)
    }

    /// All that may ever be charged beside the models.
    pub fn size(&self) -> usize {
        self.size_beside(0)
    }

    fn size_now(&self) -> usize {
        self.size_beside(self.loading.load(Relaxed) + self.outside.load(Relaxed))
    }

    /// Models may take the margin, so some of it is always there for requests.
    fn size_beside(&self, passing: usize) -> usize {
        let taken = self.margin + self.fixed.load(Relaxed) + passing;
        (self.limit.bytes() as usize).saturating_sub(taken).max(self.margin / 2)
    }

    /// The most that one request may hold, with its run and its answer.
    pub fn ceiling(&self) -> usize {
        self.size() / 4 * 3
    }

    /// The largest charge that would be granted now.
    pub fn free(&self, purpose: Purpose) -> usize {
        self.largest_beside(self.used(), purpose)
    }

    /// A charge must leave a multiple of its own size free, up to a share of the budget, so large ones never crowd
    /// out smaller ones. What a slow caller can hold on to must leave more, so that there is room for runs too.
    fn largest_beside(&self, used: usize, purpose: Purpose) -> usize {
        let size = self.size_now();
        let (multiple, sixteenths) = if purpose == Purpose::Step { (1, 1) } else { (16, 3) };
        let left = size.saturating_sub(used);
        (left / (1 + multiple)).max(left.saturating_sub(size / 16 * sixteenths))
    }

    /// The largest request. The rest of the requests' share is kept for small ones.
    pub fn largest_request(&self) -> usize {
        (self.request_limit - self.request_limit / 16).min(self.ceiling() / REQUEST_WEIGHT)
    }

    /// Refuses `bytes` if they could never fit beside a request of `request_bytes`.
    pub fn check_ceiling(&self, bytes: usize, request_bytes: usize) -> Result<(), BudgetError> {
        let (needed, most) = (bytes.saturating_add(REQUEST_WEIGHT * request_bytes), self.ceiling());
        if needed <= most {
            return Ok(());
        }
        Err(BudgetError::TooMuchMemory { needed: ByteSize(needed as u64), most: ByteSize(most as u64) })
    }

    /// Whether a request of `bytes` would fit now.
    pub fn check_request(&self, bytes: usize) -> Result<(), BudgetError> {
        let fits = self.allows_request(self.request_bytes() + bytes, bytes, self.used());
        if fits { Ok(()) } else { Err(BudgetError::Exhausted) }
    }

    /// `total` counts the request's own `bytes`, and `used` does not.
    fn allows_request(&self, total: usize, bytes: usize, used: usize) -> bool {
        let kept = if bytes <= SMALL_BYTES { 0 } else { self.request_limit / 16 };
        bytes <= NEVER_REFUSED_BYTES
            || (total + kept <= self.request_limit
                && REQUEST_WEIGHT * bytes <= self.largest_beside(used, Purpose::Request))
    }

    /// An empty charge for a request's body and tensors.
    pub fn request_charge(&'static self) -> Charge {
        Charge::new(self, Purpose::Request)
    }

    /// An empty charge for what lasts until the caller has read it.
    pub fn answer_charge(&'static self) -> Charge {
        Charge::new(self, Purpose::Answer)
    }

    /// An empty charge for work that ends by itself.
    pub fn charge(&'static self) -> Charge {
        Charge::new(self, Purpose::Step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn budget(request_limit: usize) -> &'static Budget {
        Budget::leak(MemoryLimit::Set(64 << 30), Some(request_limit))
    }

    #[test]
    fn large_requests_leave_room_for_small_ones() {
        let budget = budget(16 * MIB);
        let mut large = budget.request_charge();
        large.grow_to(15 * MIB).unwrap();
        assert_eq!(budget.request_charge().grow_to(MIB), Err(BudgetError::Exhausted));
        assert_eq!(budget.request_charge().grow_to(1 << 10), Ok(()));
        drop(large);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn unread_answers_leave_room_for_smaller_ones_and_for_runs() {
        for size in [16 * MIB, 137 * MIB, 4096 * MIB] {
            let budget = budget(MIB);
            let grant = || {
                Some(budget.answer_charge()).and_then(|mut charge| charge.grow_to(size).ok().map(|()| charge))
            };
            let held: Vec<_> = std::iter::from_fn(grant).collect();
            assert!(held.len() * size > budget.size() / 3 * 2 && budget.used() <= budget.size());
            assert_eq!(budget.answer_charge().grow_to(size / 32), Ok(()));
            assert_eq!(budget.charge().grow_to(size * 2), Ok(()));
        }
    }

    #[test]
    fn an_overdrawn_budget_still_takes_a_health_check() {
        let budget = budget(MIB);
        let mut answer = budget.charge();
        answer.set(128 << 30);
        assert_eq!(budget.request_charge().grow_to(5), Ok(()));
        assert_eq!(budget.check_request(1 << 10), Err(BudgetError::Exhausted));
    }

    #[test]
    fn what_can_never_fit_is_told_from_what_must_wait() {
        let budget = budget(MIB);
        let mut first = budget.charge();
        first.grow_to(40 << 30).unwrap();
        assert_eq!(budget.charge().grow_to(40 << 30), Err(BudgetError::Exhausted));
        assert!(matches!(budget.charge().grow_to(usize::MAX), Err(BudgetError::TooMuchMemory { .. })));
    }
}
