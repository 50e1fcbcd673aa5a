//! Plans are stored, so the fixtures here are only ever added to.

use baton_rollout::*;
use serde_json::{Value, json};

use crate::world::{Kind::*, *};

const FORMAT_1: &str = include_str!("plan-format-1.json");

fn read(plan: &Value) -> Plan {
    serde_json::from_value(plan.clone()).unwrap()
}

#[test]
fn a_format_1_plan_opens_with_nothing_lost() {
    let plan: Plan = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!(plan.stable().map(|entry| entry.version), Some(3));
    assert_eq!(json!(plan), FORMAT_1.parse::<Value>().unwrap());
}

#[test]
fn a_plan_with_a_withdrawn_precision_opens_with_its_approval_tied_to_fp32() {
    let mut stored: Value = include_str!("plan-format-1-precision.json").parse().unwrap();
    let plan = read(&stored);
    stored.as_object_mut().unwrap().remove("setAtFp32").unwrap();
    stored["namings"] = json!([{"field": "Approve", "version": 1, "precision": "FP32", "at": 0}]);
    assert_eq!(json!(plan), stored);
}

#[test]
fn a_plan_with_a_record_opens_with_nothing_lost() {
    let stored: Value = include_str!("plan-format-1-record.json").parse().unwrap();
    assert_eq!(json!(read(&stored)), stored);
}

#[test]
fn a_plan_from_before_the_record_keeps_its_default_and_its_withdrawals() {
    let mut world = World::under_load(checked(true, false));
    world.publish(2, Wrong);
    world.settle();
    let mut stored = json!(world.plan);
    stored.as_object_mut().unwrap().retain(|field, _| !["passes", "sightings"].contains(&field.as_str()));
    stored["withdrawals"][0]
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !["judgedBy", "at"].contains(&&**field));
    (world.plan, world.requests) = (read(&stored), 0);
    world.move_store();
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::Withdrawn)));
}

#[test]
fn a_plan_whose_default_was_lost_does_not_begin_afresh() {
    let mut world = World::new(1, checked(true, false));
    let mut stored = json!(world.plan);
    stored["lostVersion"] = 1.into();
    world.plan = read(&stored);
    world.publish(2, Good);
    world.settle();
    assert_eq!(world.problems(), [Reason::NoVersionPassed]);
}

#[test]
fn fields_that_a_later_release_adds_are_skipped_at_any_depth() {
    fn add_novelty(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(add_novelty),
            Value::Object(fields) => {
                let is_map = |name: &str| ["labels", "witnesses"].contains(&name);
                fields.iter_mut().filter(|(name, _)| !is_map(name)).for_each(|(_, field)| add_novelty(field));
                fields.insert("novelty".into(), json!({"since": 2}));
            }
            _ => {}
        }
    }
    for text in [FORMAT_1, include_str!("plan-format-1-record.json")] {
        let stored: Value = text.parse().unwrap();
        let mut later = stored.clone();
        add_novelty(&mut later);
        assert_eq!(read(&later), read(&stored));
    }
}

#[test]
fn a_later_format_is_refused_with_advice() {
    let later = FORMAT_1.replace(r#""format": 1"#, r#""format": 2"#);
    assert!(serde_json::from_str::<Plan>(&later).unwrap_err().to_string().contains("use a newer image"));
}

#[test]
fn a_report_from_a_later_release_can_be_read() {
    let text = r#"{"plan": 4, "novelty": 1, "traffic": [{"version": 1, "percent": 100, "novelty": 1}],
        "entries": [{"id": "a", "version": 1, "state": "Failed", "failure": {"reason": "Novel", "message": "kept"}}]}"#;
    let report: Report = serde_json::from_str(text).unwrap();
    assert_eq!(report.entries[0].failure, Some(Failure::new(Reason::Internal, "kept")));
}

#[test]
fn an_older_servers_evidence_counts_each_request_as_a_row_and_as_timed() {
    let old = json!({"agreed": 7, "candidate": {"requests": 10, "errors": 2, "logLatency": 40.0}});
    let mut sum = Evidence::default();
    sum.add(&serde_json::from_value(old).unwrap());
    assert_eq!((sum.agreed_rows, sum.rows, sum.candidate.timed()), (7, 10, 8));
}

#[test]
fn merging_records_keeps_the_later_verdict_and_comes_to_rest() {
    let mut world = World::under_load(checked(true, false));
    let bytes = world.publish(2, Wrong);
    world.settle();
    let withdrawn = world.plan.record.clone();
    world.rollout().promote = Some(2);
    world.settle();
    for (left, right) in [(&withdrawn, &world.plan.record), (&world.plan.record, &withdrawn)] {
        let merged = left.merged(right);
        assert_eq!((&merged.passes.last().unwrap().digest, merged.withdrawals.len()), (&bytes.digest(), 0));
        assert_eq!([merged.merged(left), merged.merged(right)], [merged.clone(), merged]);
    }
}

#[test]
fn a_number_that_was_used_before_there_was_a_record_is_spent() {
    for restarts in [false, true] {
        let mut world = World::under_load(checked(true, false));
        world.rollout().promote = Some(2);
        for version in [2, 3] {
            world.publish(version, Good);
            world.settle();
        }
        world.storage.versions.remove(&2);
        (world.plan.record, world.plan.sightings) = Default::default();
        if restarts {
            world.replace_plan(world.plan.successor(world.plan.source.clone()));
        }
        world.settle();
        world.publish(2, Wrong);
        world.storage.versions.remove(&3);
        world.settle();
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::Withdrawn)));

        for promote in [None, Some(2)] {
            world.rollout().promote = promote;
            world.settle();
        }
        assert_eq!(world.served(), [2]);
    }
}
