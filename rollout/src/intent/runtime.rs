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
    /// The library that runs the model: OnnxRuntime (the default) or OpenVino. A change replaces the pods.
    #[serde(default)]
    pub engine: Engine,
    /// The precision of floating-point work: FP32 (the default) or BF16, which needs OpenVino and a processor
    /// that has it. Inputs and outputs keep their types.
    #[serde(default)]
    pub precision: Precision,
    /// The kind of processor that runs the model: CPU (the default) or CUDA, which needs OnnxRuntime and
    /// gives each pod an NVIDIA GPU. A change replaces the pods.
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
    OpenVino,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Precision {
    #[default]
    Fp32,
    Bf16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
}

impl Runtime {
    /// The pairs that can run on a CPU, the default first.
    pub const ON_CPU: [(Engine, Precision); 3] = [
        (Engine::OnnxRuntime, Precision::Fp32),
        (Engine::OpenVino, Precision::Fp32),
        (Engine::OpenVino, Precision::Bf16),
    ];

    /// The engine and precision as a resource spells them, and the device unless it is the CPU.
    pub fn name(&self) -> String {
        let device = if self.device == Device::Cuda { " CUDA" } else { "" };
        format!("{:?} {}{device}", self.engine, format!("{:?}", self.precision).to_uppercase())
    }

    pub fn name_unless_default(&self) -> Option<String> {
        Some(self.name()).filter(|name| *name != Self::default().name())
    }
}
