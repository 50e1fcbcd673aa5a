//! The one request type that every protocol is turned into.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::lifecycle::interface::Field;
use crate::lifecycle::{Selector, Servable};
use crate::tensor::Tensor;

/// The most inputs in a request, and the most requested outputs.
pub const MAX_TENSORS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub model: &'a str,
    /// A number or a label. Empty or `-1` is the default.
    pub version: &'a str,
}

impl<'a> Target<'a> {
    pub fn selector(self) -> Selector<'a> {
        match self.version {
            "" | "-1" => Selector::Default,
            version => version.parse().map_or(Selector::Label(version), Selector::Number),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub inputs: Vec<Input>,
    /// Empty asks for every output.
    pub outputs: Vec<RequestedOutput>,
    pub deadline: Option<Instant>,
    /// 1 runs first. `None` is the version's default level, or else last.
    pub priority: Option<u64>,
    /// Requests with equal keys get the same side of a traffic split.
    pub routing_key: Option<Vec<u8>>,
    /// What the request is charged for. With the next, it tells before the run whether the answer could ever fit.
    pub charged_bytes: usize,
    /// Whether every output will be written as JSON.
    pub answered_as_text: bool,
}

impl Request {
    /// Brings the deadline forward to `timeout` from now, unless it is sooner already.
    pub fn limit_time(&mut self, timeout: Duration) {
        self.deadline = self.deadline.into_iter().chain(Instant::now().checked_add(timeout)).min();
    }

    /// The bytes that the input tensors count as. The engine keeps each string as an object of its own,
    /// and may allocate as much for an empty tensor as for a full one.
    pub fn bytes(&self) -> usize {
        const STRING_OVERHEAD: usize = 32;
        let size = |tensor: &Tensor| match tensor.datatype().width() {
            _ if tensor.is_empty() => tensor.extent() * STRING_OVERHEAD,
            Some(_) => tensor.data().len(),
            None => tensor.data().len() + tensor.len() * STRING_OVERHEAD,
        };
        self.inputs.iter().map(|input| size(&input.tensor)).sum()
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub tensor: Tensor,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestedOutput {
    pub name: String,
    pub classes: Option<Classes>,
}

/// A request for an output's top classes in place of its scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Classes {
    pub count: usize,
    /// Rank along the last axis, rather than over each whole row.
    pub last_axis: bool,
}

pub struct Response {
    /// The version that answered.
    pub servable: Arc<Servable>,
    pub outputs: SmallVec<[Output; 2]>,
}

impl Response {
    pub fn field(&self, output: &Output) -> &Field {
        &self.servable.interface.outputs[output.field]
    }
}

#[derive(Debug)]
pub struct Output {
    /// Its index in the version's outputs.
    pub field: usize,
    /// Its index in the request's outputs, if that listed any.
    pub requested: Option<usize>,
    pub classified: bool,
    pub tensor: Tensor,
}
