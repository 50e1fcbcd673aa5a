//! Gathers the evidence for shadows and canaries. Nothing here can change or fail an answer, and nothing of
//! a request is kept or logged.

mod compare;
mod timing;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use baton_rollout::{Step, Tally};

pub use self::compare::{Named, compare};
use super::bind::{self, Selection};
use super::{Error, ErrorKind, Request};
use crate::engine::Outputs;
use crate::lifecycle::{Comparison, Role, Servable, Trial};
use crate::scheduler::{Done, Scheduler};
use crate::tensor::Tensor;

/// One request that counts towards a comparison.
pub(super) struct Witness {
    trial: Trial,
    /// Kept where the other version may have to run it.
    request: Option<Request>,
    run: Option<Run>,
    finished: bool,
}

/// What one version's engine made of a request.
struct Run {
    selections: Vec<Selection>,
    outputs: Outputs,
    computed: Duration,
    /// Other requests' included.
    rows: usize,
}

impl Witness {
    pub fn new(trial: Trial, request: &Request) -> Box<Self> {
        let request = (trial.role != Role::Baseline).then(|| request.clone());
        Box::new(Self { trial, request, run: None, finished: false })
    }

    /// Notes the engine's outputs, before classification changes their form.
    pub fn ran(&mut self, selections: &[Selection], done: &Done) {
        self.run = Some(Run {
            selections: selections.to_vec(),
            outputs: done.outputs.clone(),
            computed: done.computed,
            rows: done.rows,
        });
    }

    /// Counts the request, given how it ended.
    pub fn finish(&mut self, error: Option<&Error>, scheduler: &Arc<Scheduler>) {
        self.finished = true;
        let comparison = &self.trial.comparison;
        match (self.trial.role, error.map(|error| error.kind), self.run.take(), self.request.take()) {
            (Role::Shadowed, None, Some(run), Some(request)) => {
                later(scheduler, comparison, move |comparison| shadow(comparison, request, &run));
            }
            (_, None, Some(run), request) => {
                let finite = run.outputs.iter().all(Tensor::is_finite);
                self.count(|tally| tally.record_answer(finite));
                request.into_iter().for_each(|request| timing::sample(comparison, request));
            }
            (_, Some(ErrorKind::Internal | ErrorKind::DeadlineExceeded), ..) => {
                self.count(Tally::record_error)
            }
            // The mistake is the caller's only if the stable version refuses the request too.
            (Role::Canary, Some(ErrorKind::Invalid | ErrorKind::TooLarge), None, Some(request)) => {
                later(scheduler, comparison, |comparison| {
                    if attempt(&comparison.stable, request).is_ok() {
                        comparison.evidence.lock().candidate.record_error();
                    }
                })
            }
            _ => {}
        }
    }

    /// A shadowed request is counted only together with its copy.
    fn count(&self, record: impl FnOnce(&mut Tally)) {
        let evidence = &self.trial.comparison.evidence;
        match self.trial.role {
            Role::Canary => record(&mut evidence.lock().candidate),
            Role::Baseline => record(&mut evidence.lock().stable),
            Role::Shadowed => {}
        }
    }
}

/// A caller that gave up counts as an error, on either side. A canary that hangs would leave no trace otherwise.
impl Drop for Witness {
    fn drop(&mut self) {
        if !self.finished {
            self.count(Tally::record_error);
        }
    }
}

/// Runs `work` after this thread has sent the caller's answer, if a core is free then.
fn later(
    scheduler: &Arc<Scheduler>,
    comparison: &Arc<Comparison>,
    work: impl FnOnce(&Comparison) + Send + 'static,
) {
    struct Turn(Arc<Comparison>);
    impl Drop for Turn {
        fn drop(&mut self) {
            self.0.copying.store(false, Release);
        }
    }

    if comparison.copying.swap(true, Acquire) {
        comparison.evidence.lock().dropped += 1;
        return;
    }
    let (scheduler, evidence, turn) =
        (scheduler.clone(), comparison.evidence.clone(), Turn(comparison.clone()));
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        let started = scheduler.spawn_if_idle(move || {
            let turn = turn;
            work(&turn.0);
        });
        evidence.lock().dropped += u64::from(!started);
    });
}

fn attempt(servable: &Servable, request: Request) -> Result<Run, Error> {
    let bound = bind::bind(servable, request)?;
    let Done { outputs, computed, rows, .. } = servable.runner.run_blocking(&bound.work)?;
    Ok(Run { selections: bound.selections.into_vec(), outputs, computed, rows })
}

fn shadow(comparison: &Comparison, request: Request, stable: &Run) {
    let Step::Shadow { outputs: rules, .. } = &comparison.step else { return };
    let expected = stable.named(&comparison.stable);
    let candidate = match attempt(&comparison.candidate, request.clone()) {
        // Other work holds the memory just now, which says nothing of the candidate.
        Err(error) if error.kind == ErrorKind::Overloaded => return comparison.evidence.lock().dropped += 1,
        outcome => outcome.ok(),
    };
    let found = candidate.as_ref().map(|run| run.named(&comparison.candidate));
    let verdict = compare(&expected, found.as_deref().unwrap_or_default(), rules);
    // The copy ran alone, so a run that the stable version shared with other requests is no measure of it.
    let wants_timing = comparison.evidence.lock().wants_timing();
    let stable_time = match &candidate {
        Some(copy) if copy.rows == stable.rows => Some(stable.computed),
        Some(_) if wants_timing => attempt(&comparison.stable, request).ok().map(|alone| alone.computed),
        _ => None,
    };

    let evidence = &mut *comparison.evidence.lock();
    evidence.stable.record_answer(verdict.stable_finite);
    evidence.rows += verdict.rows as u64;
    evidence.by_top_class |= verdict.by_top_class;
    evidence.by_tags |= verdict.by_tags;
    let Some(candidate) = candidate else { return evidence.candidate.record_error() };
    evidence.candidate.record_answer(verdict.candidate_finite);
    evidence.agreed += u64::from(verdict.agreed());
    evidence.agreed_rows += verdict.agreed_rows as u64;
    evidence.largest_difference = evidence.largest_difference.max(verdict.largest_difference);
    if let Some(stable_time) = stable_time {
        evidence.record_times(stable_time, candidate.computed);
    }
}

impl Run {
    fn named<'a>(&'a self, servable: &'a Servable) -> Vec<Named<'a>> {
        let name = |(selection, tensor): (&Selection, &'a _)| {
            Named::of(servable, selection.field, tensor, selection.classes.is_some())
        };
        self.selections.iter().zip(&self.outputs).map(name).collect()
    }
}
