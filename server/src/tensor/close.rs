//! When two answers count as the same.

use super::Number;

/// Judges floats against those of one expected tensor.
#[derive(Clone, Copy)]
pub struct Tolerance {
    share: f64,
    /// Values smaller than this are allowed as much as it is.
    floor: f64,
}

impl Tolerance {
    /// Allows `share` of each expected value. Values near zero get that share of 1, or of the tensor's largest
    /// value if that is less, so that a tensor of small values cannot match just anything.
    pub fn new<T: Number>(share: f64, expected: &[T]) -> Self {
        let sizes = expected.iter().map(|value| value.to_f64().abs()).filter(|size| size.is_finite());
        Self { share, floor: sizes.fold(0.0, f64::max).min(1.0) }
    }

    pub fn allows(self, found: f64, expected: f64) -> bool {
        found == expected
            || (found.is_nan() && expected.is_nan())
            || (expected.is_finite()
                && (found - expected).abs() <= self.share * expected.abs().max(self.floor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_are_judged_against_their_own_tensor() {
        assert!(!Tolerance::new(1e-3, &[3e-4, 1e-4]).allows(3e-4, 1e-4));
        assert!(Tolerance::new(1e-3, &[0.9, 1e-4]).allows(3e-4, 1e-4));
        assert!(!Tolerance::new(1e-3, &[900.0, 1e-4]).allows(0.1, 1e-4));
        assert!(!Tolerance::new(1e-3, &[f64::INFINITY]).allows(1.0, f64::INFINITY));
    }
}
