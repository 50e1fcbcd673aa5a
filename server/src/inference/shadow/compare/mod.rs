//! Whether two versions gave the same answer.

use std::borrow::Cow;
use std::collections::HashMap;

use baton_rollout::{Comparison, OutputRule};

use crate::lifecycle::Servable;
use crate::tensor::{Number, Tensor, Tolerance, top_k, with_number};

/// Words that exporters put in the names of class scores.
const SCORE_WORDS: [&str; 3] = ["logit", "prob", "softmax"];

/// An output, with what is known about its meaning.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    name: &'a str,
    tensor: &'a Tensor,
    /// By class. An empty one, or a missing one, is a class with no name.
    labels: &'a [String],
    /// Whether the caller asked for its top classes.
    classified: bool,
    /// Whether the model's first dimension is known to count rows.
    batched: bool,
    multi_label: bool,
}

impl<'a> Named<'a> {
    /// `tensor` is the output `field` of `servable`.
    pub fn of(servable: &'a Servable, field: usize, tensor: &'a Tensor, classified: bool) -> Self {
        let field = &servable.interface.outputs[field];
        Self {
            name: &field.name,
            tensor,
            labels: field.labels.as_deref().unwrap_or_default(),
            classified,
            batched: servable.interface.batched,
            multi_label: servable.bundle.labels.multi_label,
        }
    }

    fn label(&self, class: usize) -> Option<&'a str> {
        self.labels.get(class).map(String::as_str).filter(|label| !label.is_empty())
    }
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// At least 1. An answer that has no rows counts as one.
    pub rows: usize,
    pub agreed_rows: usize,
    pub by_top_class: bool,
    pub by_tags: bool,
    /// Between finite values.
    pub largest_difference: f64,
    pub stable_finite: bool,
    pub candidate_finite: bool,
}

impl Verdict {
    pub fn agreed(&self) -> bool {
        self.agreed_rows == self.rows
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    TopClass,
    /// The same classes are on, and the same are off.
    Tags,
    Within(f64),
}

/// A row agrees if each of the stable version's outputs agrees in it.
pub fn compare(stable: &[Named<'_>], candidate: &[Named<'_>], rules: &[OutputRule]) -> Verdict {
    let pair = |output: &'_ Named<'_>| {
        let found = candidate.iter().find(|other| other.name == output.name);
        let rule = rules.iter().find(|rule| rule.name == output.name);
        Some((choose_method(output, found, rule)?, found))
    };
    let pairs: Vec<_> = stable.iter().filter_map(|output| Some((output, pair(output)?))).collect();
    let mut agreed = vec![true; row_count(pairs.iter().map(|(output, (method, _))| (*output, *method)))];
    let mut verdict = Verdict {
        rows: agreed.len(),
        agreed_rows: 0,
        by_top_class: false,
        by_tags: false,
        largest_difference: 0.0,
        stable_finite: true,
        candidate_finite: true,
    };
    for (expected, (method, found)) in pairs {
        verdict.by_top_class |= method == Method::TopClass;
        verdict.by_tags |= method == Method::Tags;
        verdict.stable_finite &= expected.tensor.is_finite();
        verdict.candidate_finite &= found.is_none_or(|found| found.tensor.is_finite());
        let form = |output: &Named<'_>| (output.tensor.datatype(), output.tensor.shape().to_vec());
        let Some(found) = found.filter(|found| form(found) == form(expected)) else {
            agreed.fill(false);
            continue;
        };
        with_number!(expected.tensor.datatype(),
            T => {
                let largest = compare_numbers::<T>(expected, found, method, &mut agreed);
                verdict.largest_difference = verdict.largest_difference.max(largest);
            },
            _ => compare_exactly(expected.tensor, found.tensor, &mut agreed),
        );
    }
    Verdict { agreed_rows: agreed.iter().filter(|agreed| **agreed).count(), ..verdict }
}

/// `None` for an output that is ignored.
fn choose_method(output: &Named<'_>, found: Option<&Named<'_>>, rule: Option<&OutputRule>) -> Option<Method> {
    let is_float = output.tensor.datatype().is_float();
    let usual = if is_float { OutputRule::DEFAULT_TOLERANCE } else { 0.0 };
    let multi_label = is_float && (output.multi_label || found.is_some_and(|found| found.multi_label));
    match rule.map(|rule| (rule.compare, rule.tolerance)) {
        Some((Comparison::Ignore, _)) => None,
        Some((Comparison::TopClass, _)) => Some(Method::TopClass),
        Some((Comparison::Tolerance, tolerance)) => Some(Method::Within(tolerance.unwrap_or(usual))),
        None if !is_scores(output) => Some(Method::Within(usual)),
        None => Some(if multi_label { Method::Tags } else { Method::TopClass }),
    }
}

fn is_scores(output: &Named<'_>) -> bool {
    let (tensor, classes) = (output.tensor, class_count(output.tensor));
    let is_labelled = output.labels.len() == classes;
    let looks_so = || {
        let name = output.name.to_lowercase();
        is_labelled || SCORE_WORDS.iter().any(|word| name.contains(word)) || sums_to_one(tensor)
    };
    // A vector may be one score for each row of a batch, whatever its name.
    let is_vector = tensor.shape().len() == 1 && !is_labelled;
    classes > 1 && (output.classified || (tensor.datatype().is_float() && !is_vector && looks_so()))
}

/// The first dimension, if all the outputs share it and it is not a lone vector's classes or features. Else 1.
fn row_count<'a>(mut outputs: impl Iterator<Item = (&'a Named<'a>, Method)> + Clone) -> usize {
    let has_rows = outputs.clone().any(|(output, _)| output.batched || output.tensor.shape().len() > 1);
    let rows = |(output, method): (&Named<'_>, Method)| {
        let is_classes = output.tensor.shape().len() == 1 && !matches!(method, Method::Within(_));
        output.tensor.rows().filter(|rows| *rows > 0 && has_rows && !is_classes)
    };
    let first = outputs.next().and_then(rows);
    first.filter(|_| outputs.all(|output| rows(output) == first)).unwrap_or(1)
}

/// Clears `agreed` for each row that differs, and returns the largest finite difference.
fn compare_numbers<T: Number>(
    stable: &Named<'_>,
    candidate: &Named<'_>,
    method: Method,
    agreed: &mut [bool],
) -> f64 {
    let classes = class_count(stable.tensor);
    let (expected, found) = (stable.tensor.values::<T>(), candidate.tensor.values::<T>());
    let aligned = in_stable_order(stable, candidate, found);
    let row_length = (expected.len() / agreed.len()).max(1);
    let mut judge_rows = |found: &[T], same: &mut dyn FnMut(&[T], &[T]) -> bool| {
        for (agreed, (expected, found)) in
            agreed.iter_mut().zip(expected.chunks(row_length).zip(found.chunks(row_length)))
        {
            *agreed &= same(expected, found);
        }
    };
    match (method, &aligned) {
        (Method::TopClass, _) => {
            let mut best = Vec::new();
            let mut top = |scores: &[T]| {
                top_k(scores, 1, &mut best);
                best[0].1
            };
            let same_class = |ours, theirs| match stable.label(ours) {
                Some(label) => candidate.label(theirs) == Some(label),
                None => ours == theirs,
            };
            judge_rows(found, &mut |expected, found| {
                expected
                    .chunks(classes)
                    .zip(found.chunks(classes))
                    .all(|(ours, theirs)| same_class(top(ours), top(theirs)))
            });
        }
        (_, None) => judge_rows(found, &mut |_, _| false),
        (Method::Tags, Some(aligned)) => {
            let (ours, theirs) = (tag_threshold(stable.name, expected), tag_threshold(stable.name, found));
            judge_rows(aligned, &mut |expected, found| {
                expected
                    .iter()
                    .zip(found)
                    .all(|(a, b)| (Number::to_f64(*a) > ours) == (Number::to_f64(*b) > theirs))
            });
        }
        (Method::Within(share), Some(aligned)) => {
            let tolerance = Tolerance::new(share, expected);
            // Large integers that differ can be equal as floats.
            let close = |a: f64, b: f64| tolerance.allows(b, a) && (share > 0.0 || b.is_nan());
            judge_rows(aligned, &mut |expected, found| {
                expected
                    .iter()
                    .zip(found)
                    .all(|(a, b)| a == b || close(Number::to_f64(*a), Number::to_f64(*b)))
            });
        }
    }
    let pairs = expected.iter().zip(aligned.as_deref().unwrap_or(found));
    let differences = pairs.map(|(a, b)| (Number::to_f64(*a) - Number::to_f64(*b)).abs());
    differences.filter(|difference| difference.is_finite()).fold(0.0, f64::max)
}

/// The candidate's values with each class where the stable version has it. `None` if it lacks one of the names.
fn in_stable_order<'v, T: Number>(
    stable: &Named<'_>,
    candidate: &Named<'_>,
    values: &'v [T],
) -> Option<Cow<'v, [T]>> {
    let classes = class_count(stable.tensor);
    if stable.labels.len() != classes || stable.labels == candidate.labels {
        return Some(values.into());
    }
    // Classes that share a name keep their order.
    let mut places = HashMap::<&str, Vec<usize>>::new();
    for class in (0..classes).rev() {
        places.entry(candidate.label(class).unwrap_or_default()).or_default().push(class);
    }
    let place = |class| stable.label(class).map_or(Some(class), |label| places.get_mut(label)?.pop());
    let order: Vec<_> = (0..classes).map(place).collect::<Option<_>>()?;
    Some(values.chunks(classes).flat_map(|scores| order.iter().map(|class| scores[*class])).collect())
}

/// Above this a tag is on: a probability of a half, which is a logit of 0.
fn tag_threshold<T: Number>(name: &str, scores: &[T]) -> f64 {
    let in_range = scores.iter().all(|score| (0.0..=1.0).contains(&Number::to_f64(*score)));
    if in_range && !name.to_lowercase().contains("logit") { 0.5 } else { 0.0 }
}

fn compare_exactly(expected: &Tensor, found: &Tensor, agreed: &mut [bool]) {
    if let [whole] = agreed {
        *whole &= expected == found;
    } else if expected != found {
        let (mut expected, mut found) = (expected.clone(), found.clone());
        agreed.iter_mut().for_each(|agreed| *agreed &= expected.take_rows(1) == found.take_rows(1));
    }
}

/// At least 1. The first of several dimensions counts rows.
fn class_count(tensor: &Tensor) -> usize {
    let shape = tensor.shape();
    crate::tensor::class_count(&shape[usize::from(shape.len() > 1)..]).unwrap_or(1).max(1)
}

fn sums_to_one(tensor: &Tensor) -> bool {
    with_number!(tensor.datatype(),
        T => tensor.values::<T>().chunks(class_count(tensor)).all(|row| {
            let mut values = row.iter().map(|value| Number::to_f64(*value));
            (values.clone().sum::<f64>() - 1.0).abs() < 0.01 && values.all(|value| value >= 0.0)
        }),
        _ => false,
    )
}

#[cfg(test)]
mod tests;
