//! Checks on weights that live in files beside the model.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use baton_proto::onnx::tensor_proto::DataLocation;
use baton_proto::onnx::{GraphProto, ModelProto, TensorProto};
use baton_rollout::{Failure, Reason};

use super::{all_nodes, ports, subgraphs};

/// The data files that the model names. Fails unless each is inside `folder` and long enough.
pub fn check(model: &ModelProto, graph: &GraphProto, folder: &Path) -> Result<BTreeSet<PathBuf>, Failure> {
    let nodes = all_nodes(model, graph);
    let graphs: Vec<_> = nodes.iter().flat_map(|node| subgraphs(node)).chain([graph]).collect();
    let attributes = || nodes.iter().flat_map(|node| &node.attribute);
    let sparse =
        attributes().flat_map(|attribute| attribute.sparse_tensor.iter().chain(&attribute.sparse_tensors));
    let sparse = sparse.chain(graphs.iter().flat_map(|graph| &graph.sparse_initializer));
    (graphs.iter().flat_map(|graph| &graph.initializer))
        .chain(attributes().flat_map(|attribute| attribute.t.iter().chain(&attribute.tensors)))
        .chain(sparse.flat_map(|tensor| tensor.values.iter().chain(&tensor.indices)))
        .filter(|tensor| tensor.data_location() == DataLocation::External)
        .map(|tensor| check_tensor(tensor, folder))
        .collect::<Result<_, _>>()
        .map_err(|message| Failure::new(Reason::InvalidModel, message))
}

fn check_tensor(tensor: &TensorProto, folder: &Path) -> Result<PathBuf, String> {
    // Where a key repeats, engines take the last.
    let entry =
        |key: &str| tensor.external_data.iter().rfind(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| entry(key).and_then(|value| value.parse::<u64>().ok());
    let location = entry("location").map_or("", String::as_str);
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(format!("the external data file {location:?} is outside the version's folder"));
    }
    let file = folder.join(location).metadata().ok().filter(|file| file.is_file());
    let size = file
        .ok_or_else(|| {
            format!(
                "the external data file {location:?} is missing; name a folder that holds it and the model"
            )
        })?
        .len();
    let length = number("length").unwrap_or_else(|| {
        let width = ports::datatype(tensor.data_type()).and_then(|datatype| datatype.width()).unwrap_or(0);
        tensor.dims.iter().fold(width as u64, |bytes, &dimension| bytes.saturating_mul(dimension as u64))
    });
    let needed = number("offset").unwrap_or(0).saturating_add(length);
    if size < needed {
        return Err(format!(
            "the external data file {location:?} is short: it has {size} bytes and needs {needed}"
        ));
    }
    Ok(folder.join(location))
}
