//! A version's interface, from its graph and whatever `config.pbtxt` adds.

use baton_proto::inference::{DataType as ConfigType, ModelConfig, ModelTensorReshape};
use baton_rollout::{Failure, Reason};

use crate::graph::{Graph, Port};
use crate::lifecycle::interface::{Field, Interface, Reshape};
use crate::tensor::{DataType, Shape};

/// What `config.pbtxt` says of an input or an output.
struct Declared<'a> {
    name: &'a str,
    datatype: ConfigType,
    dims: &'a [i64],
    reshape: Option<&'a ModelTensorReshape>,
}

macro_rules! declared {
    ($tensors:expr) => {
        $tensors
            .iter()
            .map(|tensor| Declared {
                name: &tensor.name,
                datatype: tensor.data_type(),
                dims: &tensor.dims,
                reshape: tensor.reshape.as_ref(),
            })
            .collect::<Vec<_>>()
    };
}

pub fn build(model: &Graph, config: Option<&ModelConfig>) -> Result<Interface, Failure> {
    let absent = ModelConfig::default();
    let config = config.unwrap_or(&absent);
    let (declared_inputs, declared_outputs) = (declared!(config.input), declared!(config.output));
    let batched = match config.max_batch_size {
        Some(size) => size > 0,
        None => {
            looks_batched(model)
                && !declares_whole_shapes(&declared_inputs, &model.inputs)
                && !declares_whole_shapes(&declared_outputs, &model.outputs)
        }
    };
    let misfit = |side, problem| {
        Failure::new(Reason::InvalidConfig, format!("config.pbtxt does not fit the model: {side} {problem}"))
    };

    let inputs =
        fields(&model.inputs, &declared_inputs, batched).map_err(|problem| misfit("input", problem))?;
    let mut outputs =
        fields(&model.outputs, &declared_outputs, batched).map_err(|problem| misfit("output", problem))?;
    if !declared_outputs.is_empty() {
        let place = |field: &Field| declared_outputs.iter().position(|declared| declared.name == field.name);
        outputs.retain(|field| place(field).is_some());
        outputs.sort_by_key(place);
    }
    for output in &mut outputs {
        output.labels = model.outputs[output.slot].classes.clone();
        output.reshape = output.reshape.take().map(|Reshape { from, to }| Reshape { from: to, to: from });
    }
    let max_batch_size = config.max_batch_size.filter(|&size| size > 0).map(|size| size as usize);
    Ok(Interface { inputs: inputs.into(), outputs: outputs.into(), batched, max_batch_size })
}

fn looks_batched(model: &Graph) -> bool {
    let dynamic = |port: &Port| port.shape.as_ref().is_some_and(|shape| shape.first() == Some(&-1));
    let mut required = model.inputs.iter().filter(|port| !port.optional).peekable();
    required.peek().is_some()
        && required.chain(&model.outputs).all(dynamic)
        && model.outputs.iter().any(|port| port.shape.as_ref().is_some_and(|shape| shape.len() >= 2))
}

/// Triton reads a missing `max_batch_size` as 0, and such a file's `dims` include the first dimension.
fn declares_whole_shapes(declared: &[Declared<'_>], ports: &[Port]) -> bool {
    let whole = |declared: &Declared<'_>| {
        let rank = declared.reshape.map_or(declared.dims.len(), |reshape| reshape.shape.len());
        let port = ports.iter().find(|port| port.name == declared.name);
        port.and_then(|port| port.shape.as_ref()).is_some_and(|shape| shape.len() == rank && rank > 0)
    };
    !declared.is_empty() && declared.iter().all(whole)
}

/// A field for each port. A reshape runs from the callers' shape to the graph's.
fn fields(ports: &[Port], declared: &[Declared<'_>], batched: bool) -> Result<Vec<Field>, String> {
    if let Some(unknown) =
        declared.iter().find(|declared| ports.iter().all(|port| port.name != declared.name))
    {
        let known: Vec<_> = ports.iter().filter(|port| !port.optional).map(|port| &port.name).collect();
        return Err(format!("'{}' is not in the graph, which has {known:?}", unknown.name));
    }
    let field = |(slot, port): (usize, &Port)| {
        let Port { name, datatype, shape, symbols, implied, optional, .. } = port.clone();
        let mut field = Field {
            name,
            datatype,
            shape,
            symbols,
            implied: None,
            optional,
            slot,
            reshape: None,
            labels: None,
            longest_label: 0,
        };
        let own = declared.iter().find(|declared| declared.name == port.name);
        let batched = batched && !optional;
        let fixed_first = field.shape.as_ref().is_some_and(|shape| shape.first() != Some(&-1));
        if batched && fixed_first && (own.is_some() || declared.is_empty()) {
            return Err(format!(
                "'{}' needs a dynamic first dimension, since max_batch_size is above 0",
                port.name
            ));
        }
        if let Some(own) = own {
            apply(own, batched, &mut field).map_err(|problem| format!("'{}' {problem}", port.name))?;
        }
        field.implied = match (&field.shape, implied.filter(|_| field.reshape.is_none())) {
            (Some(own), Some(implied)) if own.len() == implied.len() => Some(
                own.iter().zip(implied).map(|(&own, implied)| if own < 0 { implied } else { own }).collect(),
            ),
            (own, _) => own.clone(),
        };
        Ok(field)
    };
    ports.iter().enumerate().map(field).collect()
}

fn apply(declared: &Declared<'_>, batched: bool, field: &mut Field) -> Result<(), String> {
    if declared.datatype != ConfigType::TypeInvalid && declared.datatype != config_datatype(field.datatype) {
        return Err(format!(
            "has data_type {}, but the graph has {}",
            declared.datatype.as_str_name(),
            field.datatype
        ));
    }
    if declared.dims.is_empty() {
        return Ok(());
    }
    let whole =
        |dims: &[i64]| batched.then_some(-1).into_iter().chain(dims.iter().copied()).collect::<Shape>();
    let outer = whole(declared.dims);
    // Triton cannot declare a scalar row, so its files give `dims: [1]` for one.
    let scalar_rows =
        declared.dims == [1] && field.shape.as_ref().is_some_and(|shape| shape.len() + 1 == outer.len());
    let inner = match declared.reshape {
        Some(reshape) => whole(&reshape.shape),
        None if scalar_rows => whole(&[]),
        None => outer.clone(),
    };
    if let Some(graph) = &field.shape
        && (graph.len() != inner.len() || graph.iter().zip(&inner).any(|(&a, &b)| a >= 0 && b >= 0 && a != b))
    {
        return Err(format!("has dims that give the shape {inner:?}, but the graph has {graph:?}"));
    }
    if inner == outer {
        let known = |axis: usize| field.shape.as_ref().map_or(-1, |graph| graph[axis]);
        field.shape = Some(outer.iter().enumerate().map(|(axis, &size)| size.max(known(axis))).collect());
        return Ok(());
    }
    let measure = |shape: &Shape| {
        let fixed =
            shape.iter().filter(|&&size| size >= 0).fold(1i64, |product, &size| product.saturating_mul(size));
        (fixed, shape.iter().filter(|&&size| size < 0).count())
    };
    if measure(&inner) != measure(&outer) {
        return Err(format!(
            "has a reshape to {inner:?}, which does not hold the same elements as {outer:?}"
        ));
    }
    field.symbols.clear();
    field.shape = Some(outer.clone());
    field.reshape = Some(Reshape { from: outer, to: inner });
    Ok(())
}

/// A datatype's name in `config.pbtxt`.
pub fn config_datatype(datatype: DataType) -> ConfigType {
    ConfigType::from_str_name(&format!("TYPE_{datatype}")).unwrap_or(ConfigType::TypeString)
}
