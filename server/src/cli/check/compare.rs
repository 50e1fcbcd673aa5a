//! The same samples on each engine and precision, judged as a shadow would judge them.

use baton_rollout::{Device, Engine, Failure, OutputRule, Precision, Reason, Runtime};
use serde::Serialize;
use smallvec::SmallVec;

use super::measure::{Measured, Speed};
use crate::cli::workbench::{Found, Workbench};
use crate::inference::shadow::{self, Named};
use crate::inference::{Error, Output, Request, infer_blocking};
use crate::lifecycle::Servable;

/// A smaller gain is within the noise of so short a timing.
const MIN_SPEEDUP: f64 = 1.1;

#[derive(Clone, Copy)]
pub struct Rules {
    pub min_agreement: f64,
    pub tolerance: Option<f64>,
}

#[derive(Serialize)]
pub struct Comparison {
    /// The first is the reference.
    pub runtimes: Vec<Contender>,
    /// The fastest whose answers hold.
    pub recommended: Choice,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Choice {
    pub engine: Engine,
    pub precision: Precision,
    pub device: Device,
}

impl Choice {
    fn of(runtime: &Runtime) -> Self {
        Self { engine: runtime.engine, precision: runtime.precision, device: runtime.device }
    }

    fn on_cpu() -> impl Iterator<Item = Self> {
        Runtime::supported().filter(|runtime| runtime.device == Device::Cpu).map(|runtime| Self::of(&runtime))
    }

    pub fn runtime(self) -> Runtime {
        Runtime { engine: self.engine, precision: self.precision, device: self.device, ..Runtime::default() }
    }
}

#[derive(Serialize)]
pub struct Contender {
    #[serde(flatten)]
    pub choice: Choice,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Ran(Score),
    Failed(Failure),
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub seconds_per_request: f64,
    pub memory_bytes: u64,
    /// Samples on which every output agreed with the reference.
    pub agreed: usize,
    /// The rows of all the samples, and those that agreed.
    pub rows: usize,
    pub agreed_rows: usize,
    pub by_top_class: bool,
    pub largest_difference: f64,
}

pub fn run(
    bench: &Workbench,
    found: &Found,
    (runtime, reference): (&Runtime, &Measured),
    samples: &[Request],
    rules: Rules,
) -> Comparison {
    let first = Choice::of(runtime);
    let score = |loaded: &Measured| {
        score(bench, &reference.servable, loaded, samples, rules.tolerance)
            .map_err(|error| Failure::new(Reason::WarmupFailed, format!("a sample failed: {error}")))
    };
    let contend = |choice: Choice| {
        let scored = match choice == first {
            true => score(reference),
            false => Measured::load(bench, found, reference.servable.bundle.clone(), &choice.runtime())
                .and_then(|it| score(&it)),
        };
        Contender { choice, outcome: scored.map_or_else(Outcome::Failed, Outcome::Ran) }
    };
    let choices = std::iter::once(first).chain(Choice::on_cpu().filter(|choice| *choice != first));
    let runtimes: Vec<_> = choices.map(contend).collect();
    Comparison { recommended: recommend(&runtimes, rules.min_agreement), runtimes }
}

fn score(
    bench: &Workbench,
    reference: &Servable,
    candidate: &Measured,
    samples: &[Request],
    tolerance: Option<f64>,
) -> Result<Score, Error> {
    let floats =
        reference.interface.outputs.iter().filter(|it| tolerance.is_some() && it.datatype.is_float());
    let compare = baton_rollout::Comparison::Tolerance;
    let rules: Vec<_> =
        floats.map(|output| OutputRule { name: output.name.clone(), compare, tolerance }).collect();
    let mut score = Score { memory_bytes: candidate.memory_bytes, ..Score::default() };
    for sample in samples {
        let (expected, found) = (scores(reference, sample)?, scores(&candidate.servable, sample)?);
        let verdict = shadow::compare(
            &named(reference, sample, &expected),
            &named(&candidate.servable, sample, &found),
            &rules,
        );
        let is_sound = verdict.candidate_finite || !verdict.stable_finite;
        score.agreed += usize::from(verdict.agreed() && is_sound);
        score.rows += verdict.rows;
        score.agreed_rows += if is_sound { verdict.agreed_rows } else { 0 };
        score.by_top_class |= verdict.by_top_class || verdict.by_tags;
        score.largest_difference = score.largest_difference.max(verdict.largest_difference);
    }
    score.seconds_per_request = Speed::of(bench, &candidate.servable, samples)?.seconds_per_request;
    Ok(score)
}

/// The outputs as numbers, even where the sample asks for top classes.
fn scores(servable: &Servable, sample: &Request) -> Result<SmallVec<[Output; 2]>, Error> {
    let mut request = sample.clone();
    request.outputs.iter_mut().for_each(|output| output.classes = None);
    infer_blocking(servable, request)
}

fn named<'a>(servable: &'a Servable, sample: &Request, outputs: &'a [Output]) -> Vec<Named<'a>> {
    let name = |output: &'a Output| {
        let classified = output.requested.is_some_and(|index| sample.outputs[index].classes.is_some());
        Named::of(servable, output.field, &output.tensor, classified)
    };
    outputs.iter().map(name).collect()
}

/// Each runtime must clearly beat the best before it, so a tie goes to the reference and then to FP32.
fn recommend(runtimes: &[Contender], min_agreement: f64) -> Choice {
    let mut best = (runtimes[0].choice, f64::INFINITY);
    for (index, Contender { choice, outcome }) in runtimes.iter().enumerate() {
        if let Outcome::Ran(score) = outcome
            && (index == 0 || score.agreed_rows as f64 / score.rows as f64 >= min_agreement)
            && score.seconds_per_request * MIN_SPEEDUP <= best.1
        {
            best = (*choice, score.seconds_per_request);
        }
    }
    best.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recommends_the_clearly_fastest_whose_answers_hold() {
        let choices = Vec::from_iter(Choice::on_cpu());
        for (scores, winner) in [
            ([Some((10.0, 100)), Some((8.0, 100)), Some((4.0, 98))], 2),
            ([Some((10.0, 100)), Some((8.0, 100)), Some((4.0, 97))], 1),
            ([Some((10.0, 100)), Some((8.0, 100)), Some((7.5, 100))], 1),
            ([Some((10.0, 100)), Some((9.5, 100)), None], 0),
            // A model that draws random numbers does not even agree with itself.
            ([Some((10.0, 0)), Some((20.0, 100)), Some((1.0, 0))], 0),
        ] {
            let contender = |(choice, score): (&Choice, Option<(f64, usize)>)| {
                let ran = |(seconds_per_request, agreed_rows)| {
                    Outcome::Ran(Score { seconds_per_request, agreed_rows, rows: 100, ..Score::default() })
                };
                let unavailable = Outcome::Failed(Failure::new(Reason::RuntimeUnavailable, ""));
                Contender { choice: *choice, outcome: score.map_or(unavailable, ran) }
            };
            let runtimes: Vec<_> = choices.iter().zip(scores).map(contender).collect();
            assert_eq!(recommend(&runtimes, 0.98), choices[winner], "{scores:?}");
        }
    }
}
