//! ONNX Runtime: its environment and sessions through `ort`, and runs through its C API.

mod allocator;
pub mod cuda;
mod helpers;
mod run;
mod value;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use baton_rollout::{Failure, Reason};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::ep::ExecutionProviderDispatch;
use ort::logging::LogLevel;
use ort::session::builder::SessionBuilder;

use self::helpers::Helpers;
use super::Session;
use super::library::Library;
use super::messages::{is_out_of_memory, without_folder};
use crate::graph::Graph;

const LIBRARY: Library = Library {
    title: "ONNX Runtime",
    variable: "ORT_DYLIB_PATH",
    stem: "libonnxruntime",
    requirements: include_str!("../onnxruntime-requirements.txt"),
    folder: "onnxruntime/capi",
};

const OPSET_LIMIT: &str = "Current official support";

/// The process's one environment. Every session shares its thread pool, which never spins.
pub fn environment(threads: usize) -> Result<&'static Environment, Failure> {
    static ENVIRONMENT: OnceLock<Result<Environment, Failure>> = OnceLock::new();
    ENVIRONMENT.get_or_init(|| start(threads)).as_ref().map_err(Clone::clone)
}

/// `None` on one core, where the pool has no thread.
fn helpers(environment: &'static Environment, threads: usize) -> Option<&'static Helpers> {
    static HELPERS: OnceLock<Option<Helpers>> = OnceLock::new();
    HELPERS.get_or_init(|| (threads > 1).then(|| Helpers::new(environment, threads))).as_ref()
}

fn start(threads: usize) -> Result<Environment, Failure> {
    let unavailable = |error: &dyn std::fmt::Display| {
        Failure::new(Reason::RuntimeUnavailable, format!("cannot start ONNX Runtime: {error}"))
    };
    let builder = ort::init_from(LIBRARY.locate()?).map_err(|error| unavailable(&error))?;
    let build = || {
        let pool = GlobalThreadPoolOptions::default().with_intra_threads(threads)?.with_inter_threads(1)?;
        // Its errors also come back from the calls that caused them, so its own log is for debugging only.
        let log = Arc::new(|_, _: &str, _: &str, _: &str, message: &str| tracing::debug!(message));
        builder
            .with_telemetry(false)
            .with_logger(log)
            .with_global_thread_pool(pool.with_spin_control(false)?)
            .build()
    };
    let environment = build().map_err(|error| unavailable(&error))?;
    environment.set_log_level(LogLevel::Warning);
    allocator::register(&environment).map_err(|error| unavailable(&error))?;
    Ok(environment)
}

/// Opens one session on the CPU, for all threads.
pub fn open(path: &Path, graph: &mut Graph, threads: usize) -> Result<Box<dyn Session>, Failure> {
    let environment = environment(threads)?;
    let builder = builder(environment, None).map_err(|error| load_failure(&error, path))?;
    let session = commit(builder, path, graph)?;
    Ok(Box::new(run::SharedSession::new(session, graph, helpers(environment, threads))?))
}

/// The CPU gets the operators that `accelerator` does not take.
fn builder(
    environment: &Environment,
    accelerator: Option<ExecutionProviderDispatch>,
) -> ort::Result<SessionBuilder> {
    let cpu = ort::ep::CPU::default().with_arena_allocator(false).build();
    Ok(ort::session::Session::builder(environment)?
        .with_log_level(LogLevel::Warning)?
        .with_execution_providers(Vec::from_iter(accelerator.into_iter().chain([cpu])))?
        .with_env_allocators()?
        // Patterns are kept for each distinct shape, without bound.
        .with_memory_pattern(false)?)
}

/// Loads the model, and fills in the shapes of outputs that the engine could infer.
fn commit(
    mut builder: SessionBuilder,
    path: &Path,
    graph: &mut Graph,
) -> Result<ort::session::Session, Failure> {
    // Loading from memory would let the model read any file under the working directory.
    let session = builder.commit_from_file(path).map_err(|error| load_failure(&error, path))?;
    for port in graph.outputs.iter_mut().filter(|port| port.shape.is_none()) {
        let outlet = session.outputs().iter().find(|outlet| outlet.name() == port.name);
        // The engine reports an unknown rank as it does a scalar.
        let inferred =
            outlet.and_then(|outlet| outlet.dtype().tensor_shape()).filter(|shape| !shape.is_empty());
        port.shape = inferred.map(|shape| shape.iter().copied().collect());
    }
    Ok(session)
}

fn load_failure(error: &ort::Error, path: &Path) -> Failure {
    let message = without_folder(error.message(), path);
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let reason = if mentions(&["official released onnx opset", "Unsupported model IR version", OPSET_LIMIT]) {
        Reason::UnsupportedOpset
    } else if is_out_of_memory(&message) {
        Reason::InsufficientMemory
    } else if error.code() == ort::ErrorCode::NotImplemented || mentions(&["is not a registered function/op"])
    {
        Reason::UnsupportedModel
    } else {
        Reason::InvalidModel
    };
    // What surrounds these two facts is a C++ signature and a disclaimer.
    let opset = message.split_once(" Opset ").and_then(|(_, rest)| rest.split(' ').next());
    let cause = match (opset, message.split_once(OPSET_LIMIT)) {
        (Some(opset), Some((_, limit))) => {
            format!("opset {opset} is too new; export it with an older one. Support{limit}")
        }
        _ => message,
    };
    Failure::new(reason, format!("ONNX Runtime cannot load the model: {}", cause.trim()))
}
