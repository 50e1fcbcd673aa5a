//! Every decision about versions, as pure functions: no I/O, no clock, no threads.
//!
//! [`plan`] turns an [`Intent`], a [`Listing`] and the replicas' [`Report`]s into the next [`Plan`].
//! The operator runs it for a fleet, and `baton serve` for a fleet of one. On each replica, a
//! [`manager::Manager`] turns the plan into loads, unloads and a routing table.

mod evidence;
mod failure;
mod intent;
mod listing;
pub mod manager;
mod plan;
mod planner;
mod record;
mod report;
mod signature;
mod source;
mod status;
mod stored;
mod verdict;

pub use evidence::{Evidence, Tally};
pub use failure::{Failure, Reason, shortened};
pub use intent::*;
pub use listing::{History, Listed, Listing, Policy};
pub use plan::*;
pub use planner::{Decision, Observed, describe, plan};
pub use record::{Basis, Naming, NamingField, Pass, Record, Withdrawal};
pub use report::*;
pub use signature::{Signature, TensorSignature};
pub use source::{Auth, Source, Span};
pub use status::*;

/// A version folder's number.
pub type Version = u64;

/// The most versions, passes and withdrawals that one plan holds.
pub const MAX_VERSIONS: usize = 100;

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

/// `time` as a [`Timestamp`].
pub fn timestamp(time: std::time::SystemTime) -> Timestamp {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// FNV-1a, which unlike the standard library's hashes is the same in every process and release.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}
