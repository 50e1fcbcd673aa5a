//! A version's inputs and outputs as callers see them.

use std::sync::Arc;

use baton_rollout::{Signature, TensorSignature};

use crate::tensor::{DataType, Shape, Tensor, TensorError};

pub struct Interface {
    pub inputs: Fields,
    pub outputs: Fields,
    /// Whether the first dimension of every tensor counts independent rows.
    pub batched: bool,
    /// The most rows in one request, where `config.pbtxt` sets it.
    pub max_batch_size: Option<usize>,
}

/// An input or an output.
pub struct Field {
    pub name: String,
    pub datatype: DataType,
    /// -1 is a dynamic dimension. `None` is an unknown rank.
    pub shape: Option<Shape>,
    /// The graph's name for each dynamic dimension, or an empty string.
    pub symbols: Vec<String>,
    /// `shape`, with the sizes that the graph's operators settle.
    pub implied: Option<Shape>,
    /// An input that has a default.
    pub optional: bool,
    /// Its index among the engine's inputs or outputs.
    pub slot: usize,
    pub reshape: Option<Reshape>,
    /// An output's class names; an empty one is a class with no label.
    pub labels: Option<Arc<[String]>>,
    /// In bytes.
    pub longest_label: usize,
}

/// Fields in order, with look-up by name.
pub struct Fields {
    fields: Vec<Field>,
    by_name: foldhash::HashMap<String, usize>,
}

impl Fields {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Names must stay as they are.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.fields.iter_mut()
    }

    pub fn names(&self) -> Vec<&str> {
        self.fields.iter().map(|field| &*field.name).collect()
    }
}

impl From<Vec<Field>> for Fields {
    fn from(fields: Vec<Field>) -> Self {
        Self { by_name: fields.iter().map(|field| field.name.clone()).zip(0..).collect(), fields }
    }
}

impl std::ops::Deref for Fields {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        &self.fields
    }
}

/// A change of shape between callers and the graph, in the direction that data flows. The dynamic dimensions
/// of `from` fill those of `to` in order.
pub struct Reshape {
    pub from: Shape,
    pub to: Shape,
}

impl Field {
    pub fn accepts(&self, shape: &[i64]) -> bool {
        self.shape.as_ref().is_none_or(|own| {
            own.len() == shape.len() && own.iter().zip(shape).all(|(&own, &size)| own < 0 || own == size)
        })
    }

    /// Applies the field's reshape, if it has one.
    pub fn convert(&self, tensor: Tensor) -> Result<Tensor, TensorError> {
        let Some(Reshape { from, to }) = &self.reshape else { return Ok(tensor) };
        let mut dynamic =
            tensor.shape().iter().zip(from).filter(|(_, from)| **from < 0).map(|(&size, _)| size);
        let shape =
            to.iter().map(|&size| if size < 0 { dynamic.next().unwrap_or(1) } else { size }).collect();
        tensor.reshaped(shape)
    }
}

impl Interface {
    pub fn required_inputs(&self) -> impl Iterator<Item = &Field> + Clone {
        self.inputs.iter().filter(|input| !input.optional)
    }

    pub fn signature(&self) -> Signature {
        let describe = |field: &Field| TensorSignature {
            name: field.name.clone(),
            datatype: field.datatype.name().into(),
            shape: field.shape.as_ref().map(|shape| shape.to_vec()),
            optional: field.optional,
        };
        Signature {
            inputs: self.inputs.iter().map(describe).collect(),
            outputs: self.outputs.iter().map(describe).collect(),
        }
    }
}
