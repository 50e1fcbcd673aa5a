//! Which rows of which jobs run together. It reads no clock and no budget, and changes nothing.

use std::ops::Range;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::job::{Job, Work};
use super::session::Need;

/// How far down the queue to look for requests of the same shape.
const LOOKAHEAD: usize = 512;
/// A job goes ahead of one that has more than this many times its work left.
const LIKE_SIZE: usize = 2;

pub struct Limits<'a> {
    /// The most rows and jobs in a merged run. With 1, nothing is merged.
    pub rows: usize,
    pub jobs: usize,
    /// The memory that one run should keep to. Only a job that cannot be divided further takes more.
    pub run_bytes: usize,
    /// The memory that a run could be given now, and how much of that its answers could go on holding.
    pub free_bytes: usize,
    pub free_for_answers: usize,
    /// Scratch memory that the engine has already.
    pub kept_bytes: usize,
    pub pace: Option<Pace<'a>>,
}

/// Keeps a merged run from making its callers late.
pub struct Pace<'a> {
    pub now: Instant,
    pub longest: Duration,
    pub estimate: &'a dyn Fn(&Work) -> Duration,
}

#[derive(Debug, PartialEq)]
pub struct Run {
    /// Indices, rising.
    pub jobs: SmallVec<[usize; 8]>,
    /// Set if the run takes only these rows of its one job.
    pub part: Option<Range<usize>>,
    /// The memory to set aside before it starts, and how much of that is for answers.
    pub bytes: usize,
    pub answers: usize,
}

/// The runs that answer `jobs`, in order: small jobs merged, and large ones split. A job that there is no memory for
/// now is left out, and holds nothing else back.
pub fn plan_runs<'a>(jobs: &'a [Job], limits: &'a Limits) -> impl Iterator<Item = Run> {
    let mut planned: SmallVec<[usize; 64]> = smallvec![0; jobs.len()];
    std::iter::from_fn(move || {
        let done = |index: usize| jobs[index].rows_done() + planned[index];
        let open = || (0..jobs.len()).filter(|&index| done(index) < jobs[index].work.units());
        // Jobs of like size that took turns would all finish late, so one waits for another that has begun.
        let mut begun: Option<Vec<usize>> = None;
        let mut waits = |index: usize| {
            let left = |index: usize| jobs[index].need.times(jobs[index].work.units() - done(index)).run;
            let ahead = |&other: &usize| {
                jobs[other].work.priority <= jobs[index].work.priority
                    && left(other) / LIKE_SIZE <= left(index)
            };
            begun.get_or_insert_with(|| open().filter(|&index| done(index) > 0).collect()).iter().any(ahead)
        };
        let mut runs = open().map(|index| first_run(&jobs[index], index, done(index), limits));
        let mut run =
            runs.find(|run| limits.have_room_for(run) && !(run.begins_split() && waits(run.jobs[0])))?;
        if run.part.is_none() {
            merge(&mut run, jobs, limits, |index| done(index) == 0);
        }
        for &index in &run.jobs {
            planned[index] += run.part.as_ref().map_or(jobs[index].work.units(), Range::len);
        }
        Some(run)
    })
}

/// The next run of one job by itself, when `done` of its rows are answered.
pub fn first_run(job: &Job, index: usize, done: usize, limits: &Limits) -> Run {
    let (need, total) = (job.need, job.work.units());
    let rest = total - done;
    // Splitting cannot make the answer smaller.
    let splits = done > 0 || (total > 1 && need.times(total).scratch() > limits.run_bytes);
    let most = if splits { (limits.run_bytes / need.run.max(1)).max(1) } else { rest };
    let rows = rest.div_ceil(rest.div_ceil(most));
    // A part's answer is copied into the whole one, which is charged from the first part on.
    let answers = if done == 0 { need.times(total).answer } else { 0 };
    let bytes = need.times(rows).charge(limits.kept_bytes).saturating_add(if splits { answers } else { 0 });
    Run { jobs: smallvec![index], part: splits.then_some(done..done + rows), bytes, answers }
}

/// Adds the later jobs that stack with the run's one, for as long as the limits allow.
fn merge(run: &mut Run, jobs: &[Job], limits: &Limits, untouched: impl Fn(usize) -> bool) {
    let first = &jobs[run.jobs[0]];
    let Some(mut rows) = first.work.rows.filter(|&rows| rows < limits.rows && !first.alone) else { return };
    let mut need = first.need.times(rows);
    let (mut copied, mut deadline) = (first.work.input_bytes(), first.work.deadline);
    let mut time = limits.pace.as_ref().map_or(Duration::ZERO, |pace| (pace.estimate)(&first.work));
    for (index, job) in jobs.iter().enumerate().skip(run.jobs[0] + 1).take(LOOKAHEAD) {
        if rows == limits.rows || run.jobs.len() >= limits.jobs {
            return;
        }
        let joins = |&more: &usize| {
            more <= limits.rows - rows
                && job.need.run.saturating_mul(more) <= limits.run_bytes.saturating_sub(need.run)
                && !job.alone
                && untouched(index)
                && first.work.stacks_with(&job.work)
        };
        let Some(more) = job.work.rows.filter(joins) else { continue };
        (rows, copied) = (rows + more, copied + job.work.input_bytes());
        need = Need { run: need.run + job.need.run * more, answer: need.answer + job.need.answer * more };
        let bytes = need.charge(limits.kept_bytes) + copied;
        let late = limits.pace.as_ref().is_some_and(|pace| {
            time += (pace.estimate)(&job.work);
            deadline = deadline.into_iter().chain(job.work.deadline).min();
            time > pace.longest || deadline.is_some_and(|deadline| deadline <= pace.now + with_margin(time))
        });
        if late || bytes > limits.free_bytes || need.answer > limits.free_for_answers {
            return;
        }
        run.jobs.push(index);
        (run.bytes, run.answers) = (bytes, need.answer);
    }
}

impl Limits<'_> {
    pub fn have_room_for(&self, run: &Run) -> bool {
        run.bytes <= self.free_bytes && run.answers <= self.free_for_answers
    }
}

impl Run {
    pub fn begins_split(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.start == 0)
    }
}

pub fn with_margin(estimate: Duration) -> Duration {
    estimate * 2
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::scheduler::Budget;
    use crate::telemetry::resources::MemoryLimit;
    use crate::tensor::Tensor;

    /// Each row needs ten bytes for each of its `width` values, and one of them is its answer.
    fn job(rows: usize, width: usize, divisible: bool) -> Job {
        let input =
            Tensor::from_values(smallvec![rows as i64, width as i64], vec![0u8; rows * width]).unwrap();
        let work =
            Work { inputs: smallvec![Some(input)], rows: divisible.then_some(rows), ..Work::default() };
        let values = if divisible { width } else { rows * width };
        Job::new(work, Instant::now(), Need { run: 10 * values, answer: values }).0
    }

    fn limits(free_bytes: usize) -> Limits<'static> {
        Limits {
            rows: 8,
            jobs: usize::MAX,
            run_bytes: 100,
            free_bytes,
            free_for_answers: free_bytes,
            kept_bytes: 0,
            pace: None,
        }
    }

    fn plan(jobs: &[Job], free_bytes: usize) -> Vec<(Vec<usize>, Option<Range<usize>>)> {
        plan_runs(jobs, &limits(free_bytes)).map(|run| (run.jobs.to_vec(), run.part)).collect()
    }

    #[test]
    fn splits_evenly_and_merges_what_stacks() {
        let jobs = [job(1, 1, true), job(21, 1, true), job(1, 2, true), job(2, 1, true), job(21, 1, false)];
        let parts = [0..7, 7..14, 14..21].map(|part| (vec![1], Some(part)));
        let expected = [&[(vec![0, 3], None)][..], &parts, &[(vec![2], None), (vec![4], None)]].concat();
        assert_eq!(plan(&jobs, 1000), expected);
    }

    #[test]
    fn a_job_that_must_wait_for_memory_holds_no_other_back() {
        assert_eq!(plan(&[job(1, 50, true), job(1, 1, true)], 100), [(vec![1], None)]);
    }

    #[test]
    fn only_a_smaller_or_more_urgent_job_begins_beside_one_that_is_being_split() {
        let first_beside_begun = |rows, priority| {
            let mut jobs = [job(rows, 1, true), job(200, 1, true)];
            (jobs[0].work.priority, jobs[1].work.priority) = (priority, 5);
            jobs[1].begin(Budget::leak(MemoryLimit::Set(1 << 40), None).charge());
            jobs[1].append(&[Tensor::vector(vec![0u8; 10])], 10, Duration::ZERO).unwrap();
            plan(&jobs, 1000)[0].0[0]
        };
        assert_eq!(
            [(200, 5), (20, 5), (200, 1)].map(|(rows, priority)| first_beside_begun(rows, priority)),
            [1, 0, 0]
        );
    }

    proptest! {
        #![proptest_config(crate::tensor::seeded())]

        #[test]
        fn every_row_runs_once_and_within_the_limits(shapes in vec((1..30usize, 1..14usize, any::<bool>()), 0..20)) {
            let jobs: Vec<_> = shapes.iter().map(|&(rows, width, divisible)| job(rows, width, divisible)).collect();
            let mut done = vec![0; jobs.len()];
            for run in plan_runs(&jobs, &limits(usize::MAX)) {
                let rows_of = |index: usize| run.part.clone().unwrap_or(0..jobs[index].work.units());
                let rows: usize = run.jobs.iter().map(|&index| rows_of(index).len()).sum();
                let scratch = run.jobs.iter().map(|&index| (jobs[index].need.run - jobs[index].need.answer) * rows_of(index).len());
                prop_assert!(rows == 1 || scratch.sum::<usize>() <= 100);
                for &index in &run.jobs {
                    let (first, own) = (shapes[run.jobs[0]], shapes[index]);
                    prop_assert!(run.jobs.len() == 1 || (rows <= 8 && own.2 && own.1 == first.1));
                    prop_assert_eq!(rows_of(index).start, done[index]);
                    done[index] = rows_of(index).end;
                }
            }
            prop_assert_eq!(done, jobs.iter().map(|job| job.work.units()).collect::<Vec<_>>());
        }
    }
}
