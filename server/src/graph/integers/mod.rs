//! For an engine that keeps integers in 32 bits, computes most operators on them as FP32, and checks no index:
//! whether a request's integers, and all that the graph makes of them, stay where it is exact.

mod builder;
mod formula;
mod interval;

use self::formula::Formula;
use self::interval::Interval;
use super::size::{Size, Symbols};
use super::{Parsed, Port};
use crate::tensor::Tensor;

/// A graph is refused at load unless it is exact for inputs this plain, with dynamic dimensions of this size.
const PLAIN_VALUES: Interval = Interval::new(0.0, 255.0);
const PLAIN_SIZE: i64 = 8;

#[derive(Debug)]
pub struct IntegerGuard {
    symbols: Symbols,
    /// Each comes after the tensors that it reads.
    tensors: Vec<(Formula, Vec<usize>)>,
    checks: Vec<Check>,
}

#[derive(Debug)]
struct Check {
    tensor: usize,
    /// The start of a message, up to the value: "'x' holds".
    subject: String,
    demand: Demand,
}

#[derive(Debug)]
enum Demand {
    /// With the rest of the message.
    Within(Interval, String),
    /// An index of the named operator into an axis of this length.
    Index(String, Size),
    Divisor,
}

pub fn guard(model: &Parsed, inputs: &[Port]) -> Result<IntegerGuard, String> {
    let guard = builder::build(model, inputs)?;
    let plain = |slot: usize| PLAIN_VALUES.meet(Interval::of_type(inputs[slot].datatype));
    guard.judge(|_, _| PLAIN_SIZE, plain, |demand| matches!(demand, Demand::Within(..)))?;
    Ok(guard)
}

impl IntegerGuard {
    /// Says why the engine could get these inputs wrong. It judges by each tensor's least and greatest element, so
    /// it may refuse inputs that would have done no harm.
    pub fn check(&self, inputs: &[Option<Tensor>]) -> Result<(), String> {
        let input = |slot: usize| inputs.get(slot)?.as_ref();
        let size = |slot, axis| input(slot).and_then(|tensor| tensor.shape().get(axis).copied()).unwrap_or(1);
        self.judge(size, |slot| input(slot).map_or(Interval::ANY, Interval::of_tensor), |_| true)
    }

    fn judge(
        &self,
        size: impl Fn(usize, usize) -> i64,
        input: impl Fn(usize) -> Interval,
        applies: impl Fn(&Demand) -> bool,
    ) -> Result<(), String> {
        let sizes = self.symbols.settle(size);
        let (mut intervals, mut operands) = (Vec::with_capacity(self.tensors.len()), Vec::new());
        for (formula, read) in &self.tensors {
            operands.clear();
            operands.extend(read.iter().map(|&tensor| intervals[tensor]));
            intervals.push(formula.work_out(&operands, &sizes, &input));
        }
        for Check { tensor, subject, demand } in self.checks.iter().filter(|check| applies(&check.demand)) {
            let found: Interval = intervals[*tensor];
            let breach = match demand {
                Demand::Within(allowed, because) => {
                    found.outlier(*allowed).map(|value| (value, because.clone()))
                }
                Demand::Index(operator, length) => {
                    let length = sizes.of(length) as f64;
                    let outlier = found.outlier(Interval::new(-length, length - 1.0));
                    outlier.map(|value| {
                        (value, format!("that is out of range for {operator} on an axis of {length}"))
                    })
                }
                Demand::Divisor => found.holds(0.0).then(|| (0.0, "it is a divisor".into())),
            };
            if let Some((value, because)) = breach {
                let value = if value.is_finite() { (value as i128).to_string() } else { "any number".into() };
                return Err(format!("{subject} {value}, and {because}"));
            }
        }
        Ok(())
    }
}
