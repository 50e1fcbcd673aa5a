//! An inference response as JSON, with binary data after it.

use bytes::Bytes;

use super::json_request::{ResponseForm, read_tensors};
use crate::api::reply::{ChunkWriter, Chunks};
use crate::inference::{Error, ExpectedAnswer, Output, Response};
use crate::tensor::DataType;
use crate::tensor::json::{Reader, read_tensor, text_size, write_array, write_shape, write_string};

pub struct JsonResponse {
    pub chunks: Chunks,
    /// Set when binary data follows the JSON.
    pub json_length: Option<usize>,
}

impl ResponseForm {
    fn is_binary(&self, output: &Output) -> bool {
        output.requested.and_then(|index| self.binary_outputs[index]).unwrap_or(self.binary)
    }

    /// Roughly the bytes of text that writing `response` produces.
    pub fn text_size(&self, response: &Response) -> usize {
        response
            .outputs
            .iter()
            .filter(|output| !self.is_binary(output))
            .map(|output| text_size(&output.tensor))
            .sum()
    }
}

pub fn write(response: &Response, form: &ResponseForm) -> Result<JsonResponse, Error> {
    let mut writer =
        ChunkWriter::with_capacity(128 + 128 * response.outputs.len() + form.text_size(response) / 4 * 5);
    let out = &mut writer.buffer;
    out.push(b'{');
    if let Some(id) = &form.id {
        out.extend_from_slice(b"\"id\":");
        write_string(out, id);
        out.push(b',');
    }
    out.extend_from_slice(b"\"model_name\":");
    write_string(out, &response.servable.model);
    out.extend_from_slice(b",\"model_version\":\"");
    out.extend_from_slice(response.servable.version_text.as_bytes());
    out.extend_from_slice(b"\",\"outputs\":[");
    for (index, output) in response.outputs.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_output(out, &response.field(output).name, output, form.is_binary(output))?;
    }
    out.extend_from_slice(b"]}");

    let mut binary = response.outputs.iter().filter(|output| form.is_binary(output)).peekable();
    let json_length = binary.peek().map(|_| out.len());
    binary.for_each(|output| writer.append(output.tensor.data()));
    Ok(JsonResponse { chunks: writer.finish(), json_length })
}

fn write_output(
    out: &mut Vec<u8>,
    name: &str,
    Output { tensor, .. }: &Output,
    binary: bool,
) -> Result<(), Error> {
    out.extend_from_slice(b"{\"name\":");
    write_string(out, name);
    out.extend_from_slice(b",\"datatype\":\"");
    out.extend_from_slice(tensor.datatype().name().as_bytes());
    out.extend_from_slice(b"\",\"shape\":");
    write_shape(out, tensor.shape());
    if binary {
        out.extend_from_slice(b",\"parameters\":{\"binary_data_size\":");
        out.extend_from_slice(itoa::Buffer::new().format(tensor.data().len()).as_bytes());
        out.extend_from_slice(b"}}");
    } else {
        out.extend_from_slice(b",\"data\":");
        write_array(out, tensor).map_err(|error| {
            Error::invalid(format!("output '{name}': {error}; ask for it with the parameter binary_data"))
        })?;
        out.push(b'}');
    }
    Ok(())
}

/// Reads a saved response as the answer to expect. A top-level `tolerance` may be added to it.
pub fn read(json: &[u8]) -> Result<ExpectedAnswer, Error> {
    let mut answer = ExpectedAnswer { outputs: Vec::new(), tolerance: None };
    let mut reader = Reader::new(json);
    reader.object(|key, reader| {
        match key {
            "outputs" => answer.outputs = read_tensors(reader, key, &mut Bytes::new())?,
            "tolerance" => {
                answer.tolerance = read_tensor(reader, DataType::Fp64, 1)?.values().first().copied()
            }
            _ => reader.skip()?,
        }
        Ok::<_, Error>(())
    })?;
    reader.finish()?;
    if answer.outputs.is_empty() { Err(Error::invalid("it has no 'outputs'")) } else { Ok(answer) }
}
