//! The bodies of `:predict`, `:classify` and `:regress`. They give no types, so the model's are used.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};

use super::examples::{Examples, Rows, as_row};
use super::names;
use crate::inference::{Error, Input};
use crate::lifecycle::interface::{Field, Fields, Interface};
use crate::tensor::json::{JsonError, Reader, read_tensor_with};
use crate::tensor::{StringsBuilder, Tensor};

/// A response takes the form of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `instances`, answered by `predictions`.
    Rows,
    /// `inputs`, answered by `outputs`.
    Columns,
}

/// Also returns the signature's name.
pub fn read_predict(json: &[u8], interface: &Interface) -> Result<(String, (Form, Vec<Input>)), Error> {
    let mut read = None;
    let signature = read_body(json, |key, reader| {
        let (form, inputs) = match key {
            "instances" => (Form::Rows, read_instances(reader, interface)?),
            "inputs" => (Form::Columns, read_columns(reader, interface)?),
            _ => return Ok(reader.skip()?),
        };
        match read.replace((form, inputs)) {
            None => Ok(()),
            Some(_) => Err(Error::invalid("the request can have only one of 'instances' and 'inputs'")),
        }
    })?;
    Ok((signature, read.ok_or_else(|| Error::invalid("the request needs 'instances' or 'inputs'"))?))
}

/// Also returns the signature's name.
pub fn read_examples(json: &[u8], interface: &Interface) -> Result<(String, Examples), Error> {
    let (inputs, mut has_context) = (&interface.inputs, false);
    let mut examples = Examples::new(inputs);
    let signature = read_body(json, |key, reader| match key {
        "examples" => reader.array(|reader| examples.add(false, |rows| read_example(reader, rows, inputs))),
        "context" if std::mem::replace(&mut has_context, true) => {
            Err(Error::invalid("'context' is given twice"))
        }
        "context" => examples.add(true, |rows| read_example(reader, rows, inputs)),
        _ => Ok(reader.skip()?),
    })?;
    Ok((signature, examples))
}

/// Passes every member but `signature_name` to `member`, and returns that one.
fn read_body(
    json: &[u8],
    mut member: impl FnMut(&str, &mut Reader) -> Result<(), Error>,
) -> Result<String, Error> {
    let (mut reader, mut signature) = (Reader::new(json), String::new());
    reader.object(|key, reader| match key {
        "signature_name" => reader
            .string()
            .map(|name| signature = name.into())
            .map_err(|error| Error::from(error).within(key)),
        _ => member(key, reader),
    })?;
    reader.finish()?;
    Ok(signature)
}

fn read_instances(reader: &mut Reader, interface: &Interface) -> Result<Vec<Input>, Error> {
    let (mut first, inputs) = (reader.clone(), &interface.inputs);
    if !first.eat("[") || first.eat("]") {
        return Err(Error::invalid("'instances' must be a list of one or more items"));
    }
    if !names_inputs(first, inputs) {
        return read_only_input(reader, interface, "instances");
    }
    let mut rows = Rows::new(inputs);
    reader.array(|reader| {
        let instance = reader.object(|name, reader| {
            let index = names::require(inputs, name, "instances")?;
            let set = read_value(reader, &inputs[index]).and_then(|value| rows.set(index, &value));
            set.map_err(|error| error.within(format_args!("input '{name}'")))
        });
        instance.map_err(|error| error.within(format_args!("instances[{}]", rows.count())))?;
        rows.end_row();
        Ok::<_, Error>(())
    })?;
    rows.finish(inputs, "instances")
}

fn read_columns(reader: &mut Reader, interface: &Interface) -> Result<Vec<Input>, Error> {
    let fields = &interface.inputs;
    if !names_inputs(reader.clone(), fields) {
        return read_only_input(reader, interface, "inputs");
    }
    let mut inputs = Vec::new();
    reader.object(|name, reader| {
        let field = &fields[names::require(fields, name, "inputs")?];
        if inputs.len() == fields.len() {
            return Err(Error::invalid("'inputs' names an input twice"));
        }
        let tensor =
            read_value(reader, field).map_err(|error| error.within(format_args!("input '{name}'")))?;
        inputs.push(Input { name: field.name.clone(), tensor });
        Ok(())
    })?;
    Ok(inputs)
}

fn read_only_input(reader: &mut Reader, interface: &Interface, list: &str) -> Result<Vec<Input>, Error> {
    let mut required = interface.required_inputs();
    let (Some(field), None) = (required.next(), required.next()) else {
        let known = interface.inputs.names();
        return Err(Error::invalid(format!(
            "'{list}' must give the inputs by name, because the model has {known:?}"
        )));
    };
    Ok(vec![Input {
        name: field.name.clone(),
        tensor: read_value(reader, field).map_err(|error| error.within(list))?,
    }])
}

fn read_example(reader: &mut Reader, rows: &mut Rows, inputs: &Fields) -> Result<(), Error> {
    reader.object(|name, reader| {
        let Some(index) = names::find(inputs, name) else { return Ok(reader.skip()?) };
        let set = read_value(reader, &inputs[index])
            .and_then(|values| rows.set(index, &as_row(values, &inputs[index])?));
        set.map_err(|error| error.within(format_args!("feature '{name}'")))
    })
}

/// Whether the next value is an object of named inputs, rather than a tensor or `{"b64": ...}`.
fn names_inputs(mut ahead: Reader, inputs: &Fields) -> bool {
    ahead.eat("{") && (!ahead.eat("\"b64\"") || inputs.position("b64").is_some())
}

fn read_value(reader: &mut Reader, field: &Field) -> Result<Tensor, Error> {
    let at_least =
        field.shape.iter().flatten().fold(1usize, |count, &size| count.saturating_mul(size.max(1) as usize));
    Ok(read_tensor_with(reader, field.datatype, at_least, read_string)?)
}

fn read_string(reader: &mut Reader, strings: &mut StringsBuilder) -> Result<(), JsonError> {
    if !reader.eat("{") {
        return reader.string().map(|text| strings.push(text.as_bytes()));
    }
    if !(reader.eat("\"b64\"") && reader.eat(":")) {
        return Err(reader.expected("\"b64\""));
    }
    let mut text = reader.string()?.into_owned().into_bytes();
    // MIME encoders wrap lines, and TensorFlow's own writes the URL-safe alphabet.
    text.retain(|byte| !byte.is_ascii_whitespace());
    let bytes = STANDARD_PAD_INDIFFERENT
        .decode(&text)
        .or_else(|error| URL_SAFE_PAD_INDIFFERENT.decode(&text).or(Err(error)));
    strings.push(&bytes.map_err(|error| reader.error(format_args!("'b64' is not base64: {error}")))?);
    if reader.eat("}") { Ok(()) } else { Err(reader.expected("`}`")) }
}
