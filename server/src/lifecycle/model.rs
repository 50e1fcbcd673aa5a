//! What one model's task publishes: a view for requests, and its state for everyone else.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use baton_rollout::{Evidence, Failure, LoadState, Report, Share, Status, Version};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{Comparison, Servable};

pub(super) struct Model {
    pub name: String,
    pub view: ArcSwap<View>,
    pub view_changed: Notify,
    pub state: watch::Sender<State>,
}

/// Replaced whole, so a request never sees half of a change.
pub(super) struct View {
    /// `None` while a resource-preserving swap has the version unloaded.
    pub versions: BTreeMap<Version, Option<Arc<Servable>>>,
    pub labels: BTreeMap<String, Version>,
    /// Newest first. Empty if the model serves nothing.
    pub default: Vec<Share>,
    pub comparison: Option<Arc<Comparison>>,
    pub why_unavailable: String,
}

#[derive(Default)]
pub(super) struct State {
    pub report: Report,
    /// The candidate's number, and the counts of the current step.
    pub trial: Option<(Version, Arc<Mutex<Evidence>>)>,
    pub counts: Counts,
    /// The fields below are set only where the model makes its own plans.
    pub status: Status,
    /// The last orders that have been acted on in full: nothing that they ask for is still loading.
    pub settled: u64,
    pub listed: Vec<Version>,
}

/// Since the model was added.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub loaded: u64,
    pub failed: u64,
    pub unloaded: u64,
    pub load_seconds: f64,
    pub promoted: u64,
    pub withdrawn: u64,
    pub quarantined: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexEntry {
    pub model: String,
    /// `None` for a model with no known version.
    pub version: Option<Version>,
    pub state: LoadState,
    /// Whether it answers to its number.
    pub available: bool,
    pub failure: Option<Failure>,
}

impl IndexEntry {
    pub(super) fn unloaded(model: String) -> Self {
        Self { model, version: None, state: LoadState::Unloaded, available: false, failure: None }
    }
}

impl View {
    pub fn unavailable(why: &str) -> Self {
        Self {
            versions: BTreeMap::new(),
            labels: BTreeMap::new(),
            default: Vec::new(),
            comparison: None,
            why_unavailable: why.into(),
        }
    }
}

impl Model {
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            view: ArcSwap::from_pointee(View::unavailable("it is starting")),
            view_changed: Notify::new(),
            state: watch::Sender::default(),
        })
    }

    pub fn publish(&self, view: View) {
        self.view.store(Arc::new(view));
        self.view_changed.notify_waiters();
    }

    pub fn is_ready(&self) -> bool {
        self.state.borrow().report.ready
    }

    /// With the evidence as it stands at this moment.
    pub fn report(&self) -> Report {
        let state = self.state.borrow();
        let evidence = state.trial.as_ref().map(|(_, evidence)| evidence.lock().clone());
        Report { evidence, ..state.report.clone() }
    }

    pub fn index(&self) -> Vec<IndexEntry> {
        let (state, view) = (self.state.borrow(), self.view.load());
        let blank = |version| IndexEntry { version, ..IndexEntry::unloaded(self.name.clone()) };
        let past = state.report.history.iter().map(|transition| &transition.version);
        let mut index: BTreeMap<_, _> = past.chain(&state.listed).map(|it| (*it, blank(Some(*it)))).collect();
        for entry in &state.report.entries {
            let held = IndexEntry {
                state: entry.state,
                failure: entry.failure.clone(),
                ..blank(Some(entry.version))
            };
            index.insert(entry.version, held);
        }
        for status in &state.status.versions {
            if let (Some(entry), Some(reason)) = (index.get_mut(&status.version), status.reason) {
                entry.failure = Some(Failure::new(reason, status.message.clone().unwrap_or_default()));
            }
        }
        for (&version, _) in view.versions.iter().filter(|(_, servable)| servable.is_some()) {
            index.insert(
                version,
                IndexEntry { state: LoadState::Loaded, available: true, ..blank(Some(version)) },
            );
        }
        if index.is_empty() {
            return vec![IndexEntry { failure: state.status.problems.first().cloned(), ..blank(None) }];
        }
        index.into_values().collect()
    }
}
