//! Counts what a run takes through the engine's allocator, and refuses what the run cannot be given.

use std::cell::Cell;
use std::ptr;

/// The memory that a run may take.
pub trait Allowance {
    /// Raises the allowance to at least `bytes` and gives its new size, unless there is no room.
    fn extend_to(&mut self, bytes: usize) -> Option<usize>;
}

struct Meter<'a> {
    allowance: &'a mut dyn Allowance,
    allowed: usize,
    held: usize,
    refused: Option<usize>,
}

thread_local!(static METER: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) });

/// Calls `run`, in which the engine may allocate `allowed` bytes on this thread and must ask for more. If it was
/// refused, which fails the run, this also gives the bytes that it would then have held.
pub fn metered<T>(
    allowance: &mut dyn Allowance,
    allowed: usize,
    run: impl FnOnce() -> T,
) -> (T, Option<usize>) {
    struct Restore(*mut ());
    impl Drop for Restore {
        fn drop(&mut self) {
            METER.set(self.0);
        }
    }
    let mut meter = Meter { allowance, allowed, held: 0, refused: None };
    let restore = Restore(METER.replace((&raw mut meter).cast()));
    let outcome = run();
    drop(restore);
    (outcome, meter.refused)
}

fn with_meter<T>(read: impl FnOnce(&mut Meter) -> T) -> Option<T> {
    // SAFETY: the pointer is set only while `metered` is on this thread's stack and leaves the meter alone.
    unsafe { METER.get().cast::<Meter>().as_mut() }.map(read)
}

/// The bytes that were counted, for [`give_back`]; or `None` if the run may not have them.
pub(super) fn take(bytes: usize) -> Option<usize> {
    let count = |meter: &mut Meter| {
        let wanted = meter.held.saturating_add(bytes);
        if wanted > meter.allowed {
            let extended = meter.allowance.extend_to(wanted);
            meter.refused = extended.is_none().then_some(wanted);
            meter.allowed = extended?;
        }
        meter.held = wanted;
        Some(bytes)
    };
    with_meter(count).unwrap_or(Some(0))
}

pub(super) fn give_back(counted: usize) {
    with_meter(|meter| meter.held = meter.held.saturating_sub(counted));
}
