//! How does a request become an answer, whatever wire it came on? And how does a version become able to give one?

mod bind;
mod classify;
mod error;
mod load;
mod request;
pub mod shadow;

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

pub use error::{Error, ErrorKind};
pub use load::{ExpectedAnswer, Loader, SampleFormat, config_datatype, made_up_inputs};
pub use request::{Classes, Input, MAX_TENSORS, Output, Request, RequestedOutput, Response, Target};

use self::bind::Selection;
use self::shadow::Witness;
use crate::engine::Outputs;
use crate::lifecycle::{Catalog, Resolved, Servable};
use crate::scheduler::{ScheduleError, Scheduler};
use crate::telemetry::Outcome;
use crate::telemetry::traces::Span;

/// Answers requests with the versions in a catalog.
pub struct Inference {
    pub catalog: Catalog,
    pub scheduler: Arc<Scheduler>,
}

impl Inference {
    /// Chooses the version that will answer.
    pub async fn resolve(
        &self,
        target: Target<'_>,
        routing_key: Option<&[u8]>,
        deadline: Option<Instant>,
    ) -> Result<Resolved, Error> {
        let resolving = self.catalog.resolve(target.model, target.selector(), routing_key);
        Ok(match deadline {
            None => resolving.await?,
            Some(deadline) => Box::pin(tokio::time::timeout_at(deadline.into(), resolving))
                .await
                .map_err(|_| ScheduleError::DeadlineExceeded)??,
        })
    }

    /// Dropping the future withdraws the request, and stops a run that nobody else waits for.
    pub async fn submit(
        &self,
        resolved: Resolved,
        request: Request,
        mut span: Option<&mut Span>,
    ) -> Result<Response, Error> {
        let servable = resolved.servable;
        if let Some(span) = &mut span {
            span.served_by(&servable.model, servable.version);
        }
        let started = Instant::now();
        let mut witness = resolved.trial.map(|trial| Witness::new(trial, &request));
        let result = self.answer(&servable, request, started, span, witness.as_deref_mut()).await;
        if let Some(witness) = &mut witness {
            witness.finish(result.as_ref().err(), &self.scheduler);
        }
        let outcome = result.as_ref().map_or_else(|error| error.kind.outcome(), |_| Outcome::Ok);
        servable.metrics.record(outcome, started, Instant::now());
        Ok(Response { servable, outputs: result? })
    }

    /// Counts a request that failed before [`Inference::submit`] against the version that it was for, if any.
    pub fn count_refusal(&self, target: Target<'_>, error: &Error) {
        if let Ok(servable) = self.catalog.peek(target.model, target.selector()) {
            let now = Instant::now();
            servable.metrics.record(error.kind.outcome(), now, now);
        }
    }

    async fn answer(
        &self,
        servable: &Arc<Servable>,
        request: Request,
        started: Instant,
        span: Option<&mut Span>,
        witness: Option<&mut Witness>,
    ) -> Result<SmallVec<[Output; 2]>, Error> {
        let bound = bind::bind(servable, request)?;
        let done = servable.runner.run(bound.work, started).await.map_err(|error| {
            match (error, bound.suspicion) {
                (ScheduleError::Run(error), Some(suspicion)) => {
                    Error::invalid(format!("{suspicion}, and {error}"))
                }
                (error, _) => error.into(),
            }
        })?;
        if let Some(span) = span {
            span.ran(done.queued, done.computed);
        }
        let selections = bound.selections;
        if let Some(witness) = witness {
            witness.ran(&selections, &done);
        }
        let (mut weight, mut memory, batched) = (0, 0, servable.interface.batched);
        for (selection, tensor) in selections.iter().zip(&done.outputs) {
            let Some(classes) = selection.classes else { continue };
            weight += classify::weight(tensor, classes, batched);
            memory += classify::memory(
                tensor,
                classes,
                batched,
                servable.interface.outputs[selection.field].longest_label,
            );
        }
        match weight {
            0 => present(servable, &selections, done.outputs),
            weight => {
                let mut charge = self.scheduler.budget().answer_charge();
                charge.grow_to(memory)?;
                let servable = servable.clone();
                let classify = move || {
                    let mut outputs = present(&servable, &selections, done.outputs)?;
                    outputs
                        .iter_mut()
                        .filter(|it| it.classified)
                        .for_each(|it| charge.attach(&mut it.tensor));
                    Ok(outputs)
                };
                self.scheduler.compute(weight, classify).await?
            }
        }
    }
}

/// Answers on this thread, outside the queue and the metrics.
pub fn infer_blocking(servable: &Servable, request: Request) -> Result<SmallVec<[Output; 2]>, Error> {
    let bound = bind::bind(servable, request)?;
    let done = servable.runner.run_blocking(&bound.work)?;
    present(servable, &bound.selections, done.outputs)
}

/// Gives the engine's outputs the form that the caller asked for.
fn present(
    servable: &Servable,
    selections: &[Selection],
    tensors: Outputs,
) -> Result<SmallVec<[Output; 2]>, Error> {
    let interface = &servable.interface;
    let mut outputs = SmallVec::new();
    for (selection, tensor) in selections.iter().zip(tensors) {
        let field = &interface.outputs[selection.field];
        let mut tensor = field.convert(tensor).map_err(|error| {
            Error::new(
                ErrorKind::Internal,
                format!("output '{}' does not fit its reshape: {error}", field.name),
            )
        })?;
        if let Some(classes) = selection.classes {
            tensor = classify::classify(
                &tensor,
                classes,
                interface.batched,
                field.labels.as_deref().unwrap_or_default(),
            )
            .map_err(|problem| Error::invalid(format!("output '{}': {problem}", field.name)))?;
        }
        let classified = selection.classes.is_some();
        outputs.push(Output { field: selection.field, requested: selection.requested, classified, tensor });
    }
    Ok(outputs)
}
