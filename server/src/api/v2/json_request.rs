//! Reading an inference request from JSON and the binary data that follows it.

use std::borrow::Cow;

use bytes::Bytes;
use smallvec::SmallVec;

use super::parameters::{self, OutputParameters, Parameter};
use super::{check_count, parse_datatype};
use crate::inference::{Error, Input, Request};
use crate::tensor::json::{Reader, read_tensor};
use crate::tensor::{DataType, MAX_RANK, Shape, Tensor, element_count};

/// A request, with what only its response needs.
#[derive(Debug, Default)]
pub struct JsonRequest {
    pub request: Request,
    pub form: ResponseForm,
}

#[derive(Debug, Default)]
pub struct ResponseForm {
    pub id: Option<String>,
    /// Whether outputs are binary unless they say otherwise.
    pub binary: bool,
    /// What each requested output says.
    pub binary_outputs: SmallVec<[Option<bool>; 8]>,
}

/// `binary` is what follows the JSON in the body; the inputs must use it all.
pub fn read(json: &[u8], mut binary: Bytes) -> Result<JsonRequest, Error> {
    let mut reader = Reader::new(json);
    if reader.peek().is_none() {
        return Err(Error::invalid("the request's body is empty; send JSON with 'inputs'"));
    }
    let (mut request, mut form, mut inputs) = (Request::default(), ResponseForm::default(), None);
    reader.object(|key, reader| match key {
        "inputs" => once(&mut inputs, key, read_tensors(reader, key, &mut binary)?),
        _ if reader.eat("null") => Ok(()),
        "id" => once(&mut form.id, key, field(key, reader.string())?.into_owned()),
        "outputs" => reader
            .array(|reader| {
                check_count(request.outputs.len() + 1, key)?;
                read_output(reader, &mut request, &mut form)
            })
            .map_err(|error: Error| error.within("'outputs'")),
        "parameters" => read_parameters(reader, |key, value| match key {
            "binary_data_output" => value.flag(key).map(|binary| form.binary = binary),
            _ => parameters::apply_to_request(&mut request, key, value),
        }),
        _ => Ok(reader.skip()?),
    })?;
    reader.finish().map_err(|error| {
        Error::invalid(format!("{error}; binary data needs Inference-Header-Content-Length"))
    })?;
    request.inputs = inputs.ok_or_else(|| Error::invalid("the request has no 'inputs'"))?;
    if !binary.is_empty() {
        let message = format!(
            "{} bytes follow the binary data that the inputs' binary_data_size declare",
            binary.len()
        );
        return Err(Error::invalid(message));
    }
    Ok(JsonRequest { request, form })
}

/// Reads the named tensors of the list `key`: a request's inputs, or a response's outputs.
pub(super) fn read_tensors(
    reader: &mut Reader<'_>,
    key: &str,
    binary: &mut Bytes,
) -> Result<Vec<Input>, Error> {
    let mut tensors = Vec::new();
    let mut failed_item = false;
    let read = reader.array(|reader| {
        let mut entry = Entry::default();
        let read = check_count(tensors.len() + 1, key).and_then(|()| entry.read(reader, binary));
        failed_item = read.is_err();
        tensors.push(read.map_err(|error| match &entry.name {
            Some(name) => error.within(format_args!("{} '{name}'", key.trim_end_matches('s'))),
            None => error.within(format_args!("'{key}'[{}]", tensors.len())),
        })?);
        Ok::<_, Error>(())
    });
    read.map(|()| tensors)
        .map_err(|error| if failed_item { error } else { error.within(format_args!("'{key}'")) })
}

/// The members of one tensor, which may come in any order.
#[derive(Default)]
struct Entry<'a> {
    name: Option<Cow<'a, str>>,
    datatype: Option<DataType>,
    shape: Option<Shape>,
    data: Option<Data<'a>>,
    binary_size: Option<u64>,
}

enum Data<'a> {
    Read(Tensor),
    /// It came before its datatype.
    Deferred(Reader<'a>),
}

impl<'a> Entry<'a> {
    fn read(&mut self, reader: &mut Reader<'a>, binary: &mut Bytes) -> Result<Input, Error> {
        reader.object(|key, reader| self.read_member(key, reader))?;
        let missing = |key| Error::invalid(format!("'{key}' is missing"));
        let name = self.name.as_deref().ok_or_else(|| missing("name"))?.to_owned();
        let datatype = self.datatype.ok_or_else(|| missing("datatype"))?;
        let shape = self.shape.take().ok_or_else(|| missing("shape"))?;
        let count = element_count(&shape)?;
        let tensor = match (self.data.take(), self.binary_size) {
            (Some(Data::Read(nested)), None) => fit(nested, shape)?,
            (Some(Data::Deferred(mut reader)), None) => {
                fit(field("data", read_tensor(&mut reader, datatype, count))?, shape)?
            }
            (None, Some(size)) if size > binary.len() as u64 => {
                let left = binary.len();
                return Err(Error::invalid(format!(
                    "binary_data_size is {size}, but {left} bytes remain after Inference-Header-Content-Length"
                )));
            }
            (None, Some(size)) => Tensor::new(datatype, shape, binary.split_to(size as usize))?,
            (Some(_), Some(_)) => return Err(Error::invalid("it has both 'data' and 'binary_data_size'")),
            (None, None) => {
                return Err(Error::invalid("it needs 'data', or the parameter 'binary_data_size'"));
            }
        };
        Ok(Input { name, tensor })
    }

    fn read_member(&mut self, key: &str, reader: &mut Reader<'a>) -> Result<(), Error> {
        match key {
            "name" => once(&mut self.name, key, field(key, reader.string())?),
            "datatype" => once(&mut self.datatype, key, parse_datatype(&field(key, reader.string())?)?),
            "shape" => once(&mut self.shape, key, field(key, read_shape(reader))?),
            _ if reader.eat("null") => Ok(()),
            "data" => {
                let expected = self.shape.as_deref().and_then(|shape| element_count(shape).ok()).unwrap_or(0);
                let data = match self.datatype {
                    Some(datatype) => read_tensor(reader, datatype, expected).map(Data::Read),
                    None => reader.defer().map(Data::Deferred),
                };
                once(&mut self.data, key, field(key, data)?)
            }
            "parameters" => read_parameters(reader, |key, value| match key {
                "binary_data_size" => once(&mut self.binary_size, key, value.count(key)?),
                _ => parameters::refuse_shared_memory(key),
            }),
            _ => Ok(reader.skip()?),
        }
    }
}

/// Data may be flat, or nested as the shape is, or nested by its leading dimensions only.
fn fit(nested: Tensor, shape: Shape) -> Result<Tensor, Error> {
    let outer = nested.shape().split_last().map_or(&[][..], |(_, outer)| outer);
    // Dimensions of 1 cannot change the order of the elements.
    let significant = |shape: &[i64]| shape.iter().copied().filter(|&size| size != 1).collect::<Shape>();
    if !outer.is_empty() && !nested.is_empty() && !significant(&shape).starts_with(&significant(outer)) {
        return Err(Error::invalid(format!(
            "'data' is nested as {:?}, but 'shape' is {shape:?}",
            nested.shape()
        )));
    }
    Ok(nested.reshaped(shape)?)
}

fn read_shape(reader: &mut Reader<'_>) -> Result<Shape, Error> {
    let mut shape = Shape::new();
    reader.array(|reader| {
        if shape.len() == MAX_RANK {
            return Err(Error::invalid(format!("the rank is past the limit of {MAX_RANK} dimensions")));
        }
        shape.push(reader.integer("an integer")?);
        Ok(())
    })?;
    Ok(shape)
}

fn read_output(reader: &mut Reader<'_>, request: &mut Request, form: &mut ResponseForm) -> Result<(), Error> {
    let (mut name, mut parameters) = (None, OutputParameters::default());
    reader.object(|key, reader| match key {
        "name" => once(&mut name, key, field(key, reader.string())?),
        _ if reader.eat("null") => Ok(()),
        "parameters" => read_parameters(reader, |key, value| parameters.apply(key, value)),
        "classification" => Err(parameters::misplaced_classification()),
        _ => Ok(reader.skip()?),
    })?;
    request
        .outputs
        .push(parameters.finish(name.ok_or_else(|| Error::invalid("'name' is missing"))?.into_owned())?);
    form.binary_outputs.push(parameters.binary);
    Ok(())
}

fn read_parameters<'a>(
    reader: &mut Reader<'a>,
    mut apply: impl FnMut(&str, Parameter<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    if reader.peek() != Some(b'{') {
        return field("parameters", Err(reader.expected("an object")));
    }
    reader.object(|key, reader| {
        let value = match reader.peek() {
            Some(b'"') => Parameter::Text(reader.string()?),
            Some(b't' | b'f') => Parameter::Bool(reader.boolean()?),
            _ => match reader.integer("an integer") {
                Ok(integer) => Parameter::Integer(integer),
                Err(_) => reader.skip().map(|()| Parameter::Other)?,
            },
        };
        apply(key, value)
    })
}

fn field<T>(key: &str, result: Result<T, impl Into<Error>>) -> Result<T, Error> {
    result.map_err(|error| error.into().within(format_args!("'{key}'")))
}

fn once<T>(slot: &mut Option<T>, key: &str, value: T) -> Result<(), Error> {
    if slot.replace(value).is_some() {
        Err(Error::invalid(format!("'{key}' is given twice")))
    } else {
        Ok(())
    }
}
