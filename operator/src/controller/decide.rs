//! The next plan of a revision: the planner's, or the last one made safe to leave alone. Pure.

use baton_rollout::{Decision, Observed, Plan, Stage, Timestamp, VersionState};

use crate::api::InferenceModelSpec;

pub fn next(spec: &InferenceModelSpec, observed: Observed<'_>, last: &Plan, now: Timestamp) -> Decision {
    if spec.suspend || spec.replicas == 0 {
        let plan = frozen(last);
        let mut status = baton_rollout::describe(&spec.intent(), observed, &plan);
        for version in &mut status.versions {
            if matches!(version.state, VersionState::Shadow | VersionState::Canary) {
                version.message = Some("paused while the choice of versions is frozen".into());
            }
        }
        return Decision { plan, status, events: Vec::new() };
    }
    let mut decision = baton_rollout::plan(&spec.intent(), observed, last, now);
    if decision.plan.source.settle != spec.source.settle {
        decision.plan.source.settle = spec.source.settle;
        decision.plan.number = decision.plan.number.max(last.number + 1);
    }
    decision
}

/// Pauses any trial, since a candidate must not take requests while nobody judges it.
pub fn frozen(last: &Plan) -> Plan {
    let mut plan = last.clone();
    for entry in &mut plan.entries {
        if let Stage::Trial(trial) = &mut entry.stage {
            trial.paused = true;
        }
    }
    plan.number += u64::from(plan != *last);
    plan
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::render::{self, tests::model};

    fn in_canary() -> Plan {
        let step = json!({"name": "Canary", "percent": 50});
        let trial = json!({"name": "Trial", "step": step, "round": 1, "stable": "a", "paused": false, "witnesses": {}});
        let entry = json!({"id": "b", "version": 2, "fingerprint": "f", "runtime": {}, "stage": trial});
        let source = render::source(&model(json!({})).spec.source);
        Plan { entries: vec![serde_json::from_value(entry).unwrap()], ..Plan::empty("m", source) }
    }

    #[test]
    fn suspending_takes_a_canarys_traffic_away_in_one_write() {
        let (spec, observed) =
            (model(json!({"suspend": true})).spec, Observed { listing: None, replicas: &[] });
        let decision = next(&spec, observed, &in_canary(), 0);
        assert_eq!((decision.plan.number, decision.status.versions[0].traffic), (2, 0));
        assert_eq!(next(&spec, observed, &decision.plan, 0).plan, decision.plan);
    }

    #[test]
    fn a_new_settle_time_reaches_the_plan() {
        let spec = model(json!({"source": {"uri": "s3://models/m", "settle": "9s"}})).spec;
        let plan = next(&spec, Observed { listing: None, replicas: &[] }, &in_canary(), 0).plan;
        assert_eq!((plan.number, plan.source.settle), (2, spec.source.settle));
    }
}
