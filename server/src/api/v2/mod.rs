//! The Open Inference Protocol with Triton's extensions, over HTTP and gRPC.

mod control;
mod describe;
pub mod json_request;
pub mod json_response;
mod parameters;
mod protobuf;
pub(super) mod rest;
pub(super) mod rpc;

pub(super) use control::shared_memory_refusal;
pub(super) use protobuf::integers;

use crate::inference::{Error, MAX_TENSORS, SampleFormat};
use crate::tensor::DataType;

/// The files in a version's `warmup/` folder are this protocol's JSON requests and responses.
pub const SAMPLE_FORMAT: SampleFormat = SampleFormat {
    request: |text| Ok(json_request::read(text.as_bytes(), bytes::Bytes::new())?.request),
    answer: |text| json_response::read(text.as_bytes()),
};

fn parse_datatype(name: &str) -> Result<DataType, Error> {
    DataType::from_name(name).ok_or_else(|| {
        Error::invalid(format!(
            "unknown datatype '{name}'; use one of {}",
            DataType::ALL.map(DataType::name).join(", ")
        ))
    })
}

pub(super) fn check_count(count: usize, list: &str) -> Result<(), Error> {
    if count > MAX_TENSORS {
        return Err(Error::invalid(format!("too many tensors in '{list}'; the limit is {MAX_TENSORS}")));
    }
    Ok(())
}
