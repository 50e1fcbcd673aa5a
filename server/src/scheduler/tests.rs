use std::sync::mpsc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use smallvec::smallvec;

use super::*;
use crate::engine::{Interrupt, Outputs, Scratch, Session};
use crate::telemetry::VersionMetrics;
use crate::tensor::Tensor;

const HOLD: i32 = 0;
const REJECT: i32 = -1;
const PANIC: i32 = -2;

/// Echoes its input and records each run. Special values hold the worker, fail or panic.
struct Echo {
    runs: Arc<Mutex<Vec<Vec<i32>>>>,
    gate: Mutex<mpsc::Receiver<()>>,
}

impl Session for Echo {
    fn run(
        &self,
        inputs: &[Option<Tensor>],
        _: &[usize],
        _: Option<&Interrupt>,
    ) -> Result<Outputs, RunError> {
        let input = inputs[0].clone().unwrap();
        let values = input.values::<i32>();
        self.runs.lock().push(values.to_vec());
        if values.contains(&HOLD) {
            self.gate.lock().recv().ok();
        }
        assert!(!values.contains(&PANIC));
        if values.contains(&REJECT) { Err(RunError::Rejected("no".into())) } else { Ok(smallvec![input]) }
    }
}

struct Fixture {
    runner: Arc<Runner>,
    runs: Arc<Mutex<Vec<Vec<i32>>>>,
    gate: mpsc::Sender<()>,
}

const MERGE: Option<Merging> = Some(Merging { max_rows: 4, delay: None, evenly: false });

fn scheduler(max_queue: usize) -> Arc<Scheduler> {
    Scheduler::new(
        &SchedulerOptions { threads: NonZeroUsize::new(1), max_queue, max_in_flight_bytes: None },
        None,
    )
}

fn work(row: &[i32]) -> Work {
    let input = Tensor::from_values(smallvec![1, row.len() as i64], row.to_vec()).unwrap();
    Work {
        inputs: smallvec![Some(input)],
        outputs: smallvec![0],
        rows: Some(1),
        priority: 5,
        ..Work::default()
    }
}

type Answer = futures::future::BoxFuture<'static, Result<Vec<i32>, ScheduleError>>;

impl Fixture {
    fn new(scheduler: &Arc<Scheduler>, merging: Option<Merging>, predictable: bool) -> Self {
        let (gate, receiver) = mpsc::channel();
        let runs = Arc::default();
        let session = Box::new(Echo { runs: Arc::clone(&runs), gate: Mutex::new(receiver) });
        let session =
            BoundedSession::new(session, Default::default(), Scratch::Metered, None, scheduler.budget());
        let settings = RunnerSettings { merging, concurrency: scheduler.threads(), predictable };
        Self {
            runner: Runner::new(session, settings, scheduler.clone(), VersionMetrics::of("echo", 1)),
            runs,
            gate,
        }
    }

    /// A version whose workers are held. `release` frees one.
    fn held(scheduler: &Arc<Scheduler>, merging: Option<Merging>) -> Self {
        let fixture = Self::new(scheduler, merging, false);
        // Otherwise the time that a worker is held would count as the cost of a run, and limit merging.
        fixture.runner.cost.measured(&work(&[HOLD]).inputs, Duration::from_nanos(1));
        for _ in 0..scheduler.threads() {
            let _caller = fixture.submit(work(&[HOLD]));
            while fixture.runs.lock().pop().is_none() {
                std::thread::yield_now();
            }
        }
        fixture
    }

    /// Submits at once, and gives the answer to await.
    fn submit(&self, work: Work) -> Answer {
        let runner = self.runner.clone();
        let run = async move { Ok(runner.run(work, Instant::now()).await?.outputs[0].values().to_vec()) };
        let mut answer = run.boxed();
        (&mut answer).now_or_never().map_or(answer, |result| async { result }.boxed())
    }

    fn release(&self) {
        self.gate.send(()).unwrap();
    }
}

#[tokio::test]
async fn merges_waiting_requests_of_equal_shape_up_to_the_limit() {
    let model = Fixture::held(&scheduler(100), MERGE);
    let rows: [&[i32]; 6] = [&[1], &[2, 2], &[3], &[4], &[5], &[6]];
    let answers = join_all(rows.map(|row| model.submit(work(row))));
    model.release();
    assert_eq!(answers.await.into_iter().map(Result::unwrap).collect::<Vec<_>>(), rows);
    assert_eq!(*model.runs.lock(), [vec![1, 3, 4, 5], vec![2, 2], vec![6]]);
}

#[tokio::test]
async fn evens_out_batch_sizes_for_an_engine_that_asks() {
    let model = Fixture::held(&scheduler(100), Some(Merging { max_rows: 100, delay: None, evenly: true }));
    let answers = join_all((1..=15).map(|value| model.submit(work(&[value]))));
    model.release();
    answers.await;
    assert_eq!(Vec::from_iter(model.runs.lock().iter().map(Vec::len)), [8, 7]);
}

#[tokio::test]
async fn leaves_no_share_of_the_queue_for_a_busy_worker() {
    let options =
        SchedulerOptions { threads: NonZeroUsize::new(2), max_queue: 100, max_in_flight_bytes: None };
    let model = Fixture::held(&Scheduler::new(&options, None), MERGE);
    let answers = join_all([1, 2, 3, 4].map(|value| model.submit(work(&[value]))));
    model.release();
    answers.await;
    assert_eq!(*model.runs.lock(), [[1, 2, 3, 4]]);
}

#[tokio::test]
async fn merges_short_work_on_the_callers_thread() {
    let model = Fixture::new(&scheduler(100), MERGE, true);
    model.runner.cost.measured(&work(&[1]).inputs, Duration::ZERO);
    let answers = join_all([1, 2, 3].map(|value| model.submit(work(&[value])))).await;
    assert_eq!(answers.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [[1], [2], [3]]);
    assert_eq!(*model.runs.lock(), [[1, 2, 3]]);
}

#[tokio::test]
async fn a_bad_request_in_a_batch_fails_alone() {
    let model = Fixture::held(&scheduler(100), MERGE);
    let answers = join_all([1, REJECT, 3].map(|value| model.submit(work(&[value]))));
    model.release();
    assert_eq!(
        answers.await.into_iter().map(Result::ok).collect::<Vec<_>>(),
        [Some(vec![1]), None, Some(vec![3])]
    );
}

#[tokio::test]
async fn a_panic_in_a_batch_fails_one_request() {
    let model = Fixture::held(&scheduler(100), MERGE);
    let [before, panicking, after] = [1, PANIC, 3].map(|value| model.submit(work(&[value])));
    model.release();
    assert!(matches!(panicking.await, Err(ScheduleError::Panicked)));
    assert_eq!([before.await.unwrap(), after.await.unwrap()], [[1], [3]]);
}

#[tokio::test]
async fn runs_by_priority_and_skips_gone_and_expired_callers() {
    let model = Fixture::held(&scheduler(100), None);
    let ordinary = model.submit(work(&[1]));
    drop(model.submit(work(&[2])));
    let late = model.submit(Work { deadline: Some(Instant::now() + Duration::from_millis(5)), ..work(&[3]) });
    let urgent = model.submit(Work { priority: 1, ..work(&[4]) });
    assert!(matches!(late.await, Err(ScheduleError::DeadlineExceeded)));
    model.release();
    join_all([ordinary, urgent, model.submit(work(&[5]))]).await;
    assert_eq!(*model.runs.lock(), [[4], [1], [5]]);
}

#[tokio::test]
async fn sheds_load_without_starving_another_model() {
    let scheduler = scheduler(2);
    let busy = Fixture::held(&scheduler, None);
    let queued = join_all([1, 2].map(|value| busy.submit(work(&[value]))));
    assert!(matches!(busy.submit(work(&[3])).await, Err(ScheduleError::QueueFull)));
    assert_eq!(Fixture::new(&scheduler, None, false).submit(work(&[4])).await.unwrap(), [4]);
    busy.release();
    assert!(queued.await.iter().all(Result::is_ok));
    assert_eq!(scheduler.queued(), 0);
}

#[tokio::test]
async fn a_delay_waits_for_a_full_batch_or_runs_out() {
    let delayed = |delay| {
        Fixture::new(&scheduler(100), Some(Merging { max_rows: 2, delay: Some(delay), evenly: false }), true)
    };
    let model = delayed(Duration::from_secs(3600));
    join_all([1, 2].map(|value| model.submit(work(&[value])))).await;
    assert_eq!(*model.runs.lock(), [[1, 2]]);
    assert_eq!(delayed(Duration::from_millis(2)).submit(work(&[1])).await.unwrap(), [1]);
}
