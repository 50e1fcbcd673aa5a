//! The next plan of a revision: the planner's, or the last one made safe to leave alone. Pure.

use baton_rollout::{Decision, Observed, Plan, Stage, Timestamp, VersionState};

use crate::api::InferenceModelSpec;

pub fn next(spec: &InferenceModelSpec, observed: Observed<'_>, last: &Plan, now: Timestamp) -> Decision {
    if spec.suspend || spec.replicas == 0 {
        // With no replicas, the planner only keeps the next ones from waking on a version that was left.
        let asleep = || baton_rollout::plan(&spec.intent(), Observed::default(), last, now).plan;
        let plan = if spec.suspend { frozen(last) } else { frozen(&asleep()) };
        let mut status = baton_rollout::describe(&spec.intent(), observed, &plan);
        for version in &mut status.versions {
            if matches!(version.state, VersionState::Shadow | VersionState::Canary) {
                version.message = Some("paused while the choice of versions is frozen".into());
            }
        }
        return Decision { plan, status, events: Vec::new() };
    }
    let mut decision = baton_rollout::plan(&spec.intent(), observed, last, now);
    let (source, wanted) = (&mut decision.plan.source, &spec.source);
    if (source.settle, source.write_history) != (wanted.settle, wanted.write_history) {
        (source.settle, source.write_history) = (wanted.settle, wanted.write_history);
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
        let (spec, observed) = (model(json!({"suspend": true})).spec, Observed::default());
        let decision = next(&spec, observed, &in_canary(), 0);
        assert_eq!((decision.plan.number, decision.status.versions[0].traffic), (2, 0));
        assert_eq!(next(&spec, observed, &decision.plan, 0).plan, decision.plan);
    }

    #[test]
    fn going_back_at_zero_replicas_clears_the_routes_unless_suspended() {
        let stage = json!({"name": "Serving"});
        let entry = json!({"id": "b", "version": 2, "fingerprint": "f", "digest": "d", "runtime": {}, "stage": stage});
        let mut last = Plan { entries: vec![serde_json::from_value(entry).unwrap()], ..in_canary() };
        last.routes.default.push(baton_rollout::Share { version: 2, percent: 100 });
        for (suspend, specific, routed) in [(false, 1, None), (true, 1, Some(2)), (false, 3, Some(2))] {
            let spec =
                model(json!({"replicas": 0, "suspend": suspend, "versions": {"specific": [specific]}})).spec;
            assert_eq!(next(&spec, Observed::default(), &last, 0).plan.routes.main_version(), routed);
        }
    }

    #[test]
    fn a_new_settle_time_reaches_the_plan() {
        let spec = model(json!({"source": {"uri": "s3://models/m", "settle": "9s"}})).spec;
        let plan = next(&spec, Observed::default(), &in_canary(), 0).plan;
        assert_eq!((plan.number, plan.source.settle), (2, spec.source.settle));
    }
}
