//! Whether two versions gave the same answer.

use baton_rollout::{Comparison, OutputRule};

use crate::tensor::{Number, Tensor, Tolerance, top_k, with_number};

/// Words that exporters put in the names of class scores.
const SCORE_WORDS: [&str; 3] = ["logit", "prob", "softmax"];

/// An output, with what is known about its meaning.
pub struct Named<'a> {
    pub name: &'a str,
    pub tensor: &'a Tensor,
    /// How many class names it has.
    pub labels: Option<usize>,
    /// Whether the caller asked for its top classes.
    pub classified: bool,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub agreed: bool,
    pub by_top_class: bool,
    /// Between finite values.
    pub largest_difference: f64,
    pub stable_finite: bool,
    pub candidate_finite: bool,
}

/// They agree if each of the stable version's outputs agrees in every row.
pub fn compare(stable: &[Named<'_>], candidate: &[Named<'_>], rules: &[OutputRule]) -> Verdict {
    let mut verdict = Verdict {
        agreed: true,
        by_top_class: false,
        largest_difference: 0.0,
        stable_finite: true,
        candidate_finite: true,
    };
    for output in stable {
        let rule = rules.iter().find(|rule| rule.name == output.name);
        let method = rule.map_or_else(|| infer_method(output), |rule| rule.compare);
        if method == Comparison::Ignore {
            continue;
        }
        let expected = output.tensor;
        let found = candidate.iter().find(|other| other.name == output.name).map(|other| other.tensor);
        verdict.by_top_class |= method == Comparison::TopClass;
        verdict.stable_finite &= expected.is_finite();
        verdict.candidate_finite &= found.is_none_or(Tensor::is_finite);
        let Some(found) =
            found.filter(|it| (it.datatype(), it.shape()) == (expected.datatype(), expected.shape()))
        else {
            verdict.agreed = false;
            continue;
        };
        let inferred = if expected.datatype().is_float() { OutputRule::DEFAULT_TOLERANCE } else { 0.0 };
        let tolerance = rule.and_then(|rule| rule.tolerance).unwrap_or(inferred);
        verdict.agreed &= with_number!(expected.datatype(),
            T => {
                let classes = class_count(expected);
                let (expected, found) = (expected.values::<T>(), found.values::<T>());
                let (close, largest) = differences(expected, found, tolerance);
                verdict.largest_difference = verdict.largest_difference.max(largest);
                if method == Comparison::TopClass { same_top_classes(expected, found, classes) } else { close }
            },
            _ => expected == found,
        );
    }
    verdict
}

fn infer_method(output: &Named<'_>) -> Comparison {
    let (tensor, classes) = (output.tensor, class_count(output.tensor));
    let is_scores = || {
        let name = output.name.to_lowercase();
        output.labels == Some(classes)
            || SCORE_WORDS.iter().any(|word| name.contains(word))
            || sums_to_one(tensor)
    };
    // A vector may be one score for each row of a batch, whatever its name.
    let has_classes = classes > 1 && tensor.datatype().is_float();
    let is_vector = tensor.shape().len() == 1 && output.labels != Some(classes);
    match output.classified || (has_classes && !is_vector && is_scores()) {
        true if classes > 1 => Comparison::TopClass,
        _ => Comparison::Tolerance,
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

/// Whether every pair is within the tolerance, and the largest finite difference.
fn differences<T: Number>(expected: &[T], found: &[T], share: f64) -> (bool, f64) {
    let (tolerance, mut close, mut largest) = (Tolerance::new(share, expected), true, 0.0f64);
    for (&expected, &found) in expected.iter().zip(found).filter(|(expected, found)| expected != found) {
        let (expected, found) = (expected.to_f64(), found.to_f64());
        // Large integers that differ can be equal as floats.
        close &= tolerance.allows(found, expected) && (share > 0.0 || found.is_nan());
        largest =
            Some((expected - found).abs()).filter(|it| it.is_finite()).map_or(largest, |it| it.max(largest));
    }
    (close, largest)
}

fn same_top_classes<T: Number>(expected: &[T], found: &[T], classes: usize) -> bool {
    let mut best = Vec::new();
    let mut top = |row| {
        top_k(row, 1, &mut best);
        best[0].1
    };
    expected.chunks(classes).zip(found.chunks(classes)).all(|(expected, found)| top(expected) == top(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows<T: Number>(count: i64, values: &[T]) -> Tensor {
        Tensor::from_values(smallvec::smallvec![count, values.len() as i64 / count], values.to_vec()).unwrap()
    }

    fn judge(name: &str, stable: &Tensor, candidate: &Tensor, rules: &[OutputRule]) -> Verdict {
        let named = |tensor| [Named { name, tensor, labels: None, classified: false }];
        compare(&named(stable), &named(candidate), rules)
    }

    #[test]
    fn infers_how_to_compare() {
        let nan = f32::NAN;
        for (name, stable, candidate, agreed, by_top_class) in [
            ("y", rows(1, &[0.9f32, 0.1]), rows(1, &[0.6f32, 0.4]), true, true),
            ("y", rows(2, &[0.9f32, 0.1, 0.2, 0.8]), rows(2, &[0.9f32, 0.1, 0.8, 0.2]), false, true),
            ("Logits", rows(1, &[3.0f32, -1.0]), rows(1, &[9.0f32, 2.0]), true, true),
            ("probability", rows(2, &[0.9f32, 0.1]), rows(2, &[0.6f32, 0.4]), false, false),
            (
                "probability",
                Tensor::vector(vec![0.9f32, 0.1]),
                Tensor::vector(vec![0.6f32, 0.4]),
                false,
                false,
            ),
            ("y", rows(1, &[3.0f32, -1.0]), rows(1, &[9.0f32, 2.0]), false, false),
            ("y", rows(1, &[3000.0f32, 0.0]), rows(1, &[3002.0f32, 0.0009]), true, false),
            ("y", rows(1, &[nan, f32::INFINITY]), rows(1, &[nan, f32::INFINITY]), true, false),
            ("y", rows(1, &[3e-4f32, 1e-4]), rows(1, &[1e-4f32, 3e-4]), false, false),
            ("y", rows(1, &[2.0f32, 5.0]), rows(1, &[2.0f32, nan]), false, false),
            ("y", rows(1, &[1i64 << 60]), rows(1, &[(1i64 << 60) + 1]), false, false),
            ("y", rows(1, &[1.0f32, 2.0]), rows(2, &[1.0f32, 2.0]), false, false),
            ("y", Tensor::booleans([true]), Tensor::booleans([false]), false, false),
            ("y", rows::<f32>(1, &[]), rows::<f32>(1, &[]), true, false),
        ] {
            let verdict = judge(name, &stable, &candidate, &[]);
            assert_eq!(
                (verdict.agreed, verdict.by_top_class),
                (agreed, by_top_class),
                "{stable:?} {candidate:?}"
            );
        }
    }

    #[test]
    fn a_rule_overrides_the_inference() {
        let (stable, candidate) = (rows(1, &[3.0f32, 1.0]), rows(1, &[4.0f32, 1.0]));
        for (compare, tolerance, agreed, largest_difference) in [
            (Comparison::Tolerance, None, false, 1.0),
            (Comparison::Tolerance, Some(0.5), true, 1.0),
            (Comparison::TopClass, None, true, 1.0),
            (Comparison::Ignore, None, true, 0.0),
        ] {
            let verdict =
                judge("y", &stable, &candidate, &[OutputRule { name: "y".into(), compare, tolerance }]);
            assert_eq!((verdict.agreed, verdict.largest_difference), (agreed, largest_difference));
        }
    }

    #[test]
    fn a_nan_beside_the_right_top_class_is_still_noticed() {
        let verdict = judge("logits", &rows(1, &[3.0f32, 1.0]), &rows(1, &[3.0f32, f32::NAN]), &[]);
        assert_eq!((verdict.agreed, verdict.stable_finite, verdict.candidate_finite), (true, true, false));
    }
}
