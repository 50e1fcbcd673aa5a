//! The planner and real managers, driven together in a simulated fleet.
#![allow(clippy::unwrap_used)]

mod auditor;
mod beginning;
mod format;
mod gate;
mod going_back;
mod hard_cases;
mod pod;
mod policies;
mod precision;
mod rollouts;
mod simulation;
mod world;
