//! Concurrent runs on one session.
//!
//! `ort` asks for `&mut` to run, which would cost a copy of the weights for each thread. ONNX Runtime supports
//! concurrent `Run` calls on the CPU provider, so this file calls it directly.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use baton_rollout::{Failure, Reason};
use ort::memory::MemoryInfo;
use ort::session::RunOptions;
use ort::{AsPointer, sys};
use smallvec::{SmallVec, smallvec};

use super::helpers::Helpers;
use super::value::{Value, check};
use crate::engine::{Interrupt, Outputs, RunError, Session};
use crate::graph::{Graph, Port};
use crate::tensor::{DataType, Tensor};

/// A shorter run is over before a helper could be sent to rest.
const LONG_RUN: Duration = Duration::from_millis(1);

type Few<T> = SmallVec<[T; 4]>;

pub struct SharedSession {
    session: Arc<ort::session::Session>,
    memory: CpuMemory,
    input_names: Vec<CString>,
    output_names: Vec<CString>,
    output_types: Vec<DataType>,
    zipped_columns: Vec<Option<Vec<usize>>>,
    helpers: Option<&'static Helpers>,
    last_run_was_long: AtomicBool,
}

struct CpuMemory(MemoryInfo<'static>);

// SAFETY: the description is immutable, and the engine only reads it.
unsafe impl Send for CpuMemory {}
// SAFETY: as above.
unsafe impl Sync for CpuMemory {}

impl SharedSession {
    pub fn new(
        session: ort::session::Session,
        graph: &Graph,
        helpers: Option<&'static Helpers>,
    ) -> Result<Self, Failure> {
        let names = |ports: &[Port]| {
            let names: Result<Vec<_>, _> = ports.iter().map(|port| CString::new(&*port.name)).collect();
            names.map_err(|_| Failure::new(Reason::InvalidModel, "an input's or output's name holds a NUL"))
        };
        Ok(Self {
            session: Arc::new(session),
            memory: CpuMemory(MemoryInfo::default()),
            input_names: names(&graph.inputs)?,
            output_names: names(&graph.outputs)?,
            output_types: graph.outputs.iter().map(|port| port.datatype).collect(),
            zipped_columns: graph.zipped_columns.clone(),
            helpers,
            last_run_was_long: false.into(),
        })
    }

    fn run_until(
        &self,
        interrupt: Option<&Interrupt>,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
    ) -> Result<Outputs, RunError> {
        let Some(interrupt) = interrupt else { return self.run_with(ptr::null(), inputs, outputs) };
        let options = Arc::new(RunOptions::new()?);
        let shared = options.clone();
        interrupt.arm(move || drop(shared.terminate()));
        self.run_with(options.ptr(), inputs, outputs)
    }

    fn run_with(
        &self,
        options: *const sys::OrtRunOptions,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
    ) -> Result<Outputs, RunError> {
        let (mut input_names, mut feeds) = (Few::<*const c_char>::new(), Few::new());
        for (name, tensor) in self.input_names.iter().zip(inputs) {
            if let Some(tensor) = tensor {
                input_names.push(name.as_ptr());
                feeds.push(Value::lend(tensor, &self.memory.0)?);
            }
        }
        let output_names: Few<_> = outputs.iter().map(|&index| self.output_names[index].as_ptr()).collect();
        let mut fetches: Few<Option<Value<'_>>> = smallvec![];
        fetches.resize_with(outputs.len(), || None);
        // SAFETY: each array has the length given beside it. `Value` is a transparent non-null pointer, so
        // `None` is the null that asks the engine to allocate an output. The feeds outlive the call.
        check(unsafe {
            (ort::api().Run)(
                self.session.ptr().cast_mut(),
                options,
                input_names.as_ptr(),
                feeds.as_ptr().cast(),
                feeds.len(),
                output_names.as_ptr(),
                output_names.len(),
                fetches.as_mut_ptr().cast(),
            )
        })?;
        let mut tensors = Outputs::new();
        for (value, &index) in fetches.into_iter().zip(outputs) {
            let value = value.ok_or_else(|| RunError::Failed("an output has no value".into()))?;
            tensors.push(match &self.zipped_columns[index] {
                Some(columns) => value.unzip(columns)?,
                None => value.into_tensor(self.output_types[index], inputs, &self.session)?,
            });
        }
        Ok(tensors)
    }
}

impl Session for SharedSession {
    fn run(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, RunError> {
        let Some(helpers) = self.helpers else { return self.run_until(interrupt, inputs, outputs) };
        let (started, was_long) = (Instant::now(), self.last_run_was_long.load(Relaxed));
        let _counted = was_long.then(|| helpers.begin_long_run());
        let outcome = self.run_until(interrupt, inputs, outputs);
        if was_long != (started.elapsed() >= LONG_RUN) {
            self.last_run_was_long.store(!was_long, Relaxed);
        }
        outcome
    }
}

impl From<ort::Error> for RunError {
    fn from(error: ort::Error) -> Self {
        let message = error.message().trim().to_owned();
        if error.code() == ort::ErrorCode::InvalidArgument {
            Self::Rejected(message)
        } else {
            Self::Failed(message)
        }
    }
}
