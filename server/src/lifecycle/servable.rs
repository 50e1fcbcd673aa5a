//! A loaded version.

use std::sync::Arc;

use baton_rollout::{Failure, Signature, Version};

use super::interface::Interface;
use crate::repository::Bundle;
use crate::scheduler::Runner;
use crate::telemetry::VersionMetrics;

/// Everything that a request needs of a version, so that it all swaps together. Dropping it frees the weights.
pub struct Servable {
    pub model: String,
    pub version: Version,
    /// `version` as responses carry it.
    pub version_text: String,
    pub interface: Interface,
    pub runner: Arc<Runner>,
    /// Whether it is proved that no row of a batch affects another, so that a request may be split or merged.
    pub independent_rows: bool,
    /// Why requests are never merged, if they are not.
    pub unmerged_because: Option<String>,
    /// The number of the recipe for made-up inputs that it accepted, if any.
    pub recipe: Option<usize>,
    /// What is wrong with it, though it serves.
    pub warning: Option<Failure>,
    pub metrics: Arc<VersionMetrics>,
    /// Dropped after the runner, since the engine may have mapped its files.
    pub bundle: Bundle,
}

impl Servable {
    pub fn signature(&self) -> Signature {
        self.interface.signature()
    }
}
