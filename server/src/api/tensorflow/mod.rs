//! TensorFlow Serving's API, over REST and gRPC. It only translates: versions, checks and scheduling
//! are those of every other request.
//!
//! Its requests cannot be read without the model's types and names, so each call resolves its version
//! first, and then reads the request for exactly that version.

mod describe;
mod examples;
mod json_request;
mod json_response;
mod names;
pub(super) mod rest;
pub(super) mod rpc;
mod tasks;
mod tensors;

use super::Call;
use super::body::check_size;
use crate::inference::Error;

/// Runs a step that makes `bytes` of tensors. A tiny request can stand for a huge tensor, by repeating
/// a value or a context, so the limits apply to what it stands for, before that is made.
async fn expand<T: Send + 'static>(
    call: &mut Call,
    bytes: usize,
    step: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    check_size(call.api, bytes).map_err(|error| error.within("with its repeated values written out"))?;
    call.charge.grow_to(bytes)?;
    call.api.scheduler().compute(bytes, step).await?
}
