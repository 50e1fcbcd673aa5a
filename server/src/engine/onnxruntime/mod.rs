//! ONNX Runtime: its environment and sessions through `ort`, and runs through its C API.

mod allocator;
pub mod cuda;
mod run;
mod value;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use baton_rollout::{Failure, Reason};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::ep::ExecutionProviderDispatch;
use ort::logging::LogLevel;
use ort::session::builder::SessionBuilder;

use super::Session;
use super::graph::Graph;
use super::library::Library;

const LIBRARY: Library = Library {
    title: "ONNX Runtime",
    variable: "ORT_DYLIB_PATH",
    stem: "libonnxruntime",
    requirements: include_str!("../onnxruntime-requirements.txt"),
    folder: "onnxruntime/capi",
};

/// The process's one environment. Every session shares its thread pool, which never spins.
pub fn environment(threads: usize) -> Result<&'static Environment, Failure> {
    static ENVIRONMENT: OnceLock<Result<Environment, Failure>> = OnceLock::new();
    ENVIRONMENT.get_or_init(|| start(threads)).as_ref().map_err(Clone::clone)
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
    let builder = builder(environment(threads)?, None).map_err(|error| load_failure(&error, path))?;
    let session = commit(builder, path, graph)?;
    Ok(Box::new(run::SharedSession::new(session, graph)?))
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
    let folder = format!("{}/", path.parent().unwrap_or(path).display());
    let message = error.message().replace(&folder, "");
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let reason = if mentions(&[
        "official released onnx opset",
        "Unsupported model IR version",
        "Current official support",
    ]) {
        Reason::UnsupportedOpset
    } else if mentions(&["bad_alloc", "Failed to allocate"]) {
        Reason::InsufficientMemory
    } else if error.code() == ort::ErrorCode::NotImplemented || mentions(&["is not a registered function/op"])
    {
        Reason::UnsupportedModel
    } else {
        Reason::InvalidModel
    };
    Failure::new(reason, format!("ONNX Runtime cannot load the model: {}", message.trim()))
}
