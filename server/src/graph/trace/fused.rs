//! Rules for ONNX Runtime's own operators, which its optimiser and its quantiser write into a model.

use super::step::{Output, Route, Ruling, Step};
use super::{elementwise, layers, layout};
use crate::graph::node::Node;
use crate::graph::size::Size;

pub const DOMAIN: &str = "com.microsoft";

pub fn apply(step: &mut Step) -> Ruling {
    match &*step.node.op_type {
        "BiasGelu" | "FastGelu" | "Gelu" | "QuickGelu" => elementwise::broadcasting(step),
        "QuantizeLinear" | "DequantizeLinear" => elementwise::quantize(step),
        "QLinearLeakyRelu" | "QLinearSigmoid" => unquantized(step, |index| index == 0, elementwise::unary),
        "QLinearAdd" | "QLinearMul" => {
            unquantized(step, |index| [0, 3].contains(&index), elementwise::broadcasting)
        }
        "QLinearConcat" => unquantized(step, |index| index % 3 == 2, layout::concat),
        "QLinearAveragePool" | "QLinearGlobalAveragePool" if !step.node.flag("channels_last") => {
            unquantized(step, |index| index == 0, layers::pool)
        }
        "QGemm" => unquantized(step, |index| [0, 3, 6].contains(&index), layers::gemm),
        "SkipLayerNormalization" => skip_and_normalize(step),
        "EmbedLayerNormalization" => embed_and_normalize(step),
        "Attention" => attention(step),
        _ => None,
    }
}

/// Applies `rule` to the operands that hold data. The others are scales and zero points.
fn unquantized(step: &mut Step, holds_data: fn(usize) -> bool, rule: fn(&mut Step) -> Ruling) -> Ruling {
    let all = std::mem::take(&mut step.operands);
    let (data, settings): (Vec<_>, Vec<_>) =
        all.iter().enumerate().partition(|(index, _)| holds_data(*index));
    let shared = settings.iter().all(|(_, setting)| setting.is_none_or(|setting| setting.is_shared()));
    step.operands = data.into_iter().map(|(_, operand)| *operand).collect();
    let ruling = rule(step).filter(|_| shared);
    step.operands = all;
    // Its elements are not those that the rule would have computed.
    Output { holds: Default::default(), ..ruling?.into_iter().next()? }.only()
}

/// Its outputs are the result, a mean and a deviation that are left out, and the sum.
fn skip_and_normalize(step: &mut Step) -> Ruling {
    let (own, skip) = (step.shape(0)?, step.shape(1)?);
    let Route::Axes(mut added) = Route::broadcast(skip.len(), own.len()) else { return None };
    *added.last_mut()? = None;
    let output = step
        .output(own.to_vec(), &[Route::keeping(own.len(), |axis| axis + 1 < own.len()), Route::Axes(added)]);
    let unused = |index: usize| step.node.output.get(index).is_none_or(String::is_empty);
    Some(vec![output; if unused(1) && unused(2) { 4 } else { 1 }])
}

/// Ids, segments, the mask and positions each have a row for each of the batch's.
fn embed_and_normalize(step: &mut Step) -> Ruling {
    let ([rows, tokens], [_, width]) = (step.shape(0)?, step.shape(2)?) else { return None };
    let route = |index| {
        if [0, 1, 7, 8].contains(&index) { Route::keeping(2, |axis| axis == 0) } else { Route::Whole }
    };
    let routes: Vec<_> = (0..step.operands.len()).map(route).collect();
    let embedded = step.output(vec![rows.clone(), tokens.clone(), width.clone()], &routes);
    Some(vec![embedded.clone(), step.output(vec![rows.clone()], &routes), embedded])
}

/// Covers its use with weights, a bias and a mask, and no state from earlier tokens.
fn attention(step: &mut Step) -> Ruling {
    let ([rows, tokens, _], [_, packed]) = (step.shape(0)?, step.shape(1)?) else { return None };
    let width = match step.node.ints("qkv_hidden_sizes") {
        Some(widths) => Size::from(*widths.get(2)?),
        None => packed.divided(&3.into())?,
    };
    let first = |rank| Route::keeping(rank, |axis| axis == 0);
    let mask = step.operand(3).map_or(Some(0), |mask| mask.shape.as_ref().map(Vec::len))?;
    let plain = step.operands.iter().skip(4).all(Option::is_none);
    let routes = [first(3), Route::Whole, Route::Whole, first(mask)];
    step.output(vec![rows.clone(), tokens.clone(), width], &routes).only().filter(|_| plain)
}
