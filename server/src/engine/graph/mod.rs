//! What an ONNX file declares, read without an engine.

mod external;
mod footprint;
mod integers;
mod ports;
mod traits;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use baton_proto::onnx::{AttributeProto, GraphProto, ModelProto, NodeProto};
use baton_rollout::{Failure, Reason};
use bytes::Bytes;
use prost::Message;

pub use footprint::loading_peak;
pub use integers::IntegerUse;
pub use traits::Traits;

use super::Port;

pub struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// For each ZipMap output, the served column of each key in ascending order of the keys.
    pub zipped_columns: Vec<Option<Vec<usize>>>,
    pub traits: Traits,
}

/// The model, and its graph taken out of it.
fn parse(path: &Path) -> Result<(ModelProto, GraphProto), Failure> {
    let name = path.file_name().unwrap_or_default().display();
    let invalid = |problem: &dyn std::fmt::Display| {
        Failure::new(
            Reason::InvalidModel,
            format!(
                "{name} is truncated or is not an ONNX model ({problem}); copy or export it again. \
                 A Git LFS pointer needs `git lfs pull`"
            ),
        )
    };
    let unreadable = |error| Failure::new(Reason::InvalidModel, format!("cannot read {name}: {error}"));
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the caller promises that the file does not change. Mapping it leaves the weights unread.
    let mapped = unsafe { memmap2::Mmap::map(&file) }.map_err(unreadable)?;
    let mut model = ModelProto::decode(Bytes::from_owner(mapped)).map_err(|error| invalid(&error))?;
    let graph = model.graph.take().ok_or_else(|| invalid(&"it has no graph"))?;
    Ok((model, graph))
}

/// The external data files of the model at `path`.
pub fn data_files(path: &Path) -> Result<BTreeSet<PathBuf>, Failure> {
    let (model, graph) = parse(path)?;
    external::check(&model, &graph, path.parent().unwrap_or(path))
}

/// What the model at `path` does with the integers among `inputs`.
pub fn integer_uses(path: &Path, inputs: &[Port]) -> Result<Vec<IntegerUse>, Failure> {
    let (model, graph) = parse(path)?;
    Ok(integers::uses(&all_nodes(&model, &graph), inputs))
}

pub fn read(path: &Path) -> Result<Graph, Failure> {
    let (model, ref graph) = parse(path)?;
    external::check(&model, graph, path.parent().unwrap_or(path))?;
    let (outputs, zipped_columns) = ports::outputs(graph)?.into_iter().unzip();
    let inputs = ports::inputs(graph, model.ir_version)?;
    let traits = Traits::of(&model, graph, &inputs);
    Ok(Graph { inputs, outputs, zipped_columns, traits })
}

fn attribute<'a>(node: &'a NodeProto, name: &str) -> Option<&'a AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

fn subgraphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
}

/// Every node, with those of subgraphs and of the model's own functions.
fn all_nodes<'a>(model: &'a ModelProto, graph: &'a GraphProto) -> Vec<&'a NodeProto> {
    fn collect<'a>(nodes: &'a [NodeProto], all: &mut Vec<&'a NodeProto>) {
        for node in nodes {
            subgraphs(node).for_each(|subgraph| collect(&subgraph.node, all));
            all.push(node);
        }
    }
    let mut all = Vec::new();
    collect(&graph.node, &mut all);
    model.functions.iter().for_each(|function| collect(&function.node, &mut all));
    all
}
