//! Swaps across a fleet, and what can go wrong in them.

use baton_rollout::*;

use crate::world::{Kind::*, *};

fn fleet() -> World {
    World::serving(3, Intent::default(), &[1])
}

#[test]
fn a_swap_loads_on_one_pod_then_all_then_moves_traffic_then_unloads() {
    let mut world = fleet();
    world.publish(2, Good);
    let mut seen = Vec::new();
    for _ in 0..20 {
        world.tick();
        let holding = |version| {
            let holds = |pod: &&crate::pod::Pod| pod.memory.keys().any(|id| id.starts_with(version));
            world.pods.iter().filter(holds).count()
        };
        seen.push((holding("1-"), holding("2-"), world.status.serving_version.unwrap()));
    }
    seen.dedup();
    assert_eq!(seen, [(3, 0, 1), (3, 1, 1), (3, 3, 1), (3, 3, 2), (0, 3, 2)]);
    let kinds: Vec<_> = world.events.iter().map(|event| event.kind).collect();
    assert_eq!(kinds, [EventKind::Loading, EventKind::Promoted, EventKind::Unloaded]);
}

#[test]
fn an_incomplete_upload_is_not_touched() {
    let mut world = fleet();
    world.publish(2, Good);
    world.storage.versions.get_mut(&2).unwrap().0.incomplete = Some("model.onnx is short".into());
    world.settle();
    assert_eq!((world.served(), world.loads(), world.state(2)), (vec![1], 3, Some(VersionState::Uploading)));
}

#[test]
fn a_version_that_fails_is_tried_once_on_one_pod() {
    let mut world = fleet();
    world.publish(2, Corrupt);
    world.settle();
    assert_eq!((world.served(), world.loads(), world.count(EventKind::LoadFailed)), (vec![1], 4, 1));
    assert_eq!((world.problems(), world.status.progress), (vec![Reason::InvalidModel], None));
}

#[test]
fn a_failure_that_passes_is_retried_with_no_new_plan() {
    let mut world = fleet();
    world.fault_rate = 1.0;
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![1], vec![Reason::DiskFull]));
    world.fault_rate = 0.0;
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![2], vec![]));
}

#[test]
fn nothing_is_unloaded_because_storage_fails_or_looks_empty() {
    for (down, reason) in [(true, Reason::StorageUnavailable), (false, Reason::SourceChanged)] {
        let mut world = World::serving(2, versions(all()), &[1, 2]);
        let before = world.plan.clone();
        (world.storage.down, world.storage.looks_empty) = (down, !down);
        world.settle();
        assert_eq!((&world.plan, world.problems()[0]), (&before, reason));
    }
}

#[test]
fn the_same_bytes_uploaded_again_load_nothing() {
    for intent in [Intent::default(), resource_preserving(), checked(true, true)] {
        let mut world = World::serving(3, intent, &[1]);
        world.upload(1, world.storage.versions[&1].1);
        world.settle();
        assert_eq!((world.loads(), world.plan.entries.len(), world.problems()), (3, 1, vec![]));
    }
}

#[test]
fn other_bytes_under_the_same_number_are_rolled_out() {
    let mut world = fleet();
    let bytes = world.publish(1, Good);
    world.settle();
    assert!(world.pods.iter().all(|pod| pod.answering(1) == Some(bytes) && pod.memory.len() == 1));
}

#[test]
fn deleting_the_newest_version_goes_back_to_the_one_before() {
    let mut world = World::serving(2, checked(true, true), &[1, 2]);
    world.storage.versions.remove(&2);
    world.settle();
    assert_eq!(world.served(), [1]);
}

#[test]
fn a_new_pod_never_substitutes_other_bytes_until_no_pod_is_ready() {
    let mut world = World::serving(1, Intent::default(), &[1, 2]);
    world.publish(2, Corrupt);
    world.add_pod();
    world.settle();
    assert_eq!(world.problems()[0], Reason::SourceChanged);
    assert!(world.pods[0].in_service && !world.pods[1].in_service);
    world.pods.remove(0);
    world.settle();
    assert_eq!(world.served(), [1]);
}

#[test]
fn a_stalled_ready_pod_holds_traffic_back_and_is_named() {
    let mut world = fleet();
    world.pods[2].frozen = true;
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.status.serving_version, world.problems()), (Some(1), vec![Reason::ReplicaStalled]));
    assert_eq!(world.status.progress.as_ref().unwrap().waiting_for, ["pod-2"]);
    assert_eq!(world.version(2).map(|status| (status.loaded, status.desired)), Some((2, 3)));
    world.pods[2].in_service = false;
    world.settle();
    assert_eq!(world.status.serving_version, Some(2));
    world.pods[2].frozen = false;
    world.settle();
    assert_eq!(world.served(), [2]);
}

#[test]
fn a_first_loader_that_times_out_is_replaced() {
    let mut world = fleet();
    world.publish(2, Good);
    world.run(1);
    (world.pods[0].frozen, world.pods[0].in_service) = (true, false);
    world.settle();
    assert_eq!((world.status.serving_version, world.count(EventKind::LoaderReplaced)), (Some(2), 1));
}

#[test]
fn the_plan_is_frozen_at_zero_replicas() {
    let mut world = fleet();
    let before = world.plan.clone();
    world.pods.clear();
    world.publish(2, Good);
    world.settle();
    assert_eq!((&world.plan, world.status.serving_version), (&before, Some(1)));
}

#[test]
fn replicas_keep_serving_when_the_stored_plan_is_lost() {
    let mut world = fleet();
    world.plan = Plan::empty("m", world.plan.source.clone());
    world.settle();
    assert_eq!((world.served(), world.loads()), (vec![1], 3));
}

#[test]
fn two_crashes_quarantine_the_digest_under_any_number() {
    for intent in [Intent::default(), resource_preserving()] {
        let mut world = World::serving(3, intent, &[1]);
        let bytes = world.publish(2, Crashing);
        world.settle();
        world.upload(3, bytes);
        world.settle();
        assert_eq!((world.served(), world.problems()), (vec![1], vec![Reason::Quarantined; 2]));
        assert_eq!(world.pods.iter().map(|pod| pod.boots).collect::<Vec<_>>(), [2, 0, 0]);
    }
}

#[test]
fn a_kill_for_memory_is_not_repeated_until_the_pods_change() {
    let mut world = fleet();
    world.publish(2, Huge);
    world.settle();
    assert_eq!((world.problems(), world.pods[0].boots), (vec![Reason::InsufficientMemory], 1));
    assert_eq!(world.plan.successor(world.plan.source.clone()).record.withdrawals, []);
}

#[test]
fn the_incumbent_is_never_quarantined() {
    let world = fleet();
    let stable = world.plan.stable().unwrap();
    let mut replica = world.pods[0].replica();
    let crash = Crash { id: stable.id.clone(), digest: stable.digest.clone().unwrap(), count: 5 };
    replica.report.as_mut().unwrap().crashes.push(crash);
    let observed = Observed { replicas: &[replica], ..Observed::default() };
    assert_eq!(plan(&world.intent, observed, &world.plan, 0).plan, world.plan);
}

#[test]
fn a_successor_inherits_withdrawals_and_from_the_same_source_the_serving_set() {
    let mut world = fleet();
    world.publish(2, Crashing);
    world.settle();
    let same = world.plan.successor(Source { auth: Auth::Anonymous, ..world.plan.source.clone() });
    let other = world.plan.successor(Source::new("s3://elsewhere/m"));
    assert_eq!((&same.entries, &same.routes), (&world.plan.entries, &world.plan.routes));
    assert_eq!((other.entries.len(), other.routes), (0, Routes::default()));
    assert_eq!((same.record.withdrawals.len(), other.record.withdrawals.len()), (1, 1));
}

#[test]
fn a_breaking_signature_waits_until_the_version_is_named() {
    for intent in [Intent::default(), resource_preserving()] {
        let mut world = World::serving(3, intent, &[1]);
        world.publish(2, Breaking);
        for _ in 0..60 {
            world.tick();
            assert!(world.pods.iter().all(|pod| pod.answering(2).is_none()));
        }
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::Blocked)));
        assert!(world.status.problems[0].message.contains(r#"input "x" is gone"#));
        world.intent.versions = specific(&[2]);
        world.settle();
        assert_eq!(world.served(), [2]);
    }
}

#[test]
fn resource_preserving_takes_one_pod_at_a_time_and_never_holds_both() {
    let mut world = World::serving(3, resource_preserving(), &[1]);
    world.publish(2, Good);
    for _ in 0..60 {
        world.tick();
        assert!(world.pods.iter().filter(|pod| pod.in_service).count() >= 2);
        assert!(world.pods.iter().all(|pod| pod.memory.len() <= 1));
        assert!(world.pods.iter().all(|pod| !(pod.in_service && pod.manager.is_swapping())));
    }
    assert_eq!(world.served(), [2]);
}

#[test]
fn the_last_ready_pod_stays_ready_and_gets_the_old_version_back_with_the_store_down() {
    let mut world = World::serving(1, resource_preserving(), &[1]);
    world.publish(2, Corrupt);
    world.run_until(|world| world.pods[0].manager.is_swapping());
    assert!(world.status.progress.as_ref().unwrap().message.contains("requests will wait"));
    world.storage.down = true;
    for _ in 0..60 {
        world.tick();
        assert!(world.pods[0].in_service);
    }
    assert_eq!((world.served(), world.loads()), (vec![1], 3));
}

#[test]
fn a_version_refused_for_memory_swaps_once_the_policy_is_changed() {
    for seconds in 3..20 {
        let mut world = fleet();
        world.publish(2, Large);
        world.run(seconds);
        world.intent.swap = Swap::ResourcePreserving;
        world.settle();
        assert_eq!((world.served(), world.problems()), (vec![2], vec![]), "changed after {seconds} s");
    }
}
