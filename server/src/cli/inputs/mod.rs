//! How does what the user typed become a request for a model?

mod npy;

use std::io::Read;
use std::path::Path;

use baton_rollout::TensorSignature;
use bytes::Bytes;

use super::Error;
use crate::api::v2::json_request::{self, JsonRequest};
use crate::inference::Input;
use crate::repository::text;
use crate::tensor::json::{JsonError, Reader, read_tensor, write_array};
use crate::tensor::{DataType, Tensor};

/// One argument, read: a file, `-` or JSON, after an optional `NAME=`.
pub struct Argument {
    name: Option<String>,
    /// What to call it in messages.
    pub title: String,
    content: Content,
}

enum Content {
    Array(Tensor),
    Json(String),
}

#[derive(Debug, thiserror::Error)]
enum InputError {
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error(transparent)]
    Request(#[from] crate::inference::Error),
    #[error("say which input it is, as in NAME=VALUE; the model takes {0}")]
    Unnamed(String),
    #[error("the model has no input '{0}'; it takes {1}")]
    Unknown(String, String),
    #[error("it holds {found} values that do not fit input '{name}', which is {wanted}")]
    Misfit { name: String, found: DataType, wanted: DataType },
    #[error("it is a whole request, so it must be the only input")]
    NotAlone,
}

impl Argument {
    pub fn read(typed: &str) -> Result<Self, Error> {
        let is_json = |text: &str| text.trim_start().starts_with(['[', '{', '"']);
        let (name, value) = match typed.split_once('=') {
            Some((name, value)) if !is_json(typed) && !Path::new(typed).exists() => (Some(name), value),
            _ => (None, typed),
        };
        let is_scalar = value.parse::<f64>().is_ok() || value.parse::<bool>().is_ok();
        let (title, content) = if is_json(value) || is_scalar {
            (
                name.map_or("the JSON argument".into(), |name| format!("input '{name}'")),
                Content::Json(value.into()),
            )
        } else {
            let title = if value == "-" { "standard input" } else { value };
            let content =
                Content::read(value).map_err(|problem| Error::Usage(format!("{title}: {problem}")))?;
            (title.into(), content)
        };
        Ok(Self { name: name.map(String::from), title, content })
    }

    /// Adds its tensors to `request`, or replaces that if it is a whole one.
    fn add_to(
        &self,
        request: &mut JsonRequest,
        model: &[TensorSignature],
        alone: bool,
    ) -> Result<(), InputError> {
        let inputs = &mut request.request.inputs;
        match (&self.content, self.name.as_deref()) {
            (Content::Array(tensor), name) => inputs.push(convert(tensor, find(model, name)?)?),
            (Content::Json(text), None) if is_whole_request(text) => {
                if !alone {
                    return Err(InputError::NotAlone);
                }
                *request = json_request::read(text.as_bytes(), Bytes::new())?;
            }
            (Content::Json(text), name) => {
                let mut reader = Reader::new(text.as_bytes());
                let is_map = name.is_none() && reader.peek() == Some(b'{');
                let mut add = |name: Option<&str>, reader: &mut Reader<'_>| {
                    let input = find(model, name)?;
                    inputs.push(with_batch(read_tensor(reader, datatype(input), 0)?, input));
                    Ok::<_, InputError>(())
                };
                if is_map {
                    reader.object(|name, reader| add(Some(name), reader))?
                } else {
                    add(name, &mut reader)?
                }
                reader.finish()?;
            }
        }
        Ok(())
    }
}

impl Content {
    fn read(path: &str) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = match path {
            "-" => std::io::stdin().read_to_end(&mut bytes),
            _ => std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
        };
        read.map_err(|error| format!("{error}; give a .npy or JSON file, or JSON such as x='[[1, 2]]'"))?;
        if bytes.starts_with(npy::MAGIC) {
            return npy::read(&bytes).map(Self::Array).map_err(|error| error.to_string());
        }
        if bytes.trim_ascii().is_empty() {
            return Err("it is empty".into());
        }
        let neither = |_| "it is neither JSON nor .npy; save the model's input with numpy.save".into();
        text::decode(&bytes).map(|text| Self::Json(text.into())).map_err(neither)
    }
}

/// One request from all of `arguments`, for a model that has these inputs.
pub fn request(arguments: &[Argument], model: &[TensorSignature]) -> Result<JsonRequest, Error> {
    let mut request = JsonRequest::default();
    for argument in arguments {
        argument
            .add_to(&mut request, model, arguments.len() == 1)
            .map_err(|problem| Error::Usage(format!("{}: {problem}", argument.title)))?;
    }
    Ok(request)
}

/// Whether `inputs` lists objects. A model's input may have that name too.
fn is_whole_request(text: &str) -> bool {
    let mut found = false;
    let scanned = Reader::new(text.as_bytes()).object(|key, reader| {
        let mut ahead = reader.clone();
        found |= key == "inputs" && ahead.eat("[") && ahead.eat("{");
        reader.defer().map(drop)
    });
    // Whichever reader takes the text says what is wrong with it.
    scanned.ok();
    found
}

fn find<'a>(model: &'a [TensorSignature], name: Option<&str>) -> Result<&'a TensorSignature, InputError> {
    let required: Vec<_> = model.iter().filter(|input| !input.optional).collect();
    let known = || required.iter().map(|input| format!("'{}'", input.name)).collect::<Vec<_>>().join(", ");
    match (name, &required[..]) {
        (None, [only]) => Ok(only),
        (None, _) => Err(InputError::Unnamed(known())),
        (Some(name), _) => model
            .iter()
            .find(|input| input.name == name)
            .ok_or_else(|| InputError::Unknown(name.into(), known())),
    }
}

/// A type that only another server has is sent as BYTES, for that server to judge.
fn datatype(input: &TensorSignature) -> DataType {
    DataType::from_name(&input.datatype).unwrap_or(DataType::Bytes)
}

/// Goes through JSON, so that an array is held to the same rule: floats round, and nothing else may change.
fn convert(tensor: &Tensor, input: &TensorSignature) -> Result<Input, InputError> {
    let (found, wanted) = (tensor.datatype(), datatype(input));
    let through_json = || {
        let mut text = Vec::new();
        write_array(&mut text, tensor).ok()?;
        read_tensor(&mut Reader::new(&text), wanted, tensor.len()).ok()?.reshaped(tensor.shape().into()).ok()
    };
    let converted = if found == wanted { Some(tensor.clone()) } else { through_json() };
    let misfit = || InputError::Misfit { name: input.name.clone(), found, wanted };
    Ok(with_batch(converted.ok_or_else(misfit)?, input))
}

/// One row with no first dimension becomes a batch of one.
fn with_batch(mut tensor: Tensor, input: &TensorSignature) -> Input {
    if let Some([-1 | 1, row @ ..]) = input.shape.as_deref()
        && row.len() == tensor.shape().len()
        && row.iter().zip(tensor.shape()).all(|(&wanted, &size)| wanted < 0 || wanted == size)
    {
        let shape = [1].iter().chain(tensor.shape()).copied().collect();
        tensor = tensor.clone().reshaped(shape).unwrap_or(tensor);
    }
    Input { name: input.name.clone(), tensor }
}
