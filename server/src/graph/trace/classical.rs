//! Rules for the operators of `ai.onnx.ml`, in which scikit-learn, LightGBM and XGBoost export their models.

use super::layers::by_first_axis;
use super::step::{Route, Ruling, Step};
use crate::graph::node::Node;
use crate::graph::size::Size;

/// They would take a vector as a single row.
fn features<'a>(step: &Step<'a>) -> Option<&'a Size> {
    let [_, features] = step.shape(0)? else { return None };
    Some(features)
}

pub fn classifier(step: &mut Step) -> Ruling {
    features(step)?;
    let node = step.node;
    let classes = node.count(&["classlabels_ints", "classlabels_int64s", "classlabels_strings"])?;
    let by_pairs = node.count(&["vectors_per_class"]).is_some() && node.count(&["prob_a"]).is_none();
    let scores = match node.count(&["intercepts"]) {
        Some(1) if classes == 2 => 2,
        Some(intercepts) => intercepts,
        None if by_pairs && classes > 2 => classes * (classes - 1) / 2,
        None => classes,
    };
    Some(vec![by_first_axis(step, Vec::new())?, by_first_axis(step, vec![scores.into()])?])
}

pub fn regressor(step: &mut Step) -> Ruling {
    features(step)?;
    let targets = step.node.int("n_targets").or(step.node.int("targets")).unwrap_or(1);
    by_first_axis(step, vec![targets.into()])?.only()
}

/// Operators that give as many values for a row as they take.
pub fn transformer(step: &mut Step) -> Ruling {
    by_first_axis(step, vec![features(step)?.clone()])?.only()
}

pub fn one_hot_encoder(step: &mut Step) -> Ruling {
    let own = step.shape(0)?;
    let categories = step.node.count(&["cats_int64s", "cats_strings"])?;
    step.output([own, &[categories.into()]].concat(), &[Route::keeping(own.len(), |_| true)]).only()
}

pub fn feature_vectorizer(step: &mut Step) -> Ruling {
    let width: i64 = step.node.ints("inputdimensions")?.iter().sum();
    let route = |operand| Some(Route::keeping(step.shape(operand)?.len(), |axis| axis == 0));
    let routes: Vec<_> = (0..step.operands.len()).map(route).collect::<Option<_>>()?;
    features(step)?;
    step.output(vec![step.shape(0)?[0].clone(), width.into()], &routes).only()
}

pub fn tf_idf(step: &mut Step) -> Ruling {
    features(step)?;
    by_first_axis(step, vec![(step.node.ints("ngram_indexes")?.iter().max()? + 1).into()])?.only()
}
