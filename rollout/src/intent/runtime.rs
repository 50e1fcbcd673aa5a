//! How a version is run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// How versions are run. A change loads each version again and rolls it out like a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Runtime {
    /// Auto (the default) merges waiting requests when the model's rows do not affect each other. With
    /// Never, each request runs alone.
    #[serde(default)]
    pub batching: Batching,
    /// The most rows in one merged run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_batch_size: Option<u32>,
    /// How long a request may wait for others to merge with, such as 2ms. By default it never waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_batch_delay: Option<Span>,
    /// The library that runs the model.
    #[serde(default)]
    pub engine: Engine,
    /// The precision of floating-point work.
    #[serde(default)]
    pub precision: Precision,
    /// The kind of processor that runs the model.
    #[serde(default)]
    pub device: Device,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Batching {
    #[default]
    Auto,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Engine {
    #[default]
    OnnxRuntime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Precision {
    #[default]
    Fp32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Device {
    #[default]
    Cpu,
}
