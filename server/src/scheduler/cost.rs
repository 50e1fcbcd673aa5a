//! What a version's runs have been measured to cost.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use arc_swap::ArcSwapOption;

use crate::tensor::Tensor;

/// A run this short costs other connections less than a hop to a worker would cost its own caller, many times over.
const SHORT: Duration = Duration::from_micros(250);
/// A run on a connection's thread that takes longer than this is an overrun.
const OVERRUN: Duration = Duration::from_millis(2);
/// An overrun adds this much doubt, and a short run removes one. Being descheduled now and then does no harm.
const DOUBT_PER_OVERRUN: u32 = 64;
const DOUBT_LIMIT: u32 = 2 * DOUBT_PER_OVERRUN;

pub struct Cost {
    /// False for graphs whose cost depends on their inputs' values.
    predictable: bool,
    /// The size of each input in the largest run that was short.
    short_sizes: ArcSwapOption<Vec<usize>>,
    doubt: AtomicU32,
    /// A moving average over runs on workers, as the bits of an `f64`.
    seconds_per_unit: AtomicU64,
    /// The size of the last run that it learnt from.
    last_size: AtomicUsize,
}

impl Cost {
    pub fn new(predictable: bool) -> Self {
        Self {
            predictable,
            short_sizes: None.into(),
            doubt: 0.into(),
            seconds_per_unit: 0.into(),
            last_size: 0.into(),
        }
    }

    /// Whether these inputs are no larger than some that were measured to be short.
    pub fn is_short(&self, inputs: &[Option<Tensor>]) -> bool {
        let within =
            |known: &Arc<Vec<usize>>| sizes(inputs).zip(known.iter()).all(|(size, &known)| size <= known);
        self.doubt.load(Relaxed) <= DOUBT_LIMIT && self.short_sizes.load().as_ref().is_some_and(within)
    }

    /// The time of a run if cost grew in step with size; zero until one has been measured.
    pub fn estimate(&self, inputs: &[Option<Tensor>]) -> Duration {
        self.time_for(total(inputs))
    }

    /// Like `estimate`, but never scaled up from a smaller run, whose cost may have been mostly fixed.
    pub fn least_time(&self, inputs: &[Option<Tensor>]) -> Duration {
        self.time_for(total(inputs).min(self.last_size.load(Relaxed)))
    }

    fn time_for(&self, size: usize) -> Duration {
        Duration::from_secs_f64(
            (f64::from_bits(self.seconds_per_unit.load(Relaxed)) * size as f64).min(3600.0),
        )
    }

    /// Learns from a run on a worker or in warm-up.
    pub fn measured(&self, inputs: &[Option<Tensor>], took: Duration) {
        let (old, new) =
            (f64::from_bits(self.seconds_per_unit.load(Relaxed)), took.as_secs_f64() / total(inputs) as f64);
        // Delays only ever add time, so a quicker run is believed at once.
        let average = if old == 0.0 || new < old / 2.0 { new } else { old + (new - old) / 4.0 };
        // Where values set the cost, one slow run says little about the next.
        let average = if self.predictable || old == 0.0 { average } else { average.min(2.0 * old) };
        self.seconds_per_unit.store(average.to_bits(), Relaxed);
        self.last_size.store(total(inputs), Relaxed);
        if self.predictable && took <= SHORT {
            self.reassure();
            let known = self.short_sizes.load().as_ref().map_or(0, |known| known.iter().sum());
            if total(inputs) > known {
                self.short_sizes.store(Some(Arc::new(sizes(inputs).collect())));
            }
        }
    }

    /// Learns from a run that was stopped after `took`, which says only that it would have taken longer.
    pub fn cut_short(&self, inputs: &[Option<Tensor>], took: Duration) {
        if took > self.estimate(inputs).max(SHORT) {
            self.measured(inputs, took);
        }
    }

    /// Learns from a run of `requests` merged requests on a connection's thread.
    pub fn ran_inline(&self, requests: usize, took: Duration) {
        if took <= OVERRUN + SHORT * (requests as u32 - 1) {
            self.reassure();
        } else if self.doubt.fetch_add(DOUBT_PER_OVERRUN, Relaxed) + DOUBT_PER_OVERRUN > DOUBT_LIMIT {
            self.doubt.store(4 * DOUBT_LIMIT, Relaxed);
            self.short_sizes.store(None);
        }
    }

    fn reassure(&self) {
        self.doubt.fetch_update(Relaxed, Relaxed, |doubt| doubt.checked_sub(1)).ok();
    }
}

fn sizes(inputs: &[Option<Tensor>]) -> impl Iterator<Item = usize> {
    inputs.iter().map(|input| input.as_ref().map_or(0, |tensor| tensor.extent().max(tensor.data().len())))
}

fn total(inputs: &[Option<Tensor>]) -> usize {
    sizes(inputs).sum::<usize>().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(count: usize) -> [Option<Tensor>; 1] {
        [Some(Tensor::vector(vec![0f32; count]))]
    }

    #[test]
    fn only_inputs_no_larger_than_a_short_run_are_short() {
        let cost = Cost::new(true);
        assert!(!cost.is_short(&floats(1)));
        cost.measured(&floats(8), SHORT);
        cost.measured(&floats(64), OVERRUN);
        assert!(cost.is_short(&floats(8)));
        assert!(!cost.is_short(&floats(9)));
        assert!(
            !cost.is_short(&[Some(Tensor::from_values::<f32>([0, 1 << 30][..].into(), vec![]).unwrap())])
        );
    }

    #[test]
    fn a_cost_that_depends_on_values_is_never_short() {
        let cost = Cost::new(false);
        cost.measured(&floats(8), Duration::ZERO);
        assert!(!cost.is_short(&floats(8)));
    }

    #[test]
    fn a_cost_that_depends_on_values_is_estimated_without_trusting_one_slow_run() {
        let (cost, second) = (Cost::new(false), Duration::from_secs(1));
        cost.measured(&floats(8), second);
        assert_eq!(cost.estimate(&floats(8)), second);
        cost.measured(&floats(8), 1000 * second);
        assert_eq!(cost.estimate(&floats(8)), 2 * second);
    }

    #[test]
    fn a_small_run_does_not_condemn_a_large_one() {
        let (cost, second) = (Cost::new(true), Duration::from_secs(1));
        cost.measured(&floats(8), second);
        assert_eq!([cost.least_time(&floats(800)), cost.least_time(&floats(4))], [second, second / 2]);
    }

    #[test]
    fn repeated_overruns_end_trust_until_it_is_earned_again() {
        let cost = Cost::new(true);
        cost.measured(&floats(8), SHORT);
        cost.ran_inline(1, 2 * OVERRUN);
        assert!(cost.is_short(&floats(8)));
        (0..2).for_each(|_| cost.ran_inline(1, 2 * OVERRUN));
        cost.measured(&floats(8), SHORT);
        assert!(!cost.is_short(&floats(8)));
        (0..1000).for_each(|_| cost.measured(&floats(8), SHORT));
        assert!(cost.is_short(&floats(8)));
    }
}
