//! Series computed from each model's state at each scrape, so they go when a version or a model does.

use std::collections::BTreeMap;
use std::fmt;

use baton_rollout::Tally;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};

use super::Catalog;
use super::model::Model;
use crate::telemetry::{metrics, resources};

const FAMILIES: [(&str, MetricType, &str); 18] = [
    ("memory_bytes", Gauge, "The process's memory, less file pages that the kernel can drop."),
    ("memory_limit_bytes", Gauge, "The limit that loads are admitted under."),
    ("model_ready", Gauge, "1 if the model answers requests."),
    ("model_problem", Gauge, "Problems that the model has now, by reason."),
    ("version_state", Gauge, "Copies of the version in each state."),
    ("version_memory_bytes", Gauge, "The memory that the version's load was measured to take."),
    ("loads", Counter, "Loads that ended. A failure repeated by retries counts once."),
    ("load_seconds", Counter, "Time spent in loads that succeeded."),
    ("unloads", Counter, "Versions freed."),
    ("rollouts", Counter, "Decisions on versions that would replace another."),
    ("trial_requests", Gauge, "Requests counted in the current shadow or canary step."),
    ("trial_errors", Gauge, "The model's errors in the current step."),
    ("trial_non_finite", Gauge, "Answers with NaN or an infinity in the current step."),
    ("trial_latency_seconds", Gauge, "The geometric mean of the timed runs in the current step."),
    ("trial_agreed", Gauge, "Shadowed requests whose answers agreed in the current step."),
    ("trial_rows", Gauge, "Rows of the shadowed requests in the current step."),
    ("trial_agreed_rows", Gauge, "Those of them whose answers agreed."),
    ("trial_dropped", Gauge, "Shadow copies dropped under load in the current step."),
];

pub(super) fn register(catalog: Catalog, memory_limit: u64) {
    metrics::register_collector(Series { catalog, memory_limit });
}

struct Series {
    catalog: Catalog,
    memory_limit: u64,
}

type Labels = Vec<(&'static str, String)>;

/// Values with the same name and labels add up, as for two copies of one version.
#[derive(Default)]
struct Samples(BTreeMap<&'static str, BTreeMap<Labels, f64>>);

impl Samples {
    fn add(&mut self, name: &'static str, labels: Labels, value: f64) {
        *self.0.entry(name).or_default().entry(labels).or_default() += value;
    }

    fn add_model(&mut self, model: &Model) {
        let state = model.state.borrow();
        let mut add = |name, labels: &[(&'static str, &dyn fmt::Display)], value: f64| {
            let labels = labels.iter().map(|(key, value)| (*key, value.to_string()));
            self.add(name, [("model", model.name.clone())].into_iter().chain(labels).collect(), value);
        };
        add("model_ready", &[], f64::from(u8::from(state.report.ready)));
        let failures = state.report.entries.iter().filter_map(|entry| entry.failure.as_ref());
        let own_failures = failures.filter(|_| state.status.problems.is_empty());
        for problem in state.status.problems.iter().chain(own_failures) {
            add("model_problem", &[("reason", &problem.reason)], 1.0);
        }
        for entry in &state.report.entries {
            add(
                "version_state",
                &[("version", &entry.version), ("state", &format!("{:?}", entry.state))],
                1.0,
            );
            if let Some(bytes) = entry.memory_bytes {
                add("version_memory_bytes", &[("version", &entry.version)], bytes as f64);
            }
        }
        let counts = state.counts;
        add("loads", &[("outcome", &"ok")], counts.loaded as f64);
        add("loads", &[("outcome", &"failed")], counts.failed as f64);
        add("load_seconds", &[], counts.load_seconds);
        add("unloads", &[], counts.unloaded as f64);
        add("rollouts", &[("verdict", &"promoted")], counts.promoted as f64);
        add("rollouts", &[("verdict", &"withdrawn")], counts.withdrawn as f64);
        add("rollouts", &[("verdict", &"quarantined")], counts.quarantined as f64);

        let Some((version, evidence)) = &state.trial else { return };
        let evidence = evidence.lock().clone();
        add("trial_agreed", &[("version", version)], evidence.agreed as f64);
        add("trial_rows", &[("version", version)], evidence.rows as f64);
        add("trial_agreed_rows", &[("version", version)], evidence.agreed_rows as f64);
        add("trial_dropped", &[("version", version)], evidence.dropped as f64);
        for (side, tally) in [("stable", &evidence.stable), ("candidate", &evidence.candidate)] {
            let Tally { requests, errors, non_finite, log_latency, .. } = *tally;
            let labels: [(_, &dyn fmt::Display); 2] = [("version", version), ("side", &side)];
            add("trial_requests", &labels, requests as f64);
            add("trial_errors", &labels, errors as f64);
            add("trial_non_finite", &labels, non_finite as f64);
            if tally.timed() > 0 {
                add("trial_latency_seconds", &labels, (log_latency / tally.timed() as f64).exp() / 1e6);
            }
        }
    }
}

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut samples = Samples::default();
        samples.add("memory_bytes", Vec::new(), resources::memory_in_use() as f64);
        samples.add("memory_limit_bytes", Vec::new(), self.memory_limit as f64);
        self.catalog.models().iter().for_each(|model| samples.add_model(model));
        for (name, kind, help) in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in samples.0.remove(name).unwrap_or_default() {
                match kind {
                    _ if labels.is_empty() => family.encode_gauge(&value)?,
                    Counter => {
                        family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)?
                    }
                    _ => family.encode_family(&labels)?.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the lifecycle's series")
    }
}
