//! Runs on a compiled model. Each takes one of the model's requests, which holds its scratch memory.

use std::ffi::CString;

use openvino_sys as sys;
use parking_lot::Mutex;

use super::api::{Error, Owned, check};
use super::{Compiled, c_string, value};
use crate::engine::{Interrupt, Outputs, RunError, Session};
use crate::graph::{Graph, IntegerGuard};
use crate::tensor::{DataType, Tensor};

/// How often a run looks whether it should stop.
const WATCH_MILLISECONDS: i64 = 20;
/// A request keeps its outputs' buffers, so one that gave more than this is not used again.
const KEPT_OUTPUT_BYTES: usize = 16 << 20;

type Request = Owned<sys::ov_infer_request_t>;

pub struct Requests {
    /// At most one for each thread that has been in `run` at once. They drop before the model.
    idle: Mutex<Vec<Request>>,
    compiled: Compiled,
    inputs: Vec<Input>,
    outputs: Vec<(CString, DataType)>,
    integers: IntegerGuard,
}

struct Input {
    name: String,
    c_name: CString,
}

impl Requests {
    /// Checks that the engine kept every port, and fills in the shapes of outputs that it could infer.
    pub fn new(compiled: Compiled, graph: &mut Graph, integers: IntegerGuard) -> Result<Self, Error> {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for port in &graph.inputs {
            let name = c_string(&*port.name)?;
            // SAFETY: the model and the name are live, and the call gives a new port.
            unsafe {
                Owned::create(sys::ov_output_const_port_free, |out| {
                    sys::ov_compiled_model_input_by_name(compiled.ptr(), name.as_ptr(), out)
                })?;
            }
            inputs.push(Input { name: port.name.clone(), c_name: name });
        }
        for port in &mut graph.outputs {
            let name = c_string(&*port.name)?;
            // SAFETY: as above.
            let found = unsafe {
                Owned::create(sys::ov_output_const_port_free, |out| {
                    sys::ov_compiled_model_output_by_name(compiled.ptr(), name.as_ptr(), out)
                })?
            };
            if port.shape.is_none() {
                port.shape = value::declared_shape(&found)?;
            }
            outputs.push((name, port.datatype));
        }
        Ok(Self { idle: Mutex::default(), compiled, inputs, outputs, integers })
    }

    fn take(&self) -> Result<Request, Error> {
        let idle = self.idle.lock().pop();
        // SAFETY: the model is live, and the call gives a new request.
        let create = || unsafe {
            Owned::create(sys::ov_infer_request_free, |out| {
                sys::ov_compiled_model_create_infer_request(self.compiled.ptr(), out)
            })
        };
        idle.map_or_else(create, Ok)
    }

    fn output(&self, request: &Request, index: usize) -> Result<Tensor, RunError> {
        let (name, datatype) = &self.outputs[index];
        // SAFETY: the request and the name are live, and the call gives a new handle.
        let value = unsafe {
            Owned::create(sys::ov_tensor_free, |out| {
                sys::ov_infer_request_get_tensor(request.ptr(), name.as_ptr(), out)
            })?
        };
        value::copy(&value, *datatype)
    }
}

impl Session for Requests {
    fn run(
        &self,
        inputs: &[Option<Tensor>],
        outputs: &[usize],
        interrupt: Option<&Interrupt>,
    ) -> Result<Outputs, RunError> {
        self.integers.check(inputs).map_err(RunError::Rejected)?;
        let request = self.take()?;
        for (slot, Input { name, c_name }) in self.inputs.iter().enumerate() {
            let tensor = inputs.get(slot).and_then(Option::as_ref);
            let tensor = tensor.ok_or_else(|| RunError::Rejected(format!("'{name}' is missing")))?;
            // SAFETY: the request keeps the pointer past this call, but each run first replaces every input.
            unsafe {
                let value = value::lend(tensor)?;
                check(sys::ov_infer_request_set_tensor(request.ptr(), c_name.as_ptr(), value.ptr()))
                    .map_err(|error| RunError::Rejected(error.0))?;
            }
        }
        // The blocking call would tie each thread to one stream, and wait for it while another is idle.
        // SAFETY: this thread alone has the request, and the inputs outlive the wait.
        unsafe {
            check(sys::ov_infer_request_start_async(request.ptr()))?;
            loop {
                match sys::ov_infer_request_wait_for(request.ptr(), WATCH_MILLISECONDS) {
                    sys::ov_status_e::RESULT_NOT_READY if interrupt.is_some_and(Interrupt::has_fired) => {
                        sys::ov_infer_request_cancel(request.ptr());
                    }
                    sys::ov_status_e::RESULT_NOT_READY => {}
                    status => break check(status)?,
                }
            }
        }
        let tensors: Outputs =
            outputs.iter().map(|&index| self.output(&request, index)).collect::<Result<_, _>>()?;
        // A request that failed is dropped instead, with whatever state the failure left in it.
        if tensors.iter().all(|tensor| tensor.data().len() <= KEPT_OUTPUT_BYTES) {
            self.idle.lock().push(request);
        }
        Ok(tensors)
    }
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::Failed(error.0)
    }
}
