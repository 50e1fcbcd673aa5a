//! The answers to `:predict`, `:classify` and `:regress`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use baton_proto::tensorflow::serving::inference_result::Result as Outcome;
use smallvec::{SmallVec, smallvec};

use super::json_request::Form;
use super::names;
use crate::inference::{Error, Response};
use crate::tensor::json::{self, write_elements, write_string};
use crate::tensor::{DataType, Tensor};

/// An empty tensor still takes a pair of brackets for each of its rows, and no other limit counts those.
const MAX_EMPTY_ROWS: i64 = 1 << 20;

/// An output, handed out from its front as it is written.
struct Column<'a> {
    name: &'a str,
    shape: &'a [i64],
    rest: Tensor,
}

/// Roughly the bytes that [`write_predictions`] produces.
pub fn text_size(response: &Response) -> usize {
    response.outputs.iter().map(|output| json::text_size(&output.tensor)).sum()
}

pub fn write_predictions(response: &Response, form: Form) -> Result<Vec<u8>, Error> {
    let mut columns = SmallVec::<[Column; 2]>::new();
    for output in &response.outputs {
        let (name, tensor) =
            (names::alias(&response.servable.interface.outputs, output.field), &output.tensor);
        if tensor.is_empty()
            && tensor.shape().iter().take_while(|&&size| size > 0).product::<i64>() > MAX_EMPTY_ROWS
        {
            return Err(Error::invalid(format!("output '{name}' has too many empty rows to write as JSON")));
        }
        columns.push(Column {
            name,
            shape: tensor.shape(),
            rest: tensor.clone().reshaped(smallvec![tensor.len() as i64])?,
        });
    }
    let mut out = Vec::with_capacity(64 + text_size(response) / 4 * 5);
    match form {
        Form::Columns => {
            out.extend_from_slice(b"{\"outputs\":");
            write_columns(&mut out, &mut columns, 0)?;
        }
        Form::Rows => {
            let rows = columns.first().and_then(|column| column.shape.first()).copied();
            if let Some(odd) =
                columns.iter().find(|column| rows.is_none() || column.shape.first() != rows.as_ref())
            {
                let (name, shape) = (odd.name, odd.shape);
                return Err(Error::invalid(format!(
                    "output '{name}' has shape {shape:?}, and 'instances' needs the same number of rows in every \
                     output; send 'inputs' instead"
                )));
            }
            out.extend_from_slice(b"{\"predictions\":");
            write_list(&mut out, 0..rows.unwrap_or(0), |out, _| write_columns(out, &mut columns, 1))?;
        }
    }
    out.push(b'}');
    Ok(out)
}

/// Writes the next part of each column, whose shape leaves out `outer` dimensions. Only several need names.
fn write_columns(out: &mut Vec<u8>, columns: &mut [Column], outer: usize) -> Result<(), Error> {
    if let [only] = columns {
        return only.write(out, &only.shape[outer..]);
    }
    out.push(b'{');
    for (index, column) in columns.iter_mut().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_string(out, column.name);
        out.push(b':');
        column.write(out, &column.shape[outer..])?;
    }
    out.push(b'}');
    Ok(())
}

impl Column<'_> {
    fn write(&mut self, out: &mut Vec<u8>, shape: &[i64]) -> Result<(), Error> {
        let is_binary = self.rest.datatype() == DataType::Bytes && self.name.ends_with("_bytes");
        match *shape {
            [] if is_binary => {
                let encoded: String =
                    self.rest.take_rows(1).strings().map(|bytes| STANDARD.encode(bytes)).collect();
                out.extend([b"{\"b64\":\"", encoded.as_bytes(), b"\"}"].into_iter().flatten());
                Ok(())
            }
            [] => self.write_elements(out, 1),
            [count] if !is_binary => {
                write_list(out, [count], |out, count| self.write_elements(out, count as usize))
            }
            [count, ref inner @ ..] => write_list(out, 0..count, |out, _| self.write(out, inner)),
        }
    }

    fn write_elements(&mut self, out: &mut Vec<u8>, count: usize) -> Result<(), Error> {
        write_elements(out, &self.rest.take_rows(count)).map_err(|_| {
            Error::invalid(format!(
                "output '{}' is not UTF-8; end its name in _bytes to get it as base64",
                self.name
            ))
        })
    }
}

pub fn write_results(outcomes: Vec<Outcome>) -> Result<Vec<u8>, Error> {
    let mut out = b"{\"results\":".to_vec();
    for outcome in outcomes {
        match outcome {
            Outcome::RegressionResult(result) => {
                write_list(&mut out, result.regressions, |out, it| write_float(out, it.value))?
            }
            Outcome::ClassificationResult(result) => {
                write_list(&mut out, result.classifications, |out, example| {
                    write_list(out, example.classes, |out, class| {
                        out.push(b'[');
                        write_string(out, &class.label);
                        out.push(b',');
                        write_float(out, class.score)?;
                        out.push(b']');
                        Ok(())
                    })
                })?
            }
        }
    }
    out.push(b'}');
    Ok(out)
}

fn write_float(out: &mut Vec<u8>, value: f32) -> Result<(), Error> {
    write_elements(out, &Tensor::vector(vec![value])).map_err(|error| Error::invalid(error.to_string()))
}

fn write_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<(), Error>,
) -> Result<(), Error> {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item)?;
    }
    out.push(b']');
    Ok(())
}
