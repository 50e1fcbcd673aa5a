//! What the parameters of a request, an input and an output mean. Unknown ones are ignored.

use std::borrow::Cow;
use std::time::Duration;

use crate::inference::{Classes, Error, Request, RequestedOutput};

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter<'a> {
    Bool(bool),
    Integer(i128),
    /// gRPC's `uint64_param`.
    Unsigned(u64),
    Text(Cow<'a, str>),
    Other,
}

impl Parameter<'_> {
    pub fn count(&self, key: &str) -> Result<u64, Error> {
        match *self {
            Self::Integer(value) => u64::try_from(value).ok(),
            Self::Unsigned(value) => Some(value),
            _ => None,
        }
        .ok_or_else(|| Error::invalid(format!("parameter '{key}' must be an integer of 0 or more")))
    }

    pub fn flag(&self, key: &str) -> Result<bool, Error> {
        if let Self::Bool(flag) = self {
            Ok(*flag)
        } else {
            Err(Error::invalid(format!("parameter '{key}' must be true or false")))
        }
    }

    /// Some clients send every parameter, with these values for the ones that they do not use.
    fn is_unset(&self) -> bool {
        matches!(self, Self::Bool(false) | Self::Integer(0) | Self::Unsigned(0))
            || *self == Self::Text("".into())
    }
}

pub fn apply_to_request(request: &mut Request, key: &str, value: Parameter<'_>) -> Result<(), Error> {
    match key {
        "timeout" if !value.is_unset() => request.limit_time(Duration::from_micros(value.count(key)?)),
        "priority" if !value.is_unset() => request.priority = Some(value.count(key)?),
        "routing_key" => {
            request.routing_key = Some(match value {
                Parameter::Text(text) => text.into_owned().into_bytes(),
                Parameter::Integer(number) => number.to_string().into_bytes(),
                Parameter::Unsigned(number) => number.to_string().into_bytes(),
                _ => return Err(Error::invalid("parameter 'routing_key' must be a string or an integer")),
            });
        }
        "classification" => return Err(misplaced_classification()),
        "sequence_id" | "sequence_start" | "sequence_end" if !value.is_unset() => {
            return Err(Error::invalid(format!(
                "parameter '{key}' is not supported: Baton serves stateless models"
            )));
        }
        _ => {}
    }
    Ok(())
}

/// Ignoring it would give raw scores to a caller that asked for classes.
pub fn misplaced_classification() -> Error {
    Error::invalid("'classification' belongs in the 'parameters' of an entry in 'outputs'")
}

/// Applies to inputs and outputs alike.
pub fn refuse_shared_memory(key: &str) -> Result<(), Error> {
    if key.starts_with("shared_memory_") {
        let message = format!(
            "parameter '{key}' is not supported: there is no shared_memory_region; send binary tensor data"
        );
        return Err(Error::invalid(message));
    }
    Ok(())
}

#[derive(Default)]
pub struct OutputParameters {
    count: Option<usize>,
    last_axis: bool,
    /// HTTP's `binary_data`.
    pub binary: Option<bool>,
}

impl OutputParameters {
    pub fn apply(&mut self, key: &str, value: Parameter<'_>) -> Result<(), Error> {
        match (key, value) {
            ("classification", Parameter::Integer(count @ 1..)) => {
                self.count = Some(count.try_into().unwrap_or(usize::MAX))
            }
            ("classification", _) => {
                return Err(Error::invalid(
                    "parameter 'classification' must be an integer of 1 or more (an int64_param over gRPC)",
                ));
            }
            ("classification_axis", Parameter::Integer(-1)) => self.last_axis = true,
            ("classification_axis", _) => {
                return Err(Error::invalid("parameter 'classification_axis' can only be -1"));
            }
            ("binary_data", value) => self.binary = Some(value.flag(key)?),
            _ => refuse_shared_memory(key)?,
        }
        Ok(())
    }

    pub fn finish(&self, name: String) -> Result<RequestedOutput, Error> {
        if self.last_axis && self.count.is_none() {
            return Err(Error::invalid(format!(
                "output '{name}': parameter 'classification_axis' needs 'classification'"
            )));
        }
        Ok(RequestedOutput {
            name,
            classes: self.count.map(|count| Classes { count, last_axis: self.last_axis }),
        })
    }
}
