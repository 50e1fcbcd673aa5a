//! How much memory opening a model takes at its peak.

use std::collections::HashSet;
use std::path::Path;

use baton_proto::onnx::TensorProto;

use super::{all_nodes, parse};

/// For the session itself, its warm-up, and the engine's start on the first load.
const OVERHEAD_BYTES: u64 = 32 << 20;

/// Folding a normalisation into a convolution and laying its weights out anew each make a copy, and
/// the heap cannot always reuse the ones before.
const EXTRA_CONVOLUTION_COPIES: u64 = 3;

/// Trees are lists of small numbers and strings, which grow as they are parsed and again as they are built.
const EXTRA_TREE_COPIES: u64 = 14;

/// An estimate from the graph, on the high side, for a model whose files total `all_files` bytes. It cannot
/// see weights that the graph computes. Blocks.
pub fn loading_peak(path: &Path, all_files: u64) -> u64 {
    let file = path.metadata().map_or(0, |metadata| metadata.len());
    // The file's own weights are held twice, as parsed and as tensors. External data is mapped, then copied.
    let plain = file + all_files + OVERHEAD_BYTES;
    // The load itself says why a file cannot be read.
    let Ok((model, graph)) = parse(path) else { return plain };
    let nodes = all_nodes(&model, &graph);
    let convolutions = nodes.iter().filter(|node| node.op_type.contains("Conv"));
    let kernels: HashSet<_> = convolutions.filter_map(|node| node.input.get(1)).collect();
    let kernels = graph.initializer.iter().filter(|tensor| kernels.contains(&tensor.name));
    let kernel_bytes = kernels.map(bytes_as_floats).fold(0, u64::saturating_add).min(all_files);
    let weight_bytes: u64 = graph.initializer.iter().map(|tensor| tensor.raw_data.len() as u64).sum();
    let has_trees = nodes.iter().any(|node| node.op_type.starts_with("TreeEnsemble"));
    let tree_bytes = if has_trees { file.saturating_sub(weight_bytes) } else { 0 };
    plain + EXTRA_CONVOLUTION_COPIES * kernel_bytes + EXTRA_TREE_COPIES * tree_bytes
}

fn bytes_as_floats(tensor: &TensorProto) -> u64 {
    tensor.dims.iter().fold(4, |bytes, size| bytes.saturating_mul(size.unsigned_abs()))
}
