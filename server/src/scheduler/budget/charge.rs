//! Bytes counted against the budget for as long as something holds them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use bytesize::ByteSize;

use super::{Budget, BudgetError, REQUEST_WEIGHT, SMALL_BYTES};
use crate::engine::Allowance;
use crate::tensor::{Tensor, keeping};

/// A smaller buffer takes no more than the request's own bookkeeping does.
const LEAST_ATTACHED_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Request,
    Answer,
    /// A run, or another step that ends by itself.
    Step,
}

/// Released when it is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: &'static Budget,
    purpose: Purpose,
    bytes: usize,
}

impl Charge {
    pub(super) fn new(budget: &'static Budget, purpose: Purpose) -> Self {
        Self { budget, purpose, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn account(&self) -> &'static AtomicUsize {
        if self.purpose == Purpose::Request { &self.budget.requests } else { &self.budget.others }
    }

    fn weight(&self) -> usize {
        if self.purpose == Purpose::Request { REQUEST_WEIGHT } else { 1 }
    }

    /// Raises the charge to `bytes`, if that fits.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), BudgetError> {
        let (budget, more) = (self.budget, bytes.saturating_sub(self.bytes));
        if more == 0 {
            return Ok(());
        }
        match budget.largest_request() {
            _ if self.purpose != Purpose::Request => budget.check_ceiling(bytes, 0)?,
            most if bytes > most => {
                let (needed, most) = (ByteSize(bytes as u64), ByteSize(most as u64));
                return Err(BudgetError::RequestTooLarge { needed, most });
            }
            _ => {}
        }
        // Counted first and judged after, so that two threads cannot both take the last of it.
        let total = self.account().fetch_add(more, SeqCst) + more;
        let fits = || {
            let others = budget.used().saturating_sub(self.weight() * bytes);
            if self.purpose == Purpose::Request {
                budget.allows_request(total, bytes, others)
            } else {
                bytes <= budget.largest_beside(others, self.purpose)
            }
        };
        // Making room measures the process, which may show that there is less.
        if !fits() || (bytes > SMALL_BYTES && budget.make_room() && !fits()) {
            self.account().fetch_sub(more, SeqCst);
            return Err(BudgetError::Exhausted);
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Sets the charge for memory that is held already. It may overdraw the budget.
    pub fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        if self.bytes > bytes.saturating_add(SMALL_BYTES) {
            self.budget.freed.fetch_add(self.weight() * (self.bytes - bytes), Relaxed);
        }
        self.account().fetch_add(bytes.wrapping_sub(self.bytes), SeqCst);
        self.bytes = bytes;
    }

    /// Moves `bytes` of the charge, raising it first if need be, to one that lasts as long as they are held.
    fn split_off(&mut self, bytes: usize) -> Option<Self> {
        (bytes >= LEAST_ATTACHED_BYTES).then(|| {
            self.set(self.bytes.max(bytes));
            self.bytes -= bytes;
            Self { bytes, ..*self }
        })
    }

    /// Has the tensor's memory count against the budget until every part of it is gone.
    pub fn attach(&mut self, tensor: &mut Tensor) {
        if let Some(charge) = self.split_off(tensor.data().len()) {
            tensor.keep(charge);
        }
    }

    /// Has the last of `chunks` keep the charge, or their size if that is less.
    pub fn attach_to_last(&mut self, chunks: &mut [Bytes]) {
        let size = chunks.iter().map(Bytes::len).sum::<usize>().min(self.bytes);
        if let (Some(last), Some(charge)) = (chunks.last_mut(), self.split_off(size)) {
            *last = keeping(std::mem::take(last), charge);
        }
    }
}

impl Allowance for Charge {
    fn extend_to(&mut self, bytes: usize) -> Option<usize> {
        self.grow_to(bytes).ok().map(|()| self.bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
