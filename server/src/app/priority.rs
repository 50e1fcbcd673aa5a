//! Loads give way to requests.
//!
//! A thread inherits the priority of the one that starts it, and cannot raise it again. So the threads on which
//! an engine will answer requests must not be started by a load's own.

use std::sync::Arc;

use baton_rollout::Failure;
use tokio::runtime::Handle;

use crate::inference::Loader;
use crate::lifecycle;
use crate::repository::lost_task;

/// Lowers this thread's priority, so that a load slows down before the requests on its core do.
pub fn yield_to_requests() {
    const NICENESS: i32 = 10;
    // On Linux this applies to the calling thread alone.
    if cfg!(target_os = "linux") {
        rustix::process::setpriority_process(None, NICENESS).ok();
    }
}

/// `loader`, for threads that have yielded. `normal` is a runtime whose threads have not.
pub fn loader(loader: Loader, normal: Handle) -> lifecycle::Loader {
    let loader = Arc::new(loader);
    Arc::new(move |name, version, bundle, runtime, file| {
        let (engines, engine) = (loader.engines, runtime.engine);
        if engines.opening_starts_threads(engine) {
            let (loader, name, runtime) = (loader.clone(), name.to_owned(), runtime.clone());
            return run_on(&normal, move || loader.load(&name, version, bundle, &runtime, file));
        }
        run_on(&normal, move || engines.prepare(engine))?;
        loader.load(name, version, bundle, runtime, file)
    })
}

fn run_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    // `spawn_blocking` may start a thread, so the runtime's own has to call it.
    let task = runtime.spawn(async { tokio::task::spawn_blocking(work).await });
    match futures::executor::block_on(task).flatten() {
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        outcome => outcome.map_err(lost_task)?,
    }
}
