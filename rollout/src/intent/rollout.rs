//! The checks that a new version must pass on live traffic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Span, Version};

/// Checks that a new version must pass before it becomes the default: shadow, then canary, then approval.
/// A model that begins with one version simply serves it. If it begins with several and no record of their
/// verdicts, promote, approve or versions.specific must name the one to start from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// Run copies of live requests on the new version and compare the answers. Callers never see them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<Shadow>,
    /// Give the new version growing shares of the traffic, and compare it with the stable version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// After the checks pass, wait until approve names the version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_approval: bool,
    /// The version that may be promoted once its checks pass. It stands for the first bytes that it matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approve: Option<Version>,
    /// A version to promote without checks or approval, even if it was withdrawn. It must still load, and
    /// be one that the version policy selects. It stands for the first bytes that it matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promote: Option<Version>,
    /// How long a version's checks and approval may take, such as 24h. After that the model is Degraded, and
    /// the checks go on. By default there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Shadow {
    /// The share of requests to copy, from 1 to 100.
    #[schemars(range(min = 1, max = 100))]
    pub percent: u32,
    /// How many copies must run, over all replicas, before a verdict.
    #[schemars(range(min = 1))]
    pub min_requests: u32,
    /// The share of rows that must agree, from 0 to 1. An error counts as a disagreement.
    #[schemars(range(min = 0, max = 1))]
    pub min_agreement: f64,
    /// Withdraw a version that takes this many times as long as the stable one. By default a shadow
    /// reports latency and leaves judging it to the canary.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_latency_ratio: Option<f64>,
    /// How to compare particular outputs. By default, class scores agree when their top class has the same
    /// name, other floats when they are within 0.001, and anything else when it is equal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub outputs: Vec<OutputRule>,
}

impl Default for Shadow {
    fn default() -> Self {
        Self {
            percent: 20,
            min_requests: 200,
            min_agreement: 0.98,
            max_latency_ratio: None,
            outputs: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutputRule {
    /// The output's name.
    #[schemars(length(max = 256))]
    pub name: String,
    /// TopClass, Tolerance (the default) or Ignore.
    #[serde(default)]
    pub compare: Comparison,
    /// Two values agree when they differ by at most this, times the stable value's size, with more room
    /// near zero. The default is 0.001.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub tolerance: Option<f64>,
}

impl OutputRule {
    pub const DEFAULT_TOLERANCE: f64 = 0.001;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Comparison {
    TopClass,
    #[default]
    Tolerance,
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Canary {
    /// The new version's percentage of the traffic at each step: rising, each from 1 to 99.
    #[schemars(length(min = 1, max = 20), inner(range(min = 1, max = 99)))]
    pub steps: Vec<u32>,
    /// How many requests the new version must answer at each step, over all replicas.
    #[schemars(range(min = 1))]
    pub min_requests: u32,
    /// How far the new version's rate of errors, or of non-finite outputs, may exceed the stable version's,
    /// from 0 to 1. Callers' mistakes do not count.
    #[schemars(range(min = 0, max = 1))]
    pub max_error_rate: f64,
    /// Withdraw a version that takes this many times as long as the stable one.
    #[schemars(range(min = 1))]
    pub max_latency_ratio: f64,
}

impl Default for Canary {
    fn default() -> Self {
        Self { steps: vec![10, 50], min_requests: 200, max_error_rate: 0.01, max_latency_ratio: 2.0 }
    }
}
