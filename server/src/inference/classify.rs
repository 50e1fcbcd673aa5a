//! The classification extension: an output's top scores as `value:index[:label]` strings.

use std::io::Write;

use smallvec::smallvec;

use super::Classes;
use crate::tensor::{DataType, Number, Shape, StringsBuilder, Tensor, top_k, with_number};

const MAX_CLASSES: usize = 1_000_000;
/// For a score, an index and a length, without the label.
const CLASS_BYTES: usize = 32;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ClassifyError {
    #[error("classification takes at most 1,000,000 elements a row, and this has {0}")]
    TooManyClasses(usize),
    #[error("classification needs numbers, not {0}")]
    NotNumbers(DataType),
}

pub fn classify(
    scores: &Tensor,
    classes: Classes,
    batched: bool,
    labels: &[String],
) -> Result<Tensor, ClassifyError> {
    let (mut shape, row) = layout(scores, classes, batched);
    if row > MAX_CLASSES {
        return Err(ClassifyError::TooManyClasses(row));
    }
    let count = classes.count.min(row);
    shape.push(count as i64);
    let strings = with_number!(scores.datatype(),
        T => describe_rows(scores.values::<T>(), row, count, labels),
        _ => return Err(ClassifyError::NotNumbers(scores.datatype())),
    );
    Ok(strings.finish().reshaped(shape).expect("each row gave `count` strings"))
}

/// The work of classifying, in bytes of text that would take as long to parse.
pub fn weight(scores: &Tensor, classes: Classes, batched: bool) -> usize {
    scores.len() / 2 + class_count(scores, classes, batched) * 100
}

/// About the most memory that classifying takes.
pub fn memory(scores: &Tensor, classes: Classes, batched: bool, longest_label: usize) -> usize {
    // Ranking takes room for a row's scores too.
    class_count(scores, classes, batched) * (CLASS_BYTES + longest_label) + scores.data().len()
}

fn class_count(scores: &Tensor, classes: Classes, batched: bool) -> usize {
    let row = layout(scores, classes, batched).1.max(1);
    scores.len() / row * classes.count.min(row)
}

/// The dimensions that are kept, and the number of scores ranked together.
fn layout(scores: &Tensor, classes: Classes, batched: bool) -> (Shape, usize) {
    let shape = scores.shape();
    let kept =
        if classes.last_axis { shape.len().saturating_sub(1) } else { usize::from(batched).min(shape.len()) };
    let mut outer: Shape = smallvec![];
    outer.extend_from_slice(&shape[..kept]);
    (outer, shape[kept..].iter().product::<i64>() as usize)
}

fn describe_rows<T: Number>(scores: &[T], row: usize, count: usize, labels: &[String]) -> StringsBuilder {
    let rows = scores.chunks(row.max(1));
    // Outgrowing a large buffer would take a copy of it, and room that is never written to costs nothing.
    let many = rows.len() * count > labels.len();
    let label = if many { labels.iter().map(String::len).max().unwrap_or(0) } else { 0 };
    let mut strings = StringsBuilder::with_capacity(rows.len() * count * (CLASS_BYTES + label));
    let mut best = Vec::new();
    for scores in rows {
        top_k(scores, count, &mut best);
        for &(score, index) in &best {
            strings.push_with(|out| {
                write_score(out, score);
                out.push(b':');
                out.extend_from_slice(itoa::Buffer::new().format(index).as_bytes());
                if let Some(label) = labels.get(index).filter(|label| !label.is_empty()) {
                    out.push(b':');
                    out.extend_from_slice(label.as_bytes());
                }
            });
        }
    }
    strings
}

/// The shortest decimal that reads back as `score`, with no exponent.
fn write_score<T: Number>(out: &mut Vec<u8>, score: T) {
    let written = match T::DATATYPE {
        _ if score.is_nan() => out.write_all(b"nan"),
        // `half` prints through f32, which gives 3.3 as 3.3007812.
        DataType::Fp16 | DataType::Bf16 => {
            let exact = score.to_f64();
            let mut rounded = (0..5).filter_map(|digits| format!("{exact:.digits$e}").parse::<f64>().ok());
            write!(out, "{}", rounded.find(|&short| T::from_f64(short) == score).unwrap_or(exact))
        }
        // The quick formatter is right for all but the scores that it would give an exponent.
        DataType::Fp32 if (1e-4..1e7).contains(&score.to_f64().abs()) => {
            let mut buffer = zmij::Buffer::new();
            let text = buffer.format_finite(score.to_f64() as f32);
            out.write_all(text.strip_suffix(".0").unwrap_or(text).as_bytes())
        }
        _ => write!(out, "{score}"),
    };
    written.expect("writing to memory cannot fail");
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    fn top(
        scores: Tensor,
        count: usize,
        last_axis: bool,
        batched: bool,
        labels: &[&str],
    ) -> (Vec<i64>, Vec<String>) {
        let labels: Vec<_> = labels.iter().map(|label| label.to_string()).collect();
        let classes = classify(&scores, Classes { count, last_axis }, batched, &labels).unwrap();
        (
            classes.shape().to_vec(),
            classes.strings().map(|text| String::from_utf8(text.to_vec()).unwrap()).collect(),
        )
    }

    fn flat<T: Number>(scores: &[T], count: usize, labels: &[&str]) -> Vec<String> {
        top(Tensor::vector(scores.to_vec()), count, false, false, labels).1
    }

    #[test]
    fn scores_take_their_shortest_form() {
        assert_eq!(flat(&[1.1f32, 3.3, 0.5, 2.4], 2, &[]), ["3.3:1", "2.4:3"]);
        assert_eq!(flat(&[1f32, 5.0, 10.0, 4.0], 2, &["", "pickle", "apple"]), ["10:2:apple", "5:1:pickle"]);
        assert_eq!(
            flat(&[f32::NAN, 1e-7, f32::NEG_INFINITY], 9, &["", ""]),
            ["0.0000001:1", "-inf:2", "nan:0"]
        );
        assert_eq!(flat(&[f16::from_f32(3.3), f16::INFINITY], 2, &[]), ["inf:1", "3.3:0"]);
        assert_eq!(flat(&[bf16::from_f32(0.1)], 1, &[]), ["0.1:0"]);
        assert_eq!(flat(&[u64::MAX], 1, &[]), ["18446744073709551615:0"]);
    }

    #[test]
    fn no_score_has_an_exponent_or_loses_a_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        for score in (0..20_000).map(|_| (random.f32() - 0.5) * 10f32.powi(random.i32(-8..12))) {
            let text = flat(&[score], 1, &[]).remove(0).replace(":0", "");
            assert_eq!((text.parse(), text.len()), (Ok(score), score.to_string().len()), "{text}");
        }
    }

    #[test]
    fn the_shape_follows_batching_and_the_axis() {
        let shape = |shape: &[i64], last_axis, batched| {
            let scores =
                Tensor::from_values(shape.into(), vec![0i8; shape.iter().product::<i64>() as usize]).unwrap();
            top(scores, 5, last_axis, batched, &[]).0
        };
        assert_eq!(shape(&[2, 3, 4], false, false), [5]);
        assert_eq!(shape(&[2, 3, 4], false, true), [2, 5]);
        assert_eq!(shape(&[2, 3, 4], true, true), [2, 3, 4]);
        assert_eq!(shape(&[2, 0], false, true), [2, 0]);
        assert_eq!(shape(&[], true, true), [1]);
    }
}
