//! Weights that live in files beside the model.

use std::path::{Component, Path};

use baton_proto::onnx::tensor_proto::DataLocation;
use baton_proto::onnx::{GraphProto, NodeProto, SparseTensorProto, TensorProto};
use bytes::Bytes;

use super::ports;

/// Gives the bytes of the file at a place within the model's folder, or `None` if it has no such file.
pub type DataFiles<'a> = dyn FnMut(&Path) -> Option<Bytes> + 'a;

/// Points each tensor at its bytes. Fails unless each file is inside the model's folder and long enough.
pub fn attach(graph: &mut GraphProto, files: &mut DataFiles) -> Result<(), String> {
    let sparse = graph.sparse_initializer.iter_mut().flat_map(parts);
    graph.initializer.iter_mut().chain(sparse).try_for_each(|tensor| attach_tensor(tensor, files))?;
    attach_nodes(&mut graph.node, files)
}

pub fn attach_nodes(nodes: &mut [NodeProto], files: &mut DataFiles) -> Result<(), String> {
    for attribute in nodes.iter_mut().flat_map(|node| &mut node.attribute) {
        let sparse = attribute.sparse_tensor.iter_mut().chain(&mut attribute.sparse_tensors).flat_map(parts);
        let mut tensors = attribute.t.iter_mut().chain(&mut attribute.tensors).chain(sparse);
        tensors.try_for_each(|tensor| attach_tensor(tensor, files))?;
        attribute.g.iter_mut().chain(&mut attribute.graphs).try_for_each(|graph| attach(graph, files))?;
    }
    Ok(())
}

fn parts(tensor: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    tensor.values.iter_mut().chain(&mut tensor.indices)
}

fn attach_tensor(tensor: &mut TensorProto, files: &mut DataFiles) -> Result<(), String> {
    if tensor.data_location() != DataLocation::External {
        return Ok(());
    }
    // Where a key repeats, engines take the last.
    let entry =
        |key: &str| tensor.external_data.iter().rfind(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| entry(key).and_then(|value| value.parse::<usize>().ok());
    let location = Path::new(entry("location").map_or("", String::as_str));
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(format!("the external data file {location:?} is outside the version's folder"));
    }
    let file = files(location).ok_or_else(|| {
        format!("the external data file {location:?} is missing; name a folder that holds it and the model")
    })?;
    let length = number("length").unwrap_or_else(|| {
        let width = ports::datatype(tensor.data_type()).and_then(|datatype| datatype.width()).unwrap_or(0);
        tensor.dims.iter().fold(width, |bytes, &dimension| bytes.saturating_mul(dimension as usize))
    });
    let start = number("offset").unwrap_or(0);
    let (size, needed) = (file.len(), start.saturating_add(length));
    if size < needed {
        return Err(format!(
            "the external data file {location:?} is short: it has {size} bytes and needs {needed}"
        ));
    }
    tensor.raw_data = file.slice(start..needed);
    Ok(())
}
