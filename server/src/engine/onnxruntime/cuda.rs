//! ONNX Runtime on an NVIDIA GPU. Concurrent runs on one session are safe only on the CPU, so each run here
//! has a session to itself.

use std::ffi::CStr;
use std::path::Path;
use std::{ptr, slice};

use baton_rollout::{Failure, Reason};
use ort::environment::Environment;
use ort::ep::cuda::ConvAlgorithmSearch;
use ort::ep::{ArenaExtendStrategy, CUDA, ExecutionProvider};
use ort::session::builder::SessionBuilder;
use ort::{AsPointer, api};
use parking_lot::{Condvar, Mutex};

use super::run::SharedSession;
use super::value::check;
use crate::engine::{Interrupt, Outputs, RunError, Session};
use crate::graph::Graph;
use crate::tensor::Tensor;

/// Opens `count` sessions on the first visible GPU, or fails. It never settles for the CPU.
pub fn open(
    path: &Path,
    graph: &mut Graph,
    threads: usize,
    count: usize,
) -> Result<Box<dyn Session>, Failure> {
    let environment = super::environment(threads)?;
    if !CUDA::is_available().map_err(unusable)? {
        return Err(unusable(
            "this ONNX Runtime was built without it; use the CUDA image, or set ORT_DYLIB_PATH to a GPU build",
        ));
    }
    let open_one = |_| {
        let builder = builder(environment).map_err(unusable)?;
        let session = super::commit(builder, path, graph)?;
        if !providers(&session).map_err(unusable)?.iter().any(|provider| provider == CUDA::NAME) {
            let message = "none of the model's operators can run on the GPU; use device: CPU";
            return Err(Failure::new(Reason::UnsupportedModel, message));
        }
        SharedSession::new(session, graph, None)
    };
    Ok(Box::new(Exclusive::new((0..count).map(open_one).collect::<Result<_, _>>()?)))
}

fn builder(environment: &Environment) -> ort::Result<SessionBuilder> {
    let provider = CUDA::default()
        // It would otherwise round FP32 products to ten bits.
        .with_tf32(false)
        // An exhaustive search would stall the first request of each new batch size.
        .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
        // Two versions share the GPU during a swap.
        .with_arena_extend_strategy(ArenaExtendStrategy::SameAsRequested);
    recording_providers(super::builder(environment, Some(provider.build().error_on_failure()))?)
}

fn recording_providers(builder: SessionBuilder) -> ort::Result<SessionBuilder> {
    Ok(builder.with_config_entry("session.record_ep_graph_assignment_info", "1")?)
}

fn unusable(cause: impl std::fmt::Display) -> Failure {
    let cause = cause.to_string();
    // What comes before is a place in the engine's source.
    let cause = cause.rsplit_once("FAIL : ").map_or(&*cause, |(_, cause)| cause);
    let advice = match cause.contains("libcuda.so") {
        true => "there is no NVIDIA driver here, so no GPU: ",
        false => "",
    };
    Failure::new(Reason::RuntimeUnavailable, format!("cannot use CUDA: {advice}{}", cause.trim()))
}

/// The provider of each part of the graph. The engine gives the CPU whatever the GPU has no kernel for.
fn providers(session: &ort::session::Session) -> Result<Vec<String>, RunError> {
    let (mut parts, mut count) = (ptr::null(), 0);
    // SAFETY: the session is live.
    check(unsafe { (api().Session_GetEpGraphAssignmentInfo)(session.ptr(), &mut parts, &mut count) })?;
    // SAFETY: the call gave `count` parts, which the session owns.
    let parts = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(parts, count) } };
    let provider = |&part| {
        let mut name = ptr::null();
        // SAFETY: the part is live, and owns the name.
        unsafe {
            check((api().EpAssignedSubgraph_GetEpName)(part, &mut name))?;
            Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    };
    parts.iter().map(provider).collect()
}

/// Sessions that take one run each. A run that finds them all busy, such as a shadow's, waits.
struct Exclusive<S> {
    sessions: Vec<Mutex<S>>,
    searching: Mutex<()>,
    freed: Condvar,
}

impl<S> Exclusive<S> {
    fn new(sessions: Vec<S>) -> Self {
        let sessions = sessions.into_iter().map(Mutex::new).collect();
        Self { sessions, searching: Mutex::default(), freed: Condvar::new() }
    }
}

impl<S: Session> Session for Exclusive<S> {
    fn run(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, RunError> {
        // Declared first so that it drops last, after the session is free, even in a panic.
        let _wake = WakeOnDrop(self);
        let mut searching = self.searching.lock();
        let session = loop {
            match self.sessions.iter().find_map(Mutex::try_lock) {
                Some(session) => break session,
                None => self.freed.wait(&mut searching),
            }
        };
        drop(searching);
        session.run(inputs, outputs, interrupt)
    }
}

struct WakeOnDrop<'a, S>(&'a Exclusive<S>);

impl<S> Drop for WakeOnDrop<'_, S> {
    fn drop(&mut self) {
        let _searching = self.0.searching.lock();
        self.0.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    use super::*;

    #[derive(Default)]
    struct Counting {
        inside: AtomicUsize,
        runs: AtomicUsize,
    }

    impl Session for Counting {
        fn run(&self, _: &[Option<Tensor>], _: &[usize], _: Option<&Interrupt>) -> Result<Outputs, RunError> {
            assert_eq!(self.inside.fetch_add(1, SeqCst), 0);
            thread::yield_now();
            self.runs.fetch_add(1, SeqCst);
            self.inside.fetch_sub(1, SeqCst);
            Ok(Outputs::new())
        }
    }

    #[test]
    fn a_session_tells_which_providers_run_it() {
        let builder = super::super::builder(super::super::environment(1).unwrap(), None).unwrap();
        let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/models/digits/1/model.onnx");
        let session = recording_providers(builder).unwrap().commit_from_file(model).unwrap();
        let mut found = providers(&session).unwrap();
        found.dedup();
        assert_eq!(found, [ort::ep::CPU::NAME]);
    }

    #[test]
    fn more_threads_than_sessions_all_run_and_never_share_one() {
        let pool = Exclusive::new(vec![Counting::default(), Counting::default()]);
        thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| (0..50).for_each(|_| drop(pool.run(&[], &[], None).unwrap())));
            }
        });
        assert_eq!(pool.sessions.iter().map(|session| session.lock().runs.load(SeqCst)).sum::<usize>(), 300);
    }
}
