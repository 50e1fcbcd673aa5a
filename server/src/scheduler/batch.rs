//! Choosing waiting requests that can share a run, and merging and splitting their tensors.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::{Done, ScheduleError, Work};
use crate::engine::{Inputs, Interrupt, Outputs};
use crate::tensor::Tensor;

/// How far down the queue to look for requests of the same shape.
const LOOKAHEAD: usize = 512;

pub struct Job {
    pub work: Work,
    pub arrived: Instant,
    pub interrupt: Option<Arc<Interrupt>>,
    pub reply: oneshot::Sender<Result<Done, ScheduleError>>,
}

pub type Batch = SmallVec<[Job; 1]>;

/// Adds to `first` the waiting jobs that stack with it, up to `max_rows` and for as long as `fits` agrees.
pub fn gather(
    first: Job,
    waiting: &mut VecDeque<Job>,
    max_rows: usize,
    mut fits: impl FnMut(&Job) -> bool,
) -> Batch {
    let mut room = first.work.rows.filter(|&rows| rows > 0).map_or(0, |rows| max_rows.saturating_sub(rows));
    let mut batch = Batch::from_buf([first]);
    let mut index = 0;
    while room > 0 && index < waiting.len().min(LOOKAHEAD) {
        let job = &waiting[index];
        match job.work.rows {
            Some(rows)
                if (1..=room).contains(&rows)
                    && stacks(&batch[0].work, &job.work)
                    && !job.reply.is_closed() =>
            {
                if !fits(job) {
                    break;
                }
                room -= rows;
                batch.extend(waiting.remove(index));
            }
            _ => index += 1,
        }
    }
    batch
}

/// Both have `rows`, which means that neither overrides an input's default.
fn stacks(a: &Work, b: &Work) -> bool {
    a.outputs == b.outputs
        && a.inputs.iter().flatten().zip(b.inputs.iter().flatten()).all(|(a, b)| a.stacks_with(b))
}

/// Joins the inputs of one or more requests, which must stack, row by row.
pub fn stack_inputs<'a>(requests: impl Iterator<Item = &'a Inputs> + Clone) -> Inputs {
    let column =
        |slot: usize| Tensor::stack(requests.clone().filter_map(move |inputs| inputs[slot].as_ref()));
    let first = requests.clone().next().into_iter().flatten();
    first.enumerate().map(|(slot, input)| input.as_ref().map(|_| column(slot))).collect()
}

/// Takes one job's rows off the front of merged outputs.
pub fn split_off(outputs: &mut Outputs, job: &Job) -> Outputs {
    outputs.iter_mut().map(|output| output.take_rows(job.work.rows.unwrap_or(1))).collect()
}

pub fn rows(batch: &[Job]) -> usize {
    batch.iter().map(|job| job.work.rows.unwrap_or(1)).sum()
}
