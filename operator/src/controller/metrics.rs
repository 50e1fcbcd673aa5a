use std::time::Duration;

use baton_rollout::EventKind;
use kube::runtime::controller::Action;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use super::Error;
use crate::api::InferenceModelStatus;
use crate::observe::ModelKey;
use crate::status::{DEGRADED, PROGRESSING, READY};

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    leader: Gauge,
    reconcile_duration: Histogram,
    reconciles: Family<Labels<1>, Counter>,
    writes: Family<Labels<1>, Counter>,
    decisions: Family<Labels<1>, Counter>,
    conditions: Family<Labels<3>, Gauge>,
    overdue: Family<Labels<2>, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            reconcile_duration: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            reconciles: Family::default(),
            writes: Family::default(),
            decisions: Family::default(),
            conditions: Family::default(),
            overdue: Family::default(),
        };
        registry.register("leader", "1 on the replica that leads", metrics.leader.clone());
        let duration = metrics.reconcile_duration.clone();
        registry.register_with_unit(
            "reconcile_duration",
            "Time taken by one reconcile",
            Unit::Seconds,
            duration,
        );
        registry.register(
            "reconciles",
            "Reconciles, by outcome: ok, stale or error",
            metrics.reconciles.clone(),
        );
        registry.register("writes", "Writes to the API server, but for the Lease", metrics.writes.clone());
        registry.register(
            "decisions",
            "Decisions about versions, such as Promoted",
            metrics.decisions.clone(),
        );
        registry.register(
            "model_condition",
            "1 while a model's condition is True",
            metrics.conditions.clone(),
        );
        registry.register(
            "rollout_overdue",
            "1 while a model's rollout is past its deadline",
            metrics.overdue.clone(),
        );
        metrics
    }

    pub(super) fn lead(&self) {
        self.leader.set(1);
    }

    pub(super) fn reconciled(&self, outcome: &Result<Action, Error>, duration: Duration) {
        let outcome = match outcome {
            Ok(_) => "ok",
            Err(error) if error.is_race() => "stale",
            Err(_) => "error",
        };
        self.reconciles.get_or_create(&[("outcome", outcome.into())]).inc();
        self.reconcile_duration.observe(duration.as_secs_f64());
    }

    pub(super) fn wrote(&self, kind: &str) {
        self.writes.get_or_create(&[("kind", kind.into())]).inc();
    }

    pub(super) fn decided(&self, kind: EventKind) {
        self.decisions.get_or_create(&[("decision", kind.to_string())]).inc();
    }

    pub(super) fn observe(&self, model: &ModelKey, status: &InferenceModelStatus, is_overdue: bool) {
        self.overdue.get_or_create(&model_labels(model)).set(is_overdue.into());
        for condition in &status.conditions {
            self.conditions
                .get_or_create(&labels(model, &condition.type_))
                .set((condition.status == "True").into());
        }
    }

    pub(super) fn forget(&self, model: &ModelKey) {
        self.overdue.remove(&model_labels(model));
        for condition in [READY, PROGRESSING, DEGRADED] {
            self.conditions.remove(&labels(model, condition));
        }
    }
}

fn labels(model: &ModelKey, condition: &str) -> Labels<3> {
    let [namespace, model] = model_labels(model);
    [namespace, model, ("condition", condition.into())]
}

fn model_labels(model: &ModelKey) -> Labels<2> {
    [("namespace", model.namespace.clone()), ("model", model.name.clone())]
}
