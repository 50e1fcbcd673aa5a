//! Shadows, canaries and their verdicts.

use baton_rollout::*;

use crate::world::{Kind::*, *};

#[test]
fn a_good_version_goes_through_every_step() {
    let mut world = World::under_load(checked(true, true));
    world.publish(2, Good);
    world.settle();
    let kinds: Vec<_> = world.events.iter().map(|event| event.kind).collect();
    use EventKind::*;
    assert_eq!(kinds, [Loading, ShadowStarted, CanaryStarted, CanaryStarted, Promoted, Unloaded]);
    assert_eq!(world.served(), [2]);
}

#[test]
fn each_fault_is_withdrawn_with_its_numbers() {
    let table = [
        (Wrong, true, "top class agreed on"),
        (NonFinite, true, "held NaN or infinity"),
        (NonFinite, false, "100% of"),
        (Erring, false, "requests failed, against 0%"),
        (Slow, true, "times as long as the stable version"),
    ];
    for (kind, shadow, expected) in table {
        let mut world = World::under_load(checked(shadow, true));
        world.publish(2, kind);
        world.settle();
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::Withdrawn)), "{kind:?}");
        assert!(world.status.problems[0].message.contains(expected), "{:?}", world.status.problems);
    }
}

#[test]
fn a_shadow_answers_no_caller_and_its_withdrawal_reaches_new_pods() {
    let mut world = World::under_load(checked(true, true));
    let bytes = world.publish(2, Wrong);
    for _ in 0..60 {
        world.tick();
        assert!(world.pods.iter().all(|pod| pod.answering(2).is_none()));
    }
    world.upload(2, bytes);
    world.upload(1, world.storage.versions[&1].1);
    world.pods.clear();
    world.add_pod();
    world.settle();
    assert_eq!((world.served(), world.loads()), (vec![1], 1));
}

/// An edit to the shared labels gives every version a new digest.
#[test]
fn losing_the_stable_versions_bytes_lets_no_version_past_the_checks() {
    for keeps_version_1 in [true, false] {
        let mut world = World::under_load(checked(true, true));
        world.publish(2, Wrong);
        world.settle();
        world.pods.clear();
        world.publish(1, Good);
        world.publish(2, Wrong);
        world.storage.versions.retain(|version, _| keeps_version_1 || *version != 1);
        world.add_pod();
        world.settle();
        assert_eq!((world.default_version(), world.problems()), (None, vec![Reason::NoVersionPassed]));
        world.publish(3, Good);
        world.rollout().promote = Some(3);
        world.settle();
        assert_eq!(world.served(), [3]);
    }
}

#[test]
fn too_few_samples_never_promote() {
    let mut world = World::serving(2, checked(true, true), &[1]);
    world.publish(2, Good);
    world.run(1000);
    assert_eq!(world.served(), [1]);
    assert_eq!(world.status.progress.unwrap().message, "Version 2: waiting for 200 shadowed requests");
}

#[test]
fn a_newer_candidate_replaces_the_one_under_analysis() {
    for policy in [latest(1), all()] {
        let mut world = World::serving(2, Intent { versions: policy, ..checked(true, false) }, &[1]);
        world.publish(2, Wrong);
        world.settle();
        world.publish(3, Good);
        world.settle();
        assert_eq!((world.served(), world.state(3)), (vec![1], Some(VersionState::Shadow)));
        assert!(world.pods.iter().all(|pod| pod.manager.table().versions.len() == 1));
    }
}

#[test]
fn a_restart_begins_the_step_again() {
    let mut world = World::serving(2, checked(true, false), &[1]);
    world.publish(2, Good);
    world.settle();
    world.requests = 300;
    world.run(1);
    world.requests = 0;
    world.pods[1].restart();
    world.settle();
    assert_eq!(world.count(EventKind::StepRestarted), 1);
    assert!(world.version(2).unwrap().evidence.as_ref().unwrap().starts_with("0 requests"));
}

#[test]
fn a_canary_finishes_though_no_pod_lives_for_a_whole_step() {
    for (kind, state) in [(Good, VersionState::Serving), (Slow, VersionState::Withdrawn)] {
        let mut world = World::serving(1, checked(false, true), &[1]);
        world.publish(2, kind);
        for _ in 0..40 {
            world.add_pod();
            world.run(10);
            world.requests = 60;
            world.run(1);
            world.requests = 0;
            world.scale_down(0);
        }
        assert_eq!((world.state(2), world.count(EventKind::StepRestarted)), (Some(state), 0));
    }
}

#[test]
fn a_rollout_past_its_deadline_names_what_it_waits_for_and_goes_on() {
    let mut world = World::serving(2, checked(true, false), &[1]);
    (world.rollout().deadline, world.rollout().require_approval) = ("2m".parse().ok(), true);
    world.publish(2, Good);
    world.run(100);
    assert_eq!(world.problems(), []);
    for (requests, awaited) in [(0, "200 shadowed requests"), (200, "rollout.approve")] {
        world.requests = requests;
        world.run(40);
        assert_eq!(world.problems(), [Reason::RolloutOverdue]);
        assert!(world.status.problems[0].message.contains(awaited), "{:?}", world.status.problems);
    }
    world.rollout().approve = Some(2);
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![2], vec![]));
}

#[test]
fn a_canary_gets_nothing_while_a_ready_pod_lacks_it() {
    let mut world = World::serving(2, checked(false, true), &[1]);
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.version(1).unwrap().traffic, world.version(2).unwrap().traffic), (90, 10));
    assert_eq!(world.pods[0].manager.report().traffic, split(&[(1, 90), (2, 10)]));
    world.add_pod();
    world.run_until(|world| world.pods[2].in_service);
    world.fault_rate = 1.0;
    world.settle();
    assert!(world.pods.iter().all(|pod| pod.manager.table().comparing.is_none()));
    assert_eq!((world.version(1).unwrap().traffic, world.version(2).unwrap().traffic), (100, 0));
}

#[test]
fn the_same_bytes_uploaded_again_leave_a_trial_alone() {
    let mut world = World::serving(2, checked(true, false), &[1]);
    let bytes = world.publish(2, Good);
    world.settle();
    world.upload(2, bytes);
    world.settle();
    assert_eq!((world.loads(), world.count(EventKind::ShadowStarted)), (4, 1));
}

#[test]
fn approval_holds_a_version_that_has_passed() {
    let mut world = World::under_load(checked(true, true));
    world.rollout().require_approval = true;
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::AwaitingApproval)));
    world.rollout().approve = Some(2);
    world.settle();
    assert_eq!((world.served(), world.count(EventKind::ShadowStarted)), (vec![2], 1));
}

#[test]
fn a_forced_promotion_overrules_a_verdict_and_naming_the_old_version_goes_back() {
    let mut world = World::under_load(checked(true, true));
    world.publish(2, Wrong);
    world.settle();
    world.rollout().promote = Some(2);
    world.requests = 0;
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![2], vec![]));
    world.intent.versions = specific(&[1]);
    world.settle();
    assert_eq!(world.served(), [1]);
}

#[test]
fn a_version_held_for_a_label_is_still_checked_before_it_becomes_the_default() {
    let mut world =
        World::under_load(Intent { versions: labelled(specific(&[1]), "next", 2), ..checked(true, false) });
    world.publish(2, Wrong);
    world.settle();
    assert_eq!(world.served(), [1, 2]);
    world.intent.versions = labelled(latest(1), "next", 2);
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(VersionState::Withdrawn)));
}

#[test]
fn a_plan_keeps_the_last_hundred_withdrawals_and_says_so() {
    let mut world = World::serving(1, checked(false, true), &[1]);
    world.requests = 200;
    for round in 1..=101 {
        world.storage.versions.remove(&round.max(2));
        world.publish(round + 1, NonFinite);
        world.run_until(|world| world.count(EventKind::Withdrawn) == round as usize);
    }
    assert_eq!(world.plan.record.withdrawals.len(), 100);
    assert!(world.events.last().unwrap().message.ends_with("version 2's is forgotten"));
}

/// Both sides draw from one heavy-tailed latency distribution and one error rate, and every second's report
/// is another chance of a wrong verdict.
#[test]
fn an_equal_candidate_is_withdrawn_in_under_one_percent_of_rollouts() {
    for error_rate in [0.0, 0.001, 0.01, 0.05, 0.2] {
        let mut withdrawn = 0;
        for seed in 0..300 {
            let mut world = World::new(2, checked(true, true));
            world.publish(1, Good);
            world.run(8);
            (world.requests, world.error_rate) = (100, error_rate);
            world.random.seed(seed);
            world.publish(2, Good);
            let decided =
                |world: &World| world.status.serving_version == Some(2) || !world.problems().is_empty();
            world.run_until(decided);
            assert_eq!(world.count(EventKind::ShadowStarted), 1);
            withdrawn += world.count(EventKind::Withdrawn);
        }
        println!("error rate {error_rate}: {withdrawn} of 300 withdrawn");
        assert!(withdrawn < 3, "{withdrawn} of 300 withdrawn at an error rate of {error_rate}");
    }
}
