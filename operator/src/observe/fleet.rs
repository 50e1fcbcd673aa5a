//! The latest word from each pod of one revision. Every pod is asked by a task of its own, so one that
//! hangs delays nobody.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_rollout::{Failure, Listing, Replica, Report};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::admin::{AdminClient, AskError};
use super::lister::Lister;
use super::{Bell, Task, vet};
use crate::render::ADMIN_PORT;
use crate::status::pods::PodFacts;
use crate::status::{Problem, Trouble};

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause between reports at rest, and for a while after a change.
const SLOW: Duration = Duration::from_secs(2);
const FAST: Duration = Duration::from_millis(100);
const HURRY: Duration = Duration::from_secs(10);
/// A report stands for this long without a new one, so that one lost answer disturbs nothing.
const REPORT_LIFE: Duration = Duration::from_secs(3);
/// How many of the pods that have left are remembered, until their evidence is in the plan.
const DEPARTED: usize = 256;
const UNREACHABLE: Duration = Duration::from_secs(6);

pub struct Fleet {
    client: AdminClient,
    bell: Bell,
    began: Instant,
    hurry_until: watch::Sender<Instant>,
    /// By the pod's name.
    reporters: HashMap<String, Reporter>,
    /// Oldest first, and only those that had counted something.
    departed: Vec<Replica>,
    lister: Lister,
}

struct Reporter {
    address: SocketAddr,
    heard: Arc<Mutex<Heard>>,
    _task: Task,
}

#[derive(Default)]
struct Heard {
    report: Option<Report>,
    /// Since when it has not answered, and the latest reason.
    silence: Option<(Instant, AskError)>,
}

impl Heard {
    fn silent_for(&self) -> Duration {
        self.silence.as_ref().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }
}

impl Fleet {
    pub fn new(client: AdminClient, bell: Bell) -> Self {
        let now = Instant::now();
        let lister = Lister::new(client.clone(), bell.clone());
        Self {
            client,
            bell,
            began: now,
            hurry_until: watch::Sender::new(now),
            reporters: HashMap::new(),
            departed: Vec::new(),
            lister,
        }
    }

    /// Follows exactly these pods from now on, and has one of them list the source at `interval`.
    pub fn follow(&mut self, pods: &[Arc<Pod>], interval: Option<Duration>) {
        let mut before = std::mem::take(&mut self.reporters);
        for (pod, address) in pods.iter().filter_map(|pod| Some((pod, admin_address(pod)?))) {
            let known = before.remove(&pod.name_any()).filter(|reporter| reporter.address == address);
            if known.is_none() && !pod.is_ready() {
                self.hurry();
            }
            let reporter = known.unwrap_or_else(|| self.start_reporter(address));
            self.reporters.insert(pod.name_any(), reporter);
        }
        for (name, reporter) in before {
            let evidence = reporter.heard.lock().report.take().and_then(|report| report.evidence);
            let report = Some(Report { evidence, ..Report::default() }).filter(|it| it.evidence.is_some());
            self.departed.retain(|earlier| earlier.name != name);
            self.departed.extend(report.is_some().then(|| Replica { name, report, ..Replica::default() }));
        }
        self.departed.drain(..self.departed.len().saturating_sub(DEPARTED));
        let answering = self.reporters.values().filter(|reporter| {
            let heard = reporter.heard.lock();
            heard.report.is_some() && heard.silent_for() < REPORT_LIFE
        });
        self.lister.assign(answering.map(|reporter| reporter.address).collect(), interval);
    }

    /// Asks for reports at once, and often for a while.
    pub fn hurry(&self) {
        self.hurry_until.send_replace(Instant::now() + HURRY);
    }

    /// Whether the first answers are still on their way. Judging now would mistake that for silence.
    pub fn is_warming_up(&self) -> bool {
        let unheard = |reporter: &Reporter| {
            let heard = reporter.heard.lock();
            heard.report.is_none() && heard.silence.is_none()
        };
        self.began.elapsed() < REPORT_TIMEOUT
            && (self.reporters.values().any(unheard) || self.lister.is_unheard())
    }

    pub fn departed(&self) -> &[Replica] {
        &self.departed
    }

    pub fn listing(&self) -> Option<Arc<Result<Listing, Failure>>> {
        self.lister.latest()
    }

    pub fn replica(&self, pod: &Pod) -> Replica {
        let name = pod.name_any();
        let mut replica =
            Replica { ready: pod.is_ready(), oom_killed: pod.was_oom_killed(), ..Replica::default() };
        if let Some(reporter) = self.reporters.get(&name) {
            let heard = reporter.heard.lock();
            replica.report = heard.report.clone().filter(|_| heard.silent_for() < REPORT_LIFE);
            if replica.report.is_none() {
                replica.silent_for = heard.silent_for();
            }
        }
        Replica { name, ..replica }
    }

    pub fn unreachable(&self, pod: &Pod) -> Option<Problem> {
        let name = pod.name_any();
        let heard = self.reporters.get(&name)?.heard.lock();
        let (_, error) = heard.silence.as_ref().filter(|_| heard.silent_for() >= UNREACHABLE)?;
        Some(Trouble::PodUnreachable.because(format!(
            "the operator gets no report from pod {name}: {error}. Check that the pod is not hung, and that \
             network policies let the operator reach its port {ADMIN_PORT}"
        )))
    }

    fn start_reporter(&self, address: SocketAddr) -> Reporter {
        let heard = Arc::<Mutex<Heard>>::default();
        let asking = ask_for_reports(
            self.client.clone(),
            address,
            heard.clone(),
            self.hurry_until.subscribe(),
            self.bell.clone(),
        );
        Reporter { address, heard, _task: Task(tokio::spawn(asking)) }
    }
}

fn admin_address(pod: &Pod) -> Option<SocketAddr> {
    let address = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    pod.is_running().then_some(SocketAddr::new(address, ADMIN_PORT))
}

async fn ask_for_reports(
    client: AdminClient,
    pod: SocketAddr,
    heard: Arc<Mutex<Heard>>,
    mut hurry_until: watch::Receiver<Instant>,
    bell: Bell,
) {
    loop {
        let asked = Instant::now();
        let answer = client.ask(pod, "/report", REPORT_TIMEOUT).await;
        if record(&mut heard.lock(), answer.and_then(|report| vet::report(report, &bell.model.name)), asked) {
            bell.ring();
        }
        tokio::time::sleep(FAST).await;
        if *hurry_until.borrow_and_update() < Instant::now() {
            tokio::time::timeout(SLOW - FAST, hurry_until.changed()).await.ok();
        }
    }
}

/// Returns whether that is news. Growing silence is.
fn record(heard: &mut Heard, answer: Result<Report, AskError>, asked: Instant) -> bool {
    let silence = heard.silence.take();
    match answer {
        Ok(report) => {
            let news = silence.is_some() || heard.report.as_ref() != Some(&report);
            heard.report = Some(report);
            news
        }
        Err(error) => {
            heard.silence = Some((silence.map_or(asked, |(since, _)| since), error));
            true
        }
    }
}
