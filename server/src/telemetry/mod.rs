//! What is the process doing? Logs, metrics, traces and resource use.

mod histogram;
pub mod logs;
pub mod metrics;
pub mod resources;
pub mod traces;
mod version;

pub use histogram::Histogram;
pub use version::{Outcome, VersionMetrics};
