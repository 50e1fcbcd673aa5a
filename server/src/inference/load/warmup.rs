//! The requests that a version answers before it takes traffic.

use std::time::Duration;

use baton_proto::inference::ModelWarmup;
use baton_proto::inference::model_warmup::Input as WarmupInput;
use baton_proto::inference::model_warmup::input::InputDataType;
use baton_rollout::{Failure, Reason};
use bytes::Bytes;

use super::made_up::{Accepted, Recipe};
use crate::inference::{Error, ErrorKind, Input, Output, Request, infer_blocking};
use crate::lifecycle::Servable;
use crate::scheduler::Work;
use crate::tensor::{DataType, Number, Shape, Tensor, Tolerance, element_count, with_number};

/// How far a golden request's floats may be off; see [`Tolerance`].
const DEFAULT_TOLERANCE: f64 = 1e-3;
const MAX_ZEROS_BYTES: usize = 1 << 30;

/// Readers for the files in `warmup/`, supplied by the protocol that they are written in.
#[derive(Clone, Copy)]
pub struct SampleFormat {
    pub request: fn(&str) -> Result<Request, Error>,
    pub answer: fn(&str) -> Result<ExpectedAnswer, Error>,
}

pub struct ExpectedAnswer {
    pub outputs: Vec<Input>,
    pub tolerance: Option<f64>,
}

/// Times a few runs, so that the first requests of a short model already stay on their connection's thread.
pub fn measure(servable: &Servable, accepted: Accepted) {
    let work = Work { inputs: accepted.inputs, outputs: accepted.outputs.into(), ..Work::default() };
    for _ in 0..3 {
        if !servable.runner.run_blocking(&work).is_ok_and(|done| done.computed < Duration::from_millis(2)) {
            return;
        }
    }
}

/// Runs `config.pbtxt`'s warm-up requests and the version's samples, and checks the expected answers.
pub fn replay(servable: &Servable, format: SampleFormat) -> Result<(), Failure> {
    for warmup in servable.bundle.config.iter().flat_map(|config| &config.model_warmup) {
        let failed = |error: Error| {
            Failure::new(reason_for(&error), format!("model_warmup '{}' failed: {error}", warmup.name))
        };
        let request = configured_request(servable, warmup).map_err(failed)?;
        for _ in 0..warmup.count.max(1) {
            infer_blocking(servable, request.clone()).map_err(failed)?;
        }
    }
    for sample in &servable.bundle.samples {
        let failed = |reason, problem: &dyn std::fmt::Display| {
            Failure::new(reason, format!("sample '{}' {problem}", sample.name))
        };
        let outputs = (format.request)(&sample.request)
            .and_then(|request| infer_blocking(servable, request))
            .map_err(|error| failed(reason_for(&error), &format_args!("failed: {error}")))?;
        if let Some(expected) = &sample.expected {
            let expected = (format.answer)(expected).map_err(|error| {
                failed(
                    Reason::InvalidConfig,
                    &format_args!("has an expected answer that cannot be read: {error}"),
                )
            })?;
            check_answer(servable, &outputs, &expected).map_err(|problem| {
                failed(Reason::GoldenRequestFailed, &format_args!("got a wrong answer: {problem}"))
            })?;
        }
    }
    Ok(())
}

/// A lack of memory may pass, so the load is tried again.
fn reason_for(error: &Error) -> Reason {
    match error.kind {
        ErrorKind::Overloaded | ErrorKind::TooLarge => Reason::InsufficientMemory,
        _ => Reason::WarmupFailed,
    }
}

fn configured_request(servable: &Servable, warmup: &ModelWarmup) -> Result<Request, Error> {
    let interface = &servable.interface;
    let input = |(name, input): (&String, &WarmupInput)| {
        let field = interface
            .inputs
            .position(name)
            .ok_or_else(|| Error::invalid(format!("unknown input '{name}'")))?;
        let shape = interface.batched.then_some(1).into_iter().chain(input.dims.iter().copied()).collect();
        let row = configured_row(servable, input, interface.inputs[field].datatype, shape)
            .map_err(|error| error.within(format_args!("input '{name}'")))?;
        let rows = std::iter::repeat_n(&row, warmup.batch_size.clamp(1, 1 << 16) as usize);
        Ok(Input {
            name: name.clone(),
            tensor: if interface.batched { Tensor::stack(rows) } else { row.clone() },
        })
    };
    Ok(Request {
        inputs: warmup.inputs.iter().map(input).collect::<Result<_, Error>>()?,
        ..Request::default()
    })
}

fn configured_row(
    servable: &Servable,
    input: &WarmupInput,
    datatype: DataType,
    shape: Shape,
) -> Result<Tensor, Error> {
    let too_large = || Error::invalid("its dims are too large");
    // An empty BYTES element is a length of zero.
    let size = element_count(&shape)? * datatype.width().unwrap_or(size_of::<u32>());
    let data = match &input.input_data_type {
        Some(InputDataType::RandomData(_)) => {
            return Recipe::PLAIN.tensor(datatype, shape, 0, 1.0).ok_or_else(too_large);
        }
        Some(InputDataType::InputDataFile(file)) => {
            let data =
                servable.bundle.warmup_data(file).map_err(|error| Error::invalid(error.to_string()))?;
            let used = if datatype == DataType::Bytes { data.len() } else { size.min(data.len()) };
            Bytes::from(data).slice(..used)
        }
        _ if size > MAX_ZEROS_BYTES => return Err(too_large()),
        _ => vec![0; size].into(),
    };
    Ok(Tensor::new(datatype, shape, data)?)
}

fn check_answer(servable: &Servable, outputs: &[Output], expected: &ExpectedAnswer) -> Result<(), String> {
    let tolerance = expected.tolerance.unwrap_or(DEFAULT_TOLERANCE);
    for Input { name, tensor: wanted } in &expected.outputs {
        let output = outputs.iter().find(|output| servable.interface.outputs[output.field].name == *name);
        let Output { tensor: found, classified, .. } =
            output.ok_or_else(|| format!("it has no output '{name}'"))?;
        let form = |tensor: &Tensor| format!("{} {:?}", tensor.datatype(), tensor.shape());
        if form(found) != form(wanted) {
            return Err(format!("output '{name}' is {}, not {}", form(found), form(wanted)));
        }
        if let Some((index, found, wanted)) = first_difference(found, wanted, *classified, tolerance) {
            return Err(format!("element {index} of output '{name}' is {found}, not {wanted}"));
        }
    }
    Ok(())
}

/// Classes must be the same and in the same order; their scores may differ.
fn first_difference(
    found: &Tensor,
    wanted: &Tensor,
    classified: bool,
    tolerance: f64,
) -> Option<(usize, String, String)> {
    fn first<T: std::fmt::Display>(
        pairs: impl Iterator<Item = (T, T)>,
        same: impl Fn(&T, &T) -> bool,
    ) -> Option<(usize, String, String)> {
        pairs
            .enumerate()
            .find(|(_, (a, b))| !same(a, b))
            .map(|(index, (a, b))| (index, a.to_string(), b.to_string()))
    }
    with_number!(found.datatype(),
        T => {
            let tolerance = Tolerance::new(tolerance, wanted.values::<T>());
            first(found.values::<T>().iter().zip(wanted.values::<T>()), |&&a, &&b| {
                a == b || (found.datatype().is_float() && tolerance.allows(Number::to_f64(a), Number::to_f64(b)))
            })
        },
        Bool => first(found.data().iter().zip(wanted.data()).map(|(&a, &b)| (a != 0, b != 0)), bool::eq),
        Bytes => {
            let pairs = found.strings().map(String::from_utf8_lossy).zip(wanted.strings().map(String::from_utf8_lossy));
            first(pairs, |a, b| a == b || (classified && a.split(':').skip(1).eq(b.split(':').skip(1))))
        },
    )
}
