//! What can be known of an ONNX model from its file alone? It is parsed once, with no engine and no I/O.

mod external;
mod footprint;
mod integers;
mod loading;
mod node;
mod ports;
mod rows;
mod size;
mod trace;
mod traits;

use std::collections::HashSet;

use baton_proto::onnx::{FunctionProto, GraphProto, ModelProto, NodeProto};
use baton_rollout::{Failure, Reason};
use bytes::Bytes;
use prost::Message;

pub use self::footprint::Footprint;
pub use self::integers::IntegerGuard;
pub use self::ports::Port;
use self::trace::Trace;
pub use self::traits::Traits;

/// A model's file. It holds on to the weights' bytes, and does not read them.
pub struct Parsed {
    graph: GraphProto,
    functions: Vec<FunctionProto>,
    /// The domain and the name of each function.
    defined: HashSet<(String, String)>,
    ir_version: i64,
    /// Of the default domain.
    opset: i64,
    file_bytes: u64,
}

/// What serving needs to know of a model. It is small, and outlives the [`Parsed`] file.
pub struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// For each ZipMap output, the served column of each key in ascending order of the keys.
    pub zipped_columns: Vec<Option<Vec<usize>>>,
    pub traits: Traits,
    /// For each output, `Ok` if it is proved that each of its rows is what that row of the inputs would give alone.
    /// Otherwise, what stands in the way.
    pub row_proofs: Vec<Result<(), String>>,
    pub footprint: Footprint,
}

impl Parsed {
    /// `name` is the file's, for messages.
    pub fn new(name: &str, file: Bytes, data_files: &mut external::DataFiles) -> Result<Self, Failure> {
        let invalid = |message| Failure::new(Reason::InvalidModel, message);
        let corrupt = |problem: &dyn std::fmt::Display| {
            invalid(format!(
                "{name} is truncated or is not an ONNX model ({problem}); copy or export it again. \
                 A Git LFS pointer needs `git lfs pull`"
            ))
        };
        let file_bytes = file.len() as u64;
        let ModelProto { graph, mut functions, ir_version, opset_import, .. } =
            ModelProto::decode(file).map_err(|error| corrupt(&error))?;
        let mut graph = graph.ok_or_else(|| corrupt(&"it has no graph"))?;
        external::attach(&mut graph, data_files).map_err(invalid)?;
        for function in &mut functions {
            external::attach_nodes(&mut function.node, data_files).map_err(invalid)?;
        }
        node::sort(&mut graph.node);
        let opset = opset_import.iter().find(|opset| matches!(&*opset.domain, "" | "ai.onnx"));
        let defined =
            functions.iter().map(|function| (function.domain.clone(), function.name.clone())).collect();
        Ok(Self {
            graph,
            functions,
            defined,
            ir_version,
            opset: opset.map_or(0, |it| it.version),
            file_bytes,
        })
    }

    /// The most memory that opening it takes, if its files total `all_files` bytes.
    pub fn loading_peak(&self, all_files: u64) -> u64 {
        loading::peak(self, all_files)
    }

    /// Without `with_defaults`, inputs that have a default are taken as constants and left out.
    pub fn describe(&self, with_defaults: bool) -> Result<Graph, Failure> {
        let (mut outputs, zipped_columns): (Vec<_>, _) = ports::outputs(&self.graph)?.into_iter().unzip();
        let mut declared = ports::inputs(&self.graph, self.ir_version)?;
        declared.retain(|input| with_defaults || !input.optional);
        let (by_rows, by_shapes) = (Trace::of_rows(self, &declared), Trace::of_shapes(self, &declared));
        let row_proofs: Vec<_> = outputs.iter().map(|output| rows::proof(&by_rows, output)).collect();
        for (output, proof) in outputs.iter_mut().zip(&row_proofs) {
            let traced = by_shapes.values.get(&*output.name).and_then(|value| value.shape.as_ref());
            output.implied =
                traced.map(|shape| shape.iter().map(|size| size.fixed().unwrap_or(-1)).collect());
            // LightGBM's exporter declares one row, whatever the batch.
            if let (Ok(()), Some([first, ..])) = (proof, output.shape.as_deref_mut()) {
                *first = -1;
            }
        }
        let mut inputs = declared.clone();
        inputs.iter_mut().for_each(|input| input.implied = input.shape.clone());
        for (size, wanted) in &by_shapes.demands {
            if let Some((slot, axis)) = by_shapes.symbols.as_input(size) {
                inputs[slot].implied.iter_mut().for_each(|shape| shape[axis] = *wanted);
            }
        }
        let (traits, footprint) = (Traits::of(self, &declared), Footprint::of(self, by_shapes));
        Ok(Graph { inputs, outputs, zipped_columns, traits, row_proofs, footprint })
    }

    /// The checks that a request needs on an engine whose integers are narrow, or why no check would do.
    pub fn integer_guard(&self, inputs: &[Port]) -> Result<IntegerGuard, String> {
        integers::guard(self, inputs)
    }

    /// Every node, with those of subgraphs and of the model's own functions.
    fn all_nodes(&self) -> Vec<&NodeProto> {
        node::nested(self.graph.node.iter().chain(self.functions.iter().flat_map(|function| &function.node)))
    }

    /// Whether the node calls one of the model's own functions.
    fn defines(&self, node: &NodeProto) -> bool {
        !self.defined.is_empty() && self.defined.contains(&(node.domain.clone(), node.op_type.clone()))
    }
}
