//! How a version is run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// How versions are run. A change loads each version again and rolls it out like a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Runtime {
    /// Auto (the default) merges waiting requests when the graph proves that its rows do not affect each
    /// other. With Never, requests share no run, though a large one is still split.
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

impl Engine {
    /// As a resource spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnnxRuntime => "OnnxRuntime",
            Self::OpenVino => "OpenVino",
        }
    }
}

impl Precision {
    /// As a resource spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fp32 => "FP32",
            Self::Bf16 => "BF16",
        }
    }
}

impl Device {
    /// As a resource spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Cuda => "CUDA",
        }
    }
}

/// A precision or a device that only some engines have.
#[derive(Clone, Debug, PartialEq)]
pub struct Restriction {
    /// `precision` or `device`.
    pub field: &'static str,
    pub value: &'static str,
    /// The field's default, which every engine has.
    pub default: &'static str,
    pub engines: Vec<&'static str>,
}

impl Runtime {
    /// Every way to run a model, the default first. Validation, the resource's rules and `baton check` all
    /// follow from it.
    pub const SUPPORTED: [(Engine, Precision, Device); 4] = [
        (Engine::OnnxRuntime, Precision::Fp32, Device::Cpu),
        (Engine::OpenVino, Precision::Fp32, Device::Cpu),
        (Engine::OpenVino, Precision::Bf16, Device::Cpu),
        (Engine::OnnxRuntime, Precision::Fp32, Device::Cuda),
    ];

    pub fn supported() -> impl Iterator<Item = Self> {
        let runtime = |(engine, precision, device)| Self { engine, precision, device, ..Self::default() };
        Self::SUPPORTED.into_iter().map(runtime)
    }

    /// The values that one setting takes among `runtimes`, each once.
    pub fn choices(
        runtimes: impl Iterator<Item = Self>,
        of: impl Fn(&Self) -> &'static str,
    ) -> Vec<&'static str> {
        let mut names = Vec::new();
        for name in runtimes.map(|runtime| of(&runtime)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    pub fn restrictions() -> Vec<Restriction> {
        let engine = |runtime: &Self| runtime.engine.name();
        let all_engines = Self::choices(Self::supported(), engine).len();
        let mut restrictions = Vec::new();
        for (index, (field, default)) in Self::default().restricted_settings().into_iter().enumerate() {
            let setting = |runtime: &Self| runtime.restricted_settings()[index].1;
            for value in Self::choices(Self::supported(), setting) {
                let engines = Self::choices(Self::supported().filter(|it| setting(it) == value), engine);
                if engines.len() < all_engines {
                    restrictions.push(Restriction { field, value, default, engines });
                }
            }
        }
        restrictions
    }

    /// The restriction that these settings break, if any.
    pub fn breach(&self) -> Option<Restriction> {
        Self::restrictions().into_iter().find(|it| {
            self.restricted_settings().contains(&(it.field, it.value))
                && !it.engines.contains(&self.engine.name())
        })
    }

    fn restricted_settings(&self) -> [(&'static str, &'static str); 2] {
        [("precision", self.precision.name()), ("device", self.device.name())]
    }

    /// The engine and precision as a resource spells them, and the device unless it is the default.
    pub fn name(&self) -> String {
        let device = (self.device != Device::default()).then(|| self.device.name());
        Vec::from_iter([self.engine.name(), self.precision.name()].into_iter().chain(device)).join(" ")
    }

    pub fn name_unless_default(&self) -> Option<String> {
        Some(self.name()).filter(|name| *name != Self::default().name())
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl std::fmt::Display for Restriction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} needs engine: {}", self.value, self.engines.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_restrictions_allow_exactly_what_is_supported() {
        for (engine, ..) in Runtime::SUPPORTED {
            for (_, precision, _) in Runtime::SUPPORTED {
                for (.., device) in Runtime::SUPPORTED {
                    let runtime = Runtime { engine, precision, device, ..Runtime::default() };
                    assert_eq!(runtime.breach().is_none(), Runtime::supported().any(|it| it == runtime));
                    let spelled = serde_json::json!([engine.name(), precision.name(), device.name()]);
                    assert_eq!(serde_json::json!((engine, precision, device)), spelled);
                }
            }
        }
    }
}
