//! Storage, an operator and its pods. Every tick checks the invariants.

use std::{collections::BTreeMap, time::Duration};

use baton_rollout::*;
use fastrand::Rng;

use crate::{auditor::Auditor, pod::Pod};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Good,
    Corrupt,
    Crashing,
    /// Loading it gets the process killed for memory.
    Huge,
    /// It loads only while nothing else is in memory.
    Large,
    /// Its input has another name.
    Breaking,
    Wrong,
    NonFinite,
    Erring,
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes {
    pub kind: Kind,
    serial: u32,
}

impl Bytes {
    pub fn digest(self) -> String {
        format!("{:08x}{:?}", self.serial, self.kind)
    }

    pub fn signature(self) -> Signature {
        let name = if self.kind == Kind::Breaking { "renamed" } else { "x" }.into();
        let input = TensorSignature { name, datatype: "FP32".into(), shape: Some(vec![-1]), optional: false };
        Signature { inputs: vec![input], outputs: Vec::new() }
    }
}

#[derive(Default)]
pub struct Storage {
    pub versions: BTreeMap<Version, (Listed, Bytes)>,
    pub down: bool,
    pub looks_empty: bool,
    pub policy: Option<Policy>,
    /// Set for a source with `writeHistory`.
    pub history: Option<Record>,
    pub history_is_damaged: bool,
    uploads: u32,
}

impl Storage {
    fn list(&self) -> Result<Listing, Failure> {
        if self.down {
            return Err(Failure::new(Reason::StorageUnavailable, "down"));
        }
        let versions = self.versions.values().filter(|_| !self.looks_empty).map(|(listed, _)| listed.clone());
        let history = self.history.clone().map(|record| match self.history_is_damaged {
            true => {
                let failure = Some(Failure::new(Reason::HistoryUnavailable, "damaged"));
                History { unread: true, failure, ..History::default() }
            }
            false => History { record, ..History::default() },
        });
        Ok(Listing {
            versions: versions.collect(),
            policy: self.policy.clone(),
            history,
            ..Listing::default()
        })
    }

    pub fn fetch(&self, entry: &Entry) -> Result<Bytes, Reason> {
        let found = self.versions.get(&entry.version).filter(|(listed, bytes)| match &entry.digest {
            Some(digest) => *digest == bytes.digest(),
            None => listed.fingerprint == entry.fingerprint,
        });
        match found {
            _ if self.down => Err(Reason::StorageUnavailable),
            Some((_, bytes)) if !self.looks_empty => Ok(*bytes),
            _ => Err(Reason::SourceChanged),
        }
    }
}

pub struct World {
    pub intent: Intent,
    pub storage: Storage,
    pub pods: Vec<Pod>,
    /// The last reports of the pods that were scaled away.
    pub departed: Vec<Replica>,
    pub plan: Plan,
    pub status: Status,
    pub events: Vec<Event>,
    pub random: Rng,
    /// The chance that any one thing which could happen in a tick is put off.
    pub lag: f64,
    /// The chance that a fetch or a load fails in a way that passes.
    pub fault_rate: f64,
    /// Requests to each pod in each tick, and the share of them that any version fails.
    pub requests: u32,
    pub error_rate: f64,
    auditor: Auditor,
    now: Timestamp,
    pods_made: u32,
}

impl World {
    pub fn new(pods: usize, intent: Intent) -> Self {
        let mut world = Self {
            intent,
            storage: Storage::default(),
            pods: Vec::new(),
            plan: Plan::empty("m", Source::new("s3://models/m")),
            status: Status::default(),
            events: Vec::new(),
            random: Rng::with_seed(1),
            lag: 0.0,
            fault_rate: 0.0,
            requests: 0,
            error_rate: 0.0,
            departed: Vec::new(),
            auditor: Auditor::default(),
            now: 0,
            pods_made: 0,
        };
        (0..pods).for_each(|_| world.add_pod());
        world
    }

    /// A fleet at rest, with good bytes published as each of `versions` in turn. Any `rollout` applies from the
    /// start to one version, and from the end to several.
    pub fn serving(pods: usize, intent: Intent, versions: &[Version]) -> Self {
        let mut world = Self::new(pods, intent);
        let later = world.intent.rollout.take_if(|_| versions.len() > 1);
        for version in versions {
            world.publish(*version, Kind::Good);
            if later.is_some() {
                world.settle();
            }
        }
        world.intent.rollout = world.intent.rollout.take().or(later);
        world.settle();
        world.events.clear();
        world
    }

    /// Two pods that serve version 1 to callers.
    pub fn under_load(intent: Intent) -> Self {
        Self { requests: 200, ..Self::serving(2, intent, &[1]) }
    }

    pub fn rollout(&mut self) -> &mut Rollout {
        self.intent.rollout.as_mut().unwrap()
    }

    pub fn pin(&mut self, version: Version, bytes: Bytes) {
        self.intent.versions.digests.insert(version.to_string(), bytes.digest()[..8].into());
    }

    pub fn scale_down(&mut self, pod: usize) {
        self.departed.push(self.pods.remove(pod).replica());
    }

    /// As many new pods, which start from `plan`.
    pub fn replace_plan(&mut self, plan: Plan) {
        self.plan = plan;
        let pods = std::mem::take(&mut self.pods).len();
        (0..pods).for_each(|_| self.add_pod());
    }

    /// The same bytes at another address, where they have other fingerprints.
    pub fn move_store(&mut self) {
        for (version, (_, bytes)) in self.storage.versions.clone() {
            self.upload(version, bytes);
        }
        let endpoint = Some(format!("https://store-{}", self.storage.uploads));
        self.replace_plan(self.plan.successor(Source { endpoint, ..self.plan.source.clone() }));
    }

    pub fn lose_plan(&mut self) {
        self.auditor.lose_record();
        self.replace_plan(Plan::empty("m", self.plan.source.clone()));
    }

    pub fn add_pod(&mut self) {
        self.pods.push(Pod::new(format!("pod-{}", self.pods_made), &self.plan));
        self.pods_made += 1;
    }

    pub fn publish(&mut self, version: Version, kind: Kind) -> Bytes {
        let bytes = Bytes { kind, serial: self.storage.uploads };
        self.upload(version, bytes);
        bytes
    }

    pub fn upload(&mut self, version: Version, bytes: Bytes) {
        self.storage.uploads += 1;
        let listed =
            Listed { version, fingerprint: format!("etag{}", self.storage.uploads), incomplete: None };
        self.storage.versions.insert(version, (listed, bytes));
    }

    pub fn run(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    /// Runs until the plan has stood still for longer than any timeout but the load's.
    pub fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..2000 {
            let number = self.plan.number;
            self.tick();
            quiet = if self.plan.number == number { quiet + 1 } else { 0 };
            if quiet > 40 {
                return;
            }
        }
        panic!("the plan never came to rest: {:#?}", self.plan);
    }

    pub fn run_until(&mut self, reached: impl Fn(&Self) -> bool) {
        for _ in 0..5000 {
            if reached(self) {
                return;
            }
            self.tick();
        }
        panic!("never reached: {:#?}\n{:#?}", self.plan, self.status);
    }

    fn happens(&mut self) -> bool {
        self.random.f64() >= self.lag
    }

    /// One second.
    pub fn tick(&mut self) {
        self.now += 1000;
        if self.happens() {
            self.reconcile();
        }
        for index in 0..self.pods.len() {
            let [reads, works, probed] = [self.happens(), self.happens(), self.happens()];
            let pod = &mut self.pods[index];
            pod.silent_for =
                if pod.frozen { pod.silent_for + Duration::from_secs(1) } else { Duration::ZERO };
            if pod.frozen {
                continue;
            }
            if reads {
                pod.manager.follow(self.plan.clone());
            }
            if works && !pod.work.is_empty() {
                let (which, fault) =
                    (self.random.usize(..pod.work.len()), self.random.f64() < self.fault_rate);
                pod.finish(which, &self.storage, fault, self.now);
            }
            pod.step(self.now);
            check_pod(pod);
            if pod.manager.plan().swap == Swap::AvailabilityPreserving {
                for bytes in pod.manager.table().default.iter().filter_map(|it| pod.answering(it.version)) {
                    assert!(
                        self.auditor.routed.contains(&bytes.digest()),
                        "{} answers with {bytes:?}",
                        pod.name
                    );
                }
            }
            pod.serve(self.requests, &mut || self.random.f64(), self.error_rate);
            if probed {
                pod.in_service = pod.manager.is_ready();
            }
        }
    }

    fn reconcile(&mut self) {
        let replicas: Vec<_> = self.pods.iter().map(Pod::replica).collect();
        if let Some(history) =
            self.storage.history.as_mut().filter(|_| !self.storage.down && !self.storage.history_is_damaged)
        {
            *history = history.merged(&self.plan.record);
        }
        let listing = self.storage.list();
        let observed = Observed { listing: Some(&listing), replicas: &replicas, departed: &self.departed };
        let decision = plan(&self.intent, observed, &self.plan, self.now);
        let (last, next) = (&self.plan, &decision.plan);
        assert!(next == last || next.number > last.number, "a changed plan needs a new number");
        assert_eq!(plan(&self.intent, observed, next, self.now).plan, *next, "one round must be enough");

        let total: u32 = next.routes.default.iter().map(|share| share.percent).sum();
        assert!(total == 100 || next.routes.default.is_empty());
        assert!(next.routes.default.iter().all(|share| next.serving_entry(share.version).is_some()));
        let ready = || self.pods.iter().filter(|pod| pod.in_service);
        assert!(
            total == 100 || last.routes.default.is_empty() || ready().count() == 0,
            "a served model lost its route under {:#?}\n{last:#?}\n{next:#?}",
            self.intent
        );
        for entry in next.serving().filter(|entry| last.serving().all(|old| old.id != entry.id)) {
            assert!(self.pods.iter().any(|pod| pod.memory.contains_key(&entry.id)), "promoted with no load");
            assert!(
                ready().all(|pod| pod.memory.contains_key(&entry.id)),
                "promoted before every ready pod had it"
            );
        }
        if !replicas.is_empty() {
            let any_ready =
                self.pods.iter().any(|pod| pod.in_service || (!pod.frozen && pod.manager.is_ready()));
            self.auditor.audit(&self.intent, &self.storage, any_ready, last, next);
        }
        if next != last {
            let stored = serde_json::to_string(next).unwrap();
            assert_eq!(serde_json::from_str::<Plan>(&stored).unwrap(), *next, "a plan must survive storage");
        }
        (self.plan, self.status) = (decision.plan, decision.status);
        self.events.extend(decision.events);
    }

    /// The versions that answer on every pod, which must agree and hold nothing unplanned.
    pub fn served(&self) -> Vec<Version> {
        let planned: std::collections::BTreeSet<_> = self.plan.serving().map(|entry| entry.version).collect();
        for pod in &self.pods {
            assert!(pod.manager.is_ready(), "{} is not ready: {:#?}", pod.name, self.status);
            assert!(planned.iter().all(|version| pod.answering(*version).is_some()));
            assert_eq!(pod.manager.table().default, self.plan.routes.default);
            assert!(pod.memory.keys().all(|id| self.plan.entry(id).is_some()), "{} leaks", pod.name);
        }
        planned.into_iter().collect()
    }

    pub fn default_version(&self) -> Option<Version> {
        self.status.serving_version
    }

    /// The bytes that answer default requests on every pod.
    pub fn default_bytes(&self) -> Bytes {
        let answering = |pod: &Pod| pod.answering(pod.manager.table().default[0].version).unwrap();
        assert!(self.pods.iter().all(|pod| answering(pod) == answering(&self.pods[0])));
        answering(&self.pods[0])
    }

    pub fn problems(&self) -> Vec<Reason> {
        self.status.problems.iter().map(|problem| problem.reason).collect()
    }

    pub fn version(&self, version: Version) -> Option<&VersionStatus> {
        self.status.versions.iter().rfind(|status| status.version == version)
    }

    pub fn state(&self, version: Version) -> Option<VersionState> {
        self.version(version).map(|status| status.state)
    }

    pub fn loads(&self) -> u32 {
        self.pods.iter().map(|pod| pod.loads).sum()
    }

    pub fn count(&self, kind: EventKind) -> usize {
        self.events.iter().filter(|event| event.kind == kind).count()
    }
}

fn check_pod(pod: &mut Pod) {
    let manager = &pod.manager;
    let table = manager.table();
    let unloading = |id: &String| pod.work.contains(&manager::Action::Unload(id.clone()));
    for id in table.ids() {
        let loaded = manager.is_loaded(id);
        assert!(!loaded || pod.memory.contains_key(id) && !unloading(id), "{id} is routed but not in memory");
        assert!(loaded || manager.is_swapping(), "traffic goes to {id}, which is not loaded");
        let pinned = manager.plan().entry(id).and_then(|entry| entry.digest.clone());
        assert!(
            !loaded || pinned.is_none_or(|digest| digest == pod.memory[id].digest()),
            "other bytes serve"
        );
    }
    let mut routed = table.default.iter().map(|share| &share.version).chain(table.labels.values());
    assert!(routed.all(|version| table.versions.contains_key(version)), "a route leads nowhere");
    if manager.plan().swap == Swap::AvailabilityPreserving {
        assert!(!manager.is_swapping(), "requests wait under availability-preserving");
        assert!(manager.is_ready() || !pod.was_ready, "{} was left with no version", pod.name);
    }
    pod.was_ready |= manager.is_ready();
}

pub fn versions(policy: Versions) -> Intent {
    Intent { versions: policy, ..Intent::default() }
}

pub fn latest(count: u32) -> Versions {
    Versions { latest: Some(count), ..Versions::default() }
}

pub fn all() -> Versions {
    Versions { all: true, ..Versions::default() }
}

pub fn specific(versions: &[Version]) -> Versions {
    Versions { specific: versions.to_vec(), ..Versions::default() }
}

pub fn labelled(policy: Versions, label: &str, version: Version) -> Versions {
    Versions { labels: [(label.to_owned(), version)].into(), ..policy }
}

pub fn split(shares: &[(Version, u32)]) -> Vec<Share> {
    shares.iter().map(|&(version, percent)| Share { version, percent }).collect()
}

pub fn resource_preserving() -> Intent {
    Intent { swap: Swap::ResourcePreserving, ..Intent::default() }
}

pub fn checked(shadow: bool, canary: bool) -> Intent {
    let (shadow, canary) = (shadow.then(Shadow::default), canary.then(Canary::default));
    Intent { rollout: Some(Rollout { shadow, canary, ..Rollout::default() }), ..Intent::default() }
}
