//! One request on its way through the scheduler.

use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::session::Need;
use super::{Charge, ScheduleError};
use crate::engine::{Inputs, Outputs, RunError};
use crate::tensor::{Stack, Tensor};

/// How long a job waits for memory before it is refused.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);

/// One request's run, already checked against the model.
#[derive(Clone, Default)]
pub struct Work {
    pub inputs: Inputs,
    /// Indices of the model's outputs.
    pub outputs: SmallVec<[usize; 4]>,
    /// How many rows it has, if they are proved independent: they may then share a run, or take several.
    pub rows: Option<usize>,
    pub deadline: Option<Instant>,
    /// Lower runs first.
    pub priority: u64,
    /// The bytes that the request is charged for already.
    pub request_bytes: usize,
    /// The bytes of text that each byte of the answer will be written as.
    pub text_growth: f32,
}

pub struct Done {
    pub outputs: Outputs,
    pub queued: Duration,
    /// The time of its runs, which other requests may have shared.
    pub computed: Duration,
    /// The rows that `computed` was spent on, other requests' included.
    pub rows: usize,
}

pub type Answer = oneshot::Receiver<Result<Done, ScheduleError>>;

pub struct Job {
    /// Unique in its lane.
    pub id: u64,
    pub work: Work,
    pub arrived: Instant,
    /// For each row, or for all of a work that cannot be divided.
    pub need: Need,
    /// Set once a run that it shared has failed.
    pub alone: bool,
    /// When it was first passed over for lack of memory.
    pub short_since: Option<Instant>,
    pub progress: Option<Box<Progress>>,
    pub reply: oneshot::Sender<Result<Done, ScheduleError>>,
}

/// The answer so far of a job that takes several runs.
pub struct Progress {
    rows: usize,
    outputs: Vec<Stack>,
    charge: Charge,
    computed: Duration,
}

impl Work {
    /// Its rows, where all of a work that cannot be divided counts as one.
    pub fn units(&self) -> usize {
        self.rows.unwrap_or(1)
    }

    pub fn input_bytes(&self) -> usize {
        self.inputs.iter().flatten().map(|input| input.data().len()).sum()
    }

    /// Both must have `rows`, which means that neither overrides an input's default.
    pub(super) fn stacks_with(&self, other: &Self) -> bool {
        let mut pairs = self.inputs.iter().flatten().zip(other.inputs.iter().flatten());
        self.outputs == other.outputs && pairs.all(|(a, b)| a.stacks_with(b))
    }
}

/// Joins the inputs of one or more requests, which must stack, row by row.
pub fn stack_inputs<'a>(requests: impl Iterator<Item = &'a Inputs> + Clone) -> Inputs {
    let column =
        |slot: usize| Tensor::stack(requests.clone().filter_map(move |inputs| inputs[slot].as_ref()));
    let first = requests.clone().next().into_iter().flatten();
    first.enumerate().map(|(slot, input)| input.as_ref().map(|_| column(slot))).collect()
}

impl Job {
    pub fn new(work: Work, arrived: Instant, need: Need) -> (Self, Answer) {
        let (reply, answer) = oneshot::channel();
        (Self { id: 0, work, arrived, need, alone: false, short_since: None, progress: None, reply }, answer)
    }

    pub fn rows_done(&self) -> usize {
        self.progress.as_ref().map_or(0, |progress| progress.rows)
    }

    pub fn has_waited_too_long(&self, now: Instant) -> bool {
        self.short_since.is_some_and(|since| now - since > MEMORY_PATIENCE)
    }

    pub fn inputs_for(&self, rows: &Range<usize>) -> Inputs {
        let part = |input: &Tensor| {
            let mut rest = input.clone();
            rest.take_rows(rows.start);
            rest.take_rows(rows.len())
        };
        self.work.inputs.iter().map(|input| input.as_ref().map(part)).collect()
    }

    /// Starts an answer that is put together from several runs, with the memory that was set aside for it.
    pub fn begin(&mut self, charge: Charge) {
        self.progress =
            Some(Progress { rows: 0, outputs: Vec::new(), charge, computed: Duration::ZERO }.into());
    }

    /// Adds the outputs of its next `rows` rows. After the last, gives the whole answer and its time.
    pub fn append(
        &mut self,
        outputs: &[Tensor],
        rows: usize,
        computed: Duration,
    ) -> Result<Option<(Outputs, Duration)>, ScheduleError> {
        let (total, progress) = (self.work.units(), self.progress.as_mut().expect("the job has begun"));
        let bytes: usize = outputs.iter().map(|output| output.data().len()).sum();
        let held: usize = progress.outputs.iter().map(Stack::bytes).sum();
        let to_come = |bytes: usize| bytes.div_ceil(rows).saturating_mul(total - progress.rows);
        progress.charge.grow_to(held.saturating_add(to_come(bytes)))?;
        if progress.outputs.is_empty() {
            progress.outputs =
                outputs.iter().map(|output| Stack::like(output, to_come(output.data().len()))).collect();
        }
        for (stack, output) in progress.outputs.iter_mut().zip(outputs) {
            if output.rows() != Some(rows) || !stack.push(output) {
                return Err(
                    RunError::Failed("an output's shape changed from one row to the next".into()).into()
                );
            }
        }
        (progress.rows, progress.computed) = (progress.rows + rows, progress.computed + computed);
        let Some(mut whole) = self.progress.take_if(|progress| progress.rows == total) else {
            return Ok(None);
        };
        let mut outputs: Outputs = whole.outputs.into_iter().map(Stack::finish).collect();
        outputs.iter_mut().for_each(|output| whole.charge.attach(output));
        Ok(Some((outputs, whole.computed)))
    }
}
