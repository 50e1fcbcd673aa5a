//! Inference requests and responses as protobuf messages.

use std::fmt::Display;

use baton_proto::inference::infer_parameter::ParameterChoice;
use baton_proto::inference::model_infer_request::InferInputTensor;
use baton_proto::inference::model_infer_response::InferOutputTensor;
use baton_proto::inference::{InferParameter, InferTensorContents, ModelInferRequest, ModelInferResponse};
use bytes::Bytes;

use super::parameters::{self, OutputParameters, Parameter};
use super::{check_count, parse_datatype};
use crate::inference::{Error, Input, Output, Request, Response};
use crate::tensor::{DataType, Number, StringsBuilder, Tensor};

/// Takes the tensors and parameters out of `message`.
pub fn take_request(message: &mut ModelInferRequest) -> Result<Request, Error> {
    check_count(message.inputs.len(), "inputs")?;
    check_count(message.outputs.len(), "outputs")?;
    let mut request = Request::default();
    for (key, value) in &message.parameters {
        parameters::apply_to_request(&mut request, key, parameter(value))?;
    }
    for input in &message.inputs {
        input.parameters.keys().try_for_each(|key| parameters::refuse_shared_memory(key))?;
    }
    let (inputs, raw) = (message.inputs.len(), message.raw_input_contents.len());
    if raw != 0 && raw != inputs {
        return Err(Error::invalid(format!("raw_input_contents has {raw} entries for {inputs} inputs")));
    }
    let mut raw = message.raw_input_contents.drain(..);
    request.inputs.reserve_exact(inputs);
    for mut input in message.inputs.drain(..) {
        let tensor = read_tensor(&mut input, raw.next())
            .map_err(|error| error.within(format_args!("input '{}'", input.name)))?;
        request.inputs.push(Input { name: input.name, tensor });
    }
    for output in message.outputs.drain(..) {
        let mut parameters = OutputParameters::default();
        for (key, value) in &output.parameters {
            parameters
                .apply(key, parameter(value))
                .map_err(|error| error.within(format_args!("output '{}'", output.name)))?;
        }
        request.outputs.push(parameters.finish(output.name)?);
    }
    Ok(request)
}

fn parameter(value: &InferParameter) -> Parameter<'_> {
    match &value.parameter_choice {
        Some(ParameterChoice::BoolParam(flag)) => Parameter::Bool(*flag),
        Some(ParameterChoice::Int64Param(integer)) => Parameter::Integer((*integer).into()),
        Some(ParameterChoice::Uint64Param(integer)) => Parameter::Unsigned(*integer),
        Some(ParameterChoice::StringParam(text)) => Parameter::Text(text.into()),
        Some(ParameterChoice::DoubleParam(_)) | None => Parameter::Other,
    }
}

fn read_tensor(input: &mut InferInputTensor, raw: Option<Bytes>) -> Result<Tensor, Error> {
    let (datatype, shape) = (parse_datatype(&input.datatype)?, input.shape[..].into());
    let contents = input.contents.take().unwrap_or_default();
    let mut filled = filled_fields(&contents);
    let flat = match (raw, filled.next(), filled.next()) {
        (Some(raw), None, _) => return Ok(Tensor::new(datatype, shape, raw)?),
        (Some(_), Some(_), _) => return Err(Error::invalid("it has both contents and raw_input_contents")),
        (None, None, _) => {
            let empty = Tensor::new(datatype, shape, Bytes::new());
            return empty.map_err(|error| {
                Error::invalid(format!("it has no data in contents or raw_input_contents: {error}"))
            });
        }
        (None, Some(first), Some(second)) => {
            return Err(Error::invalid(format!("its contents have both {first} and {second}")));
        }
        (None, Some(field), None) => read_typed(datatype, contents, field)?,
    };
    Ok(flat.reshaped(shape)?)
}

fn filled_fields(contents: &InferTensorContents) -> impl Iterator<Item = &'static str> + use<> {
    let fields = [
        ("bool_contents", contents.bool_contents.len()),
        ("int_contents", contents.int_contents.len()),
        ("int64_contents", contents.int64_contents.len()),
        ("uint_contents", contents.uint_contents.len()),
        ("uint64_contents", contents.uint64_contents.len()),
        ("fp32_contents", contents.fp32_contents.len()),
        ("fp64_contents", contents.fp64_contents.len()),
        ("bytes_contents", contents.bytes_contents.len()),
    ];
    fields.into_iter().filter(|field| field.1 > 0).map(|field| field.0)
}

/// `field` is the only one of `contents` that holds values.
fn read_typed(datatype: DataType, contents: InferTensorContents, field: &str) -> Result<Tensor, Error> {
    match (datatype, field) {
        (DataType::Bool, "bool_contents") => Ok(Tensor::booleans(contents.bool_contents)),
        (DataType::Fp32, "fp32_contents") => Ok(Tensor::vector(contents.fp32_contents)),
        (DataType::Fp64, "fp64_contents") => Ok(Tensor::vector(contents.fp64_contents)),
        (DataType::Bytes, "bytes_contents") => {
            Ok(StringsBuilder::from_iter(contents.bytes_contents).finish())
        }
        (_, "int_contents") => integers(datatype, contents.int_contents, field),
        (_, "int64_contents") => integers(datatype, contents.int64_contents, field),
        (_, "uint_contents") => integers(datatype, contents.uint_contents, field),
        (_, "uint64_contents") => integers(datatype, contents.uint64_contents, field),
        _ => Err(wrong_field(datatype, field)),
    }
}

/// `values`, from the list named `field`, as a flat tensor of any integer type that they fit.
pub fn integers<S: Number + Into<i128>>(
    datatype: DataType,
    values: Vec<S>,
    field: &str,
) -> Result<Tensor, Error> {
    fn narrow<T: Number + TryFrom<i128>>(
        values: &[impl Into<i128> + Copy + Display],
    ) -> Result<Tensor, Error> {
        let misfit = |value| Error::invalid(format!("the value {value} does not fit {}", T::DATATYPE));
        let mut narrowed = Vec::with_capacity(values.len());
        for value in values {
            narrowed.push(T::try_from((*value).into()).map_err(|_| misfit(value))?);
        }
        Ok(Tensor::vector(narrowed))
    }
    match datatype {
        _ if datatype == S::DATATYPE => Ok(Tensor::vector(values)),
        DataType::Int8 => narrow::<i8>(&values),
        DataType::Int16 => narrow::<i16>(&values),
        DataType::Int32 => narrow::<i32>(&values),
        DataType::Int64 => narrow::<i64>(&values),
        DataType::Uint8 => narrow::<u8>(&values),
        DataType::Uint16 => narrow::<u16>(&values),
        DataType::Uint32 => narrow::<u32>(&values),
        DataType::Uint64 => narrow::<u64>(&values),
        _ => Err(wrong_field(datatype, field)),
    }
}

fn wrong_field(datatype: DataType, field: &str) -> Error {
    let advice =
        if matches!(datatype, DataType::Fp16 | DataType::Bf16) { "; use raw_input_contents" } else { "" };
    Error::invalid(format!("{field} cannot hold the datatype {datatype}{advice}"))
}

/// The response without its `raw_output_contents`. `typed` says that the request used typed contents.
pub fn response_head(response: &Response, model_name: String, id: String, typed: bool) -> ModelInferResponse {
    let describe = |output: &Output| InferOutputTensor {
        name: response.field(output).name.clone(),
        datatype: output.tensor.datatype().name().into(),
        shape: output.tensor.shape().to_vec(),
        contents: (typed && output.classified).then(|| InferTensorContents {
            bytes_contents: output
                .tensor
                .strings()
                .map(|class| output.tensor.data().slice_ref(class))
                .collect(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let (model_version, outputs) =
        (response.servable.version_text.clone(), response.outputs.iter().map(describe).collect());
    ModelInferResponse { model_name, model_version, id, outputs, ..Default::default() }
}
