//! How is a model file opened and run? The only code that knows an inference library, and the only unsafe code.
#![allow(unsafe_code)]

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod division;
mod file;
mod interrupt;
mod library;
mod messages;
mod meter;
mod onnxruntime;
mod openvino;
mod system;

use baton_rollout::{Device, Engine, Failure, Precision, Reason, Runtime};
use smallvec::SmallVec;

pub use file::ModelFile;
pub use interrupt::Interrupt;
pub use meter::{Allowance, metered};
pub use system::{prepare_process, release_memory, set_receive_low_water};

use crate::graph::Graph;
use crate::tensor::Tensor;

/// One slot for each of a model's inputs, in order; `None` leaves an optional input to its default.
pub type Inputs = SmallVec<[Option<Tensor>; 2]>;
pub type Outputs = SmallVec<[Tensor; 2]>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// The engine blames the inputs, as for an index out of range.
    #[error("the model rejected the inputs: {0}")]
    Rejected(String),
    #[error("the model failed: {0}")]
    Failed(String),
}

/// A loaded graph. Any number of threads may run it at once, on one copy of its weights.
pub trait Session: Send + Sync {
    /// Computes the outputs at the given indices. Inputs must match their ports' types.
    ///
    /// The run fails once `interrupt` has fired and the operator in progress has ended.
    fn run(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, RunError>;
}

pub struct Model {
    pub session: Box<dyn Session>,
    pub graph: Graph,
    pub scratch: Scratch,
    /// Set where the session takes only so many runs at once, and makes further ones wait.
    pub lanes: Option<usize>,
    /// How far the order of additions may move an output, as a share of its largest value.
    pub rounding: f64,
    /// Whether a run is markedly slower when its shapes differ from the last run's.
    pub reshapes_slowly: bool,
}

/// Where an engine keeps the tensors of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scratch {
    /// In memory that [`metered`] counts, and that is freed after the run.
    Metered,
    /// In memory of its own, which it keeps for later runs.
    Kept,
    /// On another device.
    Elsewhere,
}

/// The engines of this process. Each one's library loads when it is first needed.
#[derive(Clone, Copy, Debug)]
pub struct Engines {
    /// The most cores that one run may use. The first load fixes this for the process.
    pub threads: usize,
}

impl Engines {
    /// Loads an engine's library ahead of the first model, downloading it if need be.
    pub fn prepare(self, engine: Engine) -> Result<(), Failure> {
        match engine {
            Engine::OnnxRuntime => onnxruntime::environment(self.threads).map(drop),
            Engine::OpenVino => openvino::core().map(drop),
        }
    }

    /// Whether a model's threads start when it is opened, rather than when its engine is prepared.
    pub fn opening_starts_threads(self, engine: Engine) -> bool {
        engine == Engine::OpenVino
    }

    /// `instances` is how many runs the user wants at once, if they said.
    pub fn open(
        self,
        file: ModelFile,
        runtime: &Runtime,
        instances: Option<usize>,
    ) -> Result<Model, Failure> {
        let ModelFile { ref path, parsed, .. } = file;
        // OpenVINO makes constants of inputs that have a default.
        let mut graph = parsed.describe(runtime.engine != Engine::OpenVino)?;
        let lanes = |default| instances.unwrap_or(default).min(self.threads);
        // Each engine reads the file for itself, so `parsed` goes first, or it would add to the peak.
        let (session, lanes, scratch) = match (runtime.engine, runtime.precision, runtime.device) {
            (Engine::OnnxRuntime, Precision::Fp32, Device::Cpu) => {
                drop(parsed);
                (onnxruntime::open(path, &mut graph, self.threads)?, None, Scratch::Metered)
            }
            (Engine::OnnxRuntime, Precision::Fp32, Device::Cuda) => {
                drop(parsed);
                let sessions = lanes(self.threads);
                (
                    onnxruntime::cuda::open(path, &mut graph, self.threads, sessions)?,
                    Some(sessions),
                    Scratch::Elsewhere,
                )
            }
            (Engine::OpenVino, precision, Device::Cpu) => {
                let settings = openvino::Settings { precision, threads: self.threads, streams: lanes(1) };
                (openvino::open(path, parsed, &mut graph, settings)?, Some(settings.streams), Scratch::Kept)
            }
            (Engine::OnnxRuntime, Precision::Bf16, _) | (Engine::OpenVino, _, Device::Cuda) => {
                let message = runtime.breach().map_or_else(|| runtime.name(), |breach| breach.to_string());
                return Err(Failure::new(Reason::InvalidSpec, message));
            }
        };
        let rounding = match runtime.precision {
            Precision::Fp32 => 1e-3,
            Precision::Bf16 => 5e-2,
        };
        let reshapes_slowly = runtime.engine == Engine::OpenVino;
        Ok(Model { session, graph, scratch, lanes, rounding, reshapes_slowly })
    }
}
