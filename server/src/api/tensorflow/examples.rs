//! Inputs that arrive a row at a time: `tf.Example`s, and the named instances of `:predict`.

use std::iter::repeat_n;

use baton_proto::tensorflow::Example;
use baton_proto::tensorflow::feature::Kind;
use baton_proto::tensorflow::serving::{self, input};

use super::names;
use crate::api::v2::integers;
use crate::inference::{Error, Input};
use crate::lifecycle::interface::{Field, Fields};
use crate::tensor::{DataType, Number, Shape, StringsBuilder, Tensor, fill_dynamic, with_number};

/// The rows so far of every input.
pub struct Rows {
    columns: Vec<Option<Column>>,
    count: usize,
}

struct Column {
    row_shape: Shape,
    rows: usize,
    data: Vec<u8>,
}

impl Rows {
    pub fn new(inputs: &Fields) -> Self {
        Self { columns: inputs.iter().map(|_| None).collect(), count: 0 }
    }

    /// Gives input `index` its value in the current row.
    pub fn set(&mut self, index: usize, value: &Tensor) -> Result<(), Error> {
        let new = || Column { row_shape: value.shape().into(), rows: 0, data: Vec::new() };
        let column = self.columns[index].get_or_insert_with(new);
        if column.rows != self.count {
            let problem =
                if column.rows > self.count { "it is given twice" } else { "an earlier item lacks it" };
            return Err(Error::invalid(problem));
        }
        if *column.row_shape != *value.shape() {
            let (own, earlier) = (value.shape(), &column.row_shape);
            return Err(Error::invalid(format!(
                "it has shape {own:?} here, and {earlier:?} in an earlier item"
            )));
        }
        column.data.extend_from_slice(value.data());
        column.rows += 1;
        Ok(())
    }

    pub fn end_row(&mut self) {
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// One tensor for each input that any row had. `list` is the part of the request that held the rows.
    pub fn finish(self, inputs: &Fields, list: &str) -> Result<Vec<Input>, Error> {
        let given = inputs.iter().zip(self.columns).filter_map(|(field, column)| Some((field, column?)));
        let stack = |(field, Column { mut row_shape, rows, data }): (&Field, Column)| {
            if rows < self.count {
                return Err(Error::invalid(format!("{list}[{rows}] lacks '{}'", field.name)));
            }
            row_shape.insert(0, rows as i64);
            Ok(Input {
                name: field.name.clone(),
                tensor: Tensor::new(field.datatype, row_shape, data.into())?,
            })
        };
        given.map(stack).collect()
    }
}

/// Features by the input that they feed. Those that name no input are left out, as TensorFlow does.
pub struct Examples {
    rows: Rows,
    context: Rows,
}

impl Examples {
    pub fn new(inputs: &Fields) -> Self {
        Self { rows: Rows::new(inputs), context: Rows::new(inputs) }
    }

    /// Adds an example, or the context. `read` fills it in.
    pub fn add(
        &mut self,
        is_context: bool,
        read: impl FnOnce(&mut Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let rows = if is_context { &mut self.context } else { &mut self.rows };
        read(rows).map_err(|error| match is_context {
            true => error.within("context"),
            false => error.within(format_args!("examples[{}]", rows.count)),
        })?;
        rows.end_row();
        Ok(())
    }

    pub fn from_proto(input: Option<serving::Input>, inputs: &Fields) -> Result<Self, Error> {
        let (examples, context) = match input.and_then(|input| input.kind) {
            Some(input::Kind::ExampleList(list)) => (list.examples, None),
            Some(input::Kind::ExampleListWithContext(list)) => (list.examples, list.context),
            None => return Err(Error::invalid("'input' is missing")),
        };
        let mut read = Self::new(inputs);
        for (is_context, example) in
            examples.into_iter().map(|it| (false, it)).chain(context.map(|it| (true, it)))
        {
            read.add(is_context, |rows| read_example(rows, example, inputs))?;
        }
        Ok(read)
    }

    pub fn count(&self) -> usize {
        self.rows.count
    }

    /// The bytes that the context takes once every example has it.
    pub fn growth(&self) -> usize {
        self.context
            .columns
            .iter()
            .flatten()
            .map(|column| column.data.len())
            .sum::<usize>()
            .saturating_mul(self.count())
    }

    pub fn into_inputs(self, inputs: &Fields) -> Result<Vec<Input>, Error> {
        let count = self.count();
        if count == 0 {
            return Err(Error::invalid("'examples' is empty"));
        }
        for (index, field) in inputs.iter().enumerate() {
            let problem = match (&self.rows.columns[index], &self.context.columns[index]) {
                (Some(_), Some(_)) => "is in both 'context' and 'examples'",
                (None, None) if !field.optional => "is in neither 'context' nor 'examples'",
                _ => continue,
            };
            return Err(Error::invalid(format!("feature '{}' {problem}", names::alias(inputs, index))));
        }
        let mut tensors = self.rows.finish(inputs, "examples")?;
        for Input { name, tensor } in self.context.finish(inputs, "context")? {
            tensors.push(Input { name, tensor: Tensor::stack(repeat_n(&tensor, count)) });
        }
        Ok(tensors)
    }
}

/// A feature is a flat list. This gives it the shape of one row of `field`.
pub fn as_row(values: Tensor, field: &Field) -> Result<Tensor, Error> {
    let row = field.shape.as_deref().map_or(&[-1][..], |shape| shape.get(1..).unwrap_or_default());
    let row = fill_dynamic(row.into(), values.len()).ok_or_else(|| {
        Error::invalid("its input has several dynamic dimensions, which a flat list cannot fill")
    })?;
    Ok(values.reshaped(row)?)
}

fn read_example(rows: &mut Rows, example: Example, inputs: &Fields) -> Result<(), Error> {
    for (name, feature) in example.features.unwrap_or_default().feature {
        let Some(index) = names::find(inputs, &name) else { continue };
        let field = &inputs[index];
        let set = read_feature(feature.kind, field.datatype)
            .and_then(|values| rows.set(index, &as_row(values, field)?));
        set.map_err(|error| error.within(format_args!("feature '{name}'")))?;
    }
    Ok(())
}

/// Features come in only three types, so each feeds every input type of its kind.
fn read_feature(list: Option<Kind>, datatype: DataType) -> Result<Tensor, Error> {
    let misfit = |list: &str| Error::invalid(format!("{list} cannot feed an input of type {datatype}"));
    match list {
        Some(Kind::BytesList(list)) if datatype == DataType::Bytes => {
            Ok(StringsBuilder::from_iter(list.value).finish())
        }
        Some(Kind::FloatList(list)) if datatype.is_float() => with_number!(datatype,
            T => Ok(Tensor::vector(list.value.into_iter().map(|value| T::from_f64(value.into())).collect())),
            _ => Err(misfit("float_list")),
        ),
        Some(Kind::Int64List(list)) if datatype == DataType::Bool => {
            Ok(Tensor::booleans(list.value.iter().map(|&it| it != 0)))
        }
        Some(Kind::Int64List(list)) if datatype != DataType::Bytes && !datatype.is_float() => {
            integers(datatype, list.value, "int64_list")
        }
        Some(Kind::BytesList(_)) => Err(misfit("bytes_list")),
        Some(Kind::FloatList(_)) => Err(misfit("float_list")),
        Some(Kind::Int64List(_)) => Err(misfit("int64_list")),
        None => Err(misfit("a feature with no list")),
    }
}
