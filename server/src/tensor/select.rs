//! Top-k selection.

use std::cmp::Ordering;

use super::Number;

/// Values compared with the threshold at once; the test vectorises, and most blocks fail it whole.
const BLOCK: usize = 32;
/// How many values the first guess at a threshold looks at.
const SAMPLE: usize = 1024;

/// Fills `best` with the `k` highest values and their indices: highest first, ties by lower index, NaN last.
///
/// Linear in `values`, plus sorting the `k` results.
pub fn top_k<T: Number>(values: &[T], k: usize, best: &mut Vec<(T, usize)>) {
    best.clear();
    let k = k.min(values.len());
    if k == 0 {
        return;
    }
    let room = (2 * k).max(16);
    best.reserve(room.min(values.len()) + BLOCK);
    let mut threshold = guess_threshold(values, k);
    let (blocks, rest) = values.as_chunks::<BLOCK>();
    for number in 0..=blocks.len() {
        let exceeds =
            |block: &[T; BLOCK], least| block.iter().fold(false, |any, &value| any | (value > least));
        let block = match (blocks.get(number), threshold) {
            (Some(block), Some(least)) if !exceeds(block, least) => continue,
            (Some(block), _) => block,
            (None, _) => rest,
        };
        for (&value, index) in block.iter().zip(number * BLOCK..) {
            if threshold.map_or(!value.is_nan(), |least| value > least) {
                best.push((value, index));
                if best.len() == room {
                    threshold = Some(keep_best(best, k));
                }
            }
        }
    }
    if best.len() > k {
        keep_best(best, k);
    }
    best.sort_unstable_by(rank);
    let missing = k - best.len();
    best.extend(values.iter().copied().zip(0..).filter(|(value, _)| value.is_nan()).take(missing));
}

/// A value that at least `k` others exceed, found without branching on the data: the maxima of the columns of a
/// sample are distinct elements, so any one of them below the `k` highest will do.
fn guess_threshold<T: Number>(values: &[T], k: usize) -> Option<T> {
    let (first, others) = values[..values.len().min(SAMPLE)].as_chunks::<BLOCK>().0.split_first()?;
    let mut maxima = *first;
    for block in others {
        for (maximum, &value) in maxima.iter_mut().zip(block) {
            *maximum = if value > *maximum { value } else { *maximum };
        }
    }
    let exceeded = |least: &T| maxima.iter().filter(|&maximum| maximum > least).count() >= k;
    maxima.iter().copied().filter(exceeded).reduce(|a, b| if b > a { b } else { a })
}

/// Keeps the `k` best and returns the lowest of their values.
fn keep_best<T: Number>(best: &mut Vec<(T, usize)>, k: usize) -> T {
    let least = best.select_nth_unstable_by(k - 1, rank).1.0;
    best.truncate(k);
    least
}

fn rank<T: Number>(a: &(T, usize), b: &(T, usize)) -> Ordering {
    b.0.partial_cmp(&a.0).unwrap_or(Ordering::Equal).then(a.1.cmp(&b.1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn score() -> impl Strategy<Value = f32> {
        prop_oneof![Just(f32::NAN), Just(-0.0), (-3..3).prop_map(|tie| tie as f32), prop::num::f32::ANY]
    }

    proptest! {
        #![proptest_config(crate::tensor::seeded())]

        #[test]
        fn matches_a_stable_sort(values in prop::collection::vec(score(), 0..400), k in prop_oneof![0..8usize, 0..500usize]) {
            let (mut expected, nans): (Vec<_>, Vec<_>) = (0..values.len()).partition(|&i| !values[i].is_nan());
            expected.sort_by(|&a, &b| values[b].partial_cmp(&values[a]).unwrap());
            expected.extend(nans);
            expected.truncate(k);
            let mut best = Vec::new();
            top_k(&values, k, &mut best);
            prop_assert_eq!(best.iter().map(|&(_, index)| index).collect::<Vec<_>>(), expected);
        }
    }
}
