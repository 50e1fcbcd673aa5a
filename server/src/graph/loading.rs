//! How much memory opening a model takes at its peak.

use std::collections::HashSet;

use baton_proto::onnx::TensorProto;

use super::Parsed;

/// For the session itself, its warm-up, and the engine's start on the first load.
const OVERHEAD_BYTES: u64 = 32 << 20;

/// Folding a normalisation into a convolution and laying its weights out anew each make a copy, and
/// the heap cannot always reuse the ones before.
const EXTRA_CONVOLUTION_COPIES: u64 = 3;

/// Trees are lists of small numbers and strings, which grow as they are parsed and again as they are built.
const EXTRA_TREE_COPIES: u64 = 14;

/// An estimate on the high side, for a model whose files total `all_files` bytes. It cannot see weights that the
/// graph computes.
pub fn peak(model: &Parsed, all_files: u64) -> u64 {
    let (file, graph) = (model.file_bytes, &model.graph);
    // The file's own weights are held twice, as parsed and as tensors. External data is mapped, then copied.
    let plain = file + all_files + OVERHEAD_BYTES;
    let nodes = model.all_nodes();
    let convolutions = nodes.iter().filter(|node| node.op_type.contains("Conv"));
    let kernels: HashSet<_> = convolutions.filter_map(|node| node.input.get(1)).collect();
    let kernels = graph.initializer.iter().filter(|tensor| kernels.contains(&tensor.name));
    let kernel_bytes = kernels.map(bytes_as_floats).fold(0, u64::saturating_add).min(all_files);
    let inline = graph.initializer.iter().filter(|tensor| tensor.external_data.is_empty());
    let weight_bytes: u64 = inline.map(|tensor| tensor.raw_data.len() as u64).sum();
    let has_trees = nodes.iter().any(|node| node.op_type.starts_with("TreeEnsemble"));
    let tree_bytes = if has_trees { file.saturating_sub(weight_bytes) } else { 0 };
    plain + EXTRA_CONVOLUTION_COPIES * kernel_bytes + EXTRA_TREE_COPIES * tree_bytes
}

fn bytes_as_floats(tensor: &TensorProto) -> u64 {
    tensor.dims.iter().fold(4, |bytes, size| bytes.saturating_mul(size.unsigned_abs()))
}
