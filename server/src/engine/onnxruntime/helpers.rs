//! Rests the engine's helper threads while every core has a long run of its own.
//!
//! Helpers make a lone run fast. With no core free they only take turns with the runs, which then wait for them,
//! and that costs a tenth of the rate. No option turns them off for one run. But `RunAsync` calls back on a
//! helper, and a run does for itself whatever a busy helper has not started.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{ptr, thread};

use baton_proto::onnx::tensor_proto::DataType;
use baton_proto::onnx::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto};
use ort::environment::Environment;
use ort::session::Session;
use ort::{AsPointer, api, sys};
use prost::Message;

use super::value::check;

/// How long a helper may go on resting once a core is free.
const NAP: Duration = Duration::from_millis(2);
/// A call goes to a helper at random, and may have to wait behind one that is resting.
const CALLS_FOR_EACH: usize = 8;

thread_local!(static CALLING: Cell<bool> = const { Cell::new(false) });

pub struct Helpers {
    environment: &'static Environment,
    cores: usize,
    long_runs: AtomicUsize,
    resting: AtomicUsize,
    unanswered: AtomicUsize,
    /// Something to call `RunAsync` on that outlives every model.
    bell: OnceLock<Option<Session>>,
}

/// A long run in progress.
pub struct LongRun(&'static Helpers);

impl Helpers {
    /// For a pool that has a helper for each core but one.
    pub fn new(environment: &'static Environment, cores: usize) -> Self {
        Self {
            environment,
            cores,
            long_runs: 0.into(),
            resting: 0.into(),
            unanswered: 0.into(),
            bell: OnceLock::new(),
        }
    }

    pub fn begin_long_run(&'static self) -> LongRun {
        if self.long_runs.fetch_add(1, Relaxed) + 1 >= self.cores {
            for _ in self.resting.load(Relaxed) + 1..self.cores {
                self.call_one();
            }
        }
        LongRun(self)
    }

    fn call_one(&'static self) {
        let Some(bell) = self.bell.get_or_init(|| open_bell(self.environment)) else { return };
        let has_room = |calls| (calls < CALLS_FOR_EACH * (self.cores - 1)).then_some(calls + 1);
        if self.unanswered.fetch_update(Relaxed, Relaxed, has_room).is_err() {
            return;
        }
        CALLING.set(true);
        let (session, this) = (bell.ptr().cast_mut(), ptr::from_ref(self).cast_mut().cast());
        let (names, inputs, outputs) = (ptr::dangling(), ptr::dangling(), ptr::dangling_mut());
        // SAFETY: every list is empty, and the session and `self` live for ever.
        let called = check(unsafe {
            (api().RunAsync)(session, ptr::null(), names, inputs, 0, names, 0, outputs, Some(rest), this)
        });
        CALLING.set(false);
        self.unanswered.fetch_sub(usize::from(called.is_err()), Relaxed);
    }
}

impl Drop for LongRun {
    fn drop(&mut self) {
        self.0.long_runs.fetch_sub(1, Relaxed);
    }
}

/// The run that asked for no outputs has failed at once, as intended.
unsafe extern "C" fn rest(
    this: *mut c_void,
    _: *mut *mut sys::OrtValue,
    _: usize,
    status: sys::OrtStatusPtr,
) {
    check(status).ok();
    // SAFETY: this is what `call_one` gave.
    let helpers = unsafe { &*this.cast::<Helpers>() };
    helpers.unanswered.fetch_sub(1, Relaxed);
    // If a helper's queue is full, the engine calls back on the caller's own thread.
    if !CALLING.get() {
        helpers.resting.fetch_add(1, Relaxed);
        while helpers.long_runs.load(Relaxed) >= helpers.cores {
            thread::sleep(NAP);
        }
        helpers.resting.fetch_sub(1, Relaxed);
    }
}

/// The least model that the engine opens.
fn open_bell(environment: &Environment) -> Option<Session> {
    let zero = TensorProto {
        name: "x".into(),
        data_type: DataType::Uint8.into(),
        raw_data: vec![0].into(),
        ..Default::default()
    };
    let copy = NodeProto {
        op_type: "Identity".into(),
        input: vec!["x".into()],
        output: vec!["y".into()],
        ..Default::default()
    };
    let output = vec![ValueInfoProto { name: "y".into(), ..Default::default() }];
    let graph = Some(GraphProto { initializer: vec![zero], node: vec![copy], output, ..Default::default() });
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 13 }];
    let model = ModelProto { ir_version: 7, opset_import, graph, ..Default::default() };
    let opened = super::builder(environment, None)
        .and_then(|mut builder| builder.commit_from_memory(&model.encode_to_vec()));
    opened.inspect_err(|error| tracing::warn!(%error, "the engine's helper threads will not rest")).ok()
}
