//! A replica: a real manager over make-believe disk and memory.

use std::{collections::BTreeMap, time::Duration};

use baton_rollout::{
    manager::{Action, Manager, Outcome, Settings},
    *,
};

use crate::world::{Bytes, Kind, Storage};

pub struct Pod {
    pub name: String,
    pub manager: Manager,
    /// The Ready condition, which lags the process.
    pub in_service: bool,
    /// A frozen process does no work and answers nothing.
    pub frozen: bool,
    pub silent_for: Duration,
    pub oom_killed: bool,
    pub boots: u32,
    pub loads: u32,
    pub was_ready: bool,
    pub memory: BTreeMap<String, Bytes>,
    pub evidence: Option<Evidence>,
    pub work: Vec<Action>,
    disk: BTreeMap<String, Bytes>,
    crashes: Vec<Crash>,
}

impl Pod {
    pub fn new(name: String, plan: &Plan) -> Self {
        Self {
            manager: manager(&name, 0, plan, &[]),
            name,
            in_service: false,
            frozen: false,
            silent_for: Duration::ZERO,
            oom_killed: false,
            boots: 0,
            loads: 0,
            was_ready: false,
            memory: BTreeMap::new(),
            evidence: None,
            work: Vec::new(),
            disk: BTreeMap::new(),
            crashes: Vec::new(),
        }
    }

    /// The cache volume outlasts the process.
    pub fn restart(&mut self) {
        self.boots += 1;
        self.manager = manager(&self.name, self.boots, self.manager.plan(), &self.crashes);
        (self.in_service, self.was_ready, self.evidence) = (false, false, None);
        self.memory.clear();
        self.work.clear();
    }

    pub fn replica(&self) -> Replica {
        let report = Report { evidence: self.evidence.clone(), ..self.manager.report() };
        Replica {
            name: self.name.clone(),
            ready: self.in_service,
            oom_killed: self.oom_killed,
            report: (!self.frozen).then_some(report),
            silent_for: self.silent_for,
        }
    }

    pub fn step(&mut self, now: Timestamp) {
        let actions = self.manager.step(now);
        self.work.extend(actions.into_iter().filter(|action| !matches!(action, Action::Discard(_))));
        self.manager.take_transitions();
    }

    /// Finishes one piece of work. `fault` makes a fetch or a load fail in a way that passes.
    pub fn finish(&mut self, index: usize, storage: &Storage, fault: bool, now: Timestamp) {
        let failed = |reason| Outcome::Failed(Failure::new(reason, "simulated"));
        let (id, outcome) = match self.work.remove(index) {
            Action::Fetch(entry) | Action::Load { entry, .. } if fault => {
                (entry.id, failed(Reason::DiskFull))
            }
            Action::Fetch(entry) => {
                let cached = self.disk.values().find(|bytes| Some(bytes.digest()) == entry.digest).copied();
                let outcome = match cached.map_or_else(|| storage.fetch(&entry), Ok) {
                    Ok(bytes) => {
                        self.disk.insert(entry.id.clone(), bytes);
                        Outcome::Fetched { digest: bytes.digest() }
                    }
                    Err(reason) => failed(reason),
                };
                (entry.id, outcome)
            }
            Action::Load { entry, .. } => {
                let bytes = self.disk[&entry.id];
                self.loads += 1;
                let outcome = match bytes.kind {
                    Kind::Large if !self.memory.is_empty() => failed(Reason::InsufficientMemory),
                    Kind::Corrupt => failed(Reason::InvalidModel),
                    Kind::Crashing | Kind::Huge => return self.crash(entry.id, bytes),
                    _ => {
                        self.memory.insert(entry.id.clone(), bytes);
                        Outcome::Loaded { signature: bytes.signature(), memory_bytes: 1, warning: None }
                    }
                };
                (entry.id, outcome)
            }
            Action::Unload(id) | Action::Discard(id) => {
                assert!(self.memory.remove(&id).is_some(), "{id} was unloaded but not loaded");
                (id, Outcome::Unloaded)
            }
        };
        self.manager.complete(&id, outcome, now);
    }

    pub fn is_loading(&self) -> bool {
        self.work.iter().any(|action| matches!(action, Action::Load { .. }))
    }

    /// Kills the process in the middle of its load.
    pub fn die_loading(&mut self) {
        let Some(Action::Load { entry, .. }) = self.work.pop() else { panic!("it is not loading") };
        let bytes = self.disk[&entry.id];
        self.crash(entry.id, bytes);
    }

    fn crash(&mut self, id: String, bytes: Bytes) {
        match self.crashes.iter_mut().find(|crash| crash.id == id) {
            Some(crash) => crash.count += 1,
            None => self.crashes.push(Crash { id, digest: bytes.digest(), count: 1 }),
        }
        self.oom_killed = bytes.kind == Kind::Huge;
        self.restart();
    }

    /// The bytes that answer to `version`.
    pub fn answering(&self, version: Version) -> Option<Bytes> {
        self.memory.get(self.manager.table().versions.get(&version)?).copied()
    }

    /// Counts `requests` default-route requests towards the shadow or canary, if there is one.
    pub fn serve(&mut self, requests: u32, noise: &mut impl FnMut() -> f64, base_error_rate: f64) {
        let Some(comparing) = &self.manager.table().comparing else { return };
        let kind = self.memory[&comparing.candidate].kind;
        let plan = self.manager.plan();
        let precision = |entry: Option<&Entry>| entry.map(|entry| entry.runtime.precision);
        let rounds = precision(plan.entry(&comparing.candidate)) != precision(plan.stable());
        let too_strict =
            rounds && matches!(&comparing.step, Step::Shadow { outputs, .. } if outputs.is_empty());
        let fresh = Evidence { round: comparing.round, by_top_class: true, ..Evidence::default() };
        self.evidence.take_if(|evidence| evidence.round != comparing.round);
        let evidence = self.evidence.get_or_insert(fresh);
        for _ in 0..requests {
            let (Step::Shadow { percent, .. } | Step::Canary { percent }) = comparing.step else { return };
            let shadow = matches!(comparing.step, Step::Shadow { .. });
            let chosen = noise() * 100.0 < f64::from(percent);
            // Only requests that the stable version answered are shadowed.
            let fails = !shadow && noise() < base_error_rate;
            if chosen == shadow {
                match fails {
                    true => evidence.stable.record_error(),
                    false => evidence.stable.record_answer(true),
                }
            }
            if chosen {
                evidence.rows += 1;
                if fails || (kind == Kind::Erring && noise() < 0.1) {
                    evidence.candidate.record_error();
                    continue;
                }
                evidence.candidate.record_answer(kind != Kind::NonFinite);
                evidence.agreed_rows += u64::from(!too_strict && (kind != Kind::Wrong || noise() < 0.6));
                if evidence.wants_timing() {
                    let slowdown = if kind == Kind::Slow { 5 } else { 1 };
                    evidence.record_times(latency(noise), latency(noise) * slowdown);
                }
            }
        }
    }
}

/// Usually 100 to 300 µs, with one run in fifty stalled for up to 50 ms.
fn latency(noise: &mut impl FnMut() -> f64) -> Duration {
    Duration::from_micros(if noise() < 0.02 { 50_000.0 * noise() } else { 100.0 + 200.0 * noise() } as u64)
}

fn manager(name: &str, boot: u32, plan: &Plan, crashes: &[Crash]) -> Manager {
    let settings = Settings {
        replica: name.into(),
        boot: boot.to_string(),
        drain_delay: Duration::from_secs(3),
        retry_backoff: Duration::from_secs(1),
        max_retries: None,
    };
    Manager::new(settings, plan.clone(), crashes.to_vec())
}
