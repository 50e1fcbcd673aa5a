//! The ways round the gate, each closed.

use VersionState::*;
use baton_rollout::*;

use crate::world::{Kind::*, *};

pub fn needing_approval() -> Intent {
    let mut intent = checked(true, false);
    intent.rollout.as_mut().unwrap().require_approval = true;
    intent
}

/// Version 1 serves, and version 2 has been held back: it awaits approval, or else was withdrawn.
pub fn holding_back(kind: Kind) -> World {
    let mut world = World::under_load(needing_approval());
    world.publish(2, kind);
    world.settle();
    assert_eq!(world.state(2), Some(if kind == Good { AwaitingApproval } else { Withdrawn }));
    world
}

#[test]
fn going_back_reaches_a_version_that_passed() {
    for policy in [latest(1), latest(2), all()] {
        let mut world = holding_back(Good);
        world.intent.versions = policy;
        world.rollout().approve = Some(3);
        world.publish(3, Good);
        world.settle();
        assert_eq!(world.default_version(), Some(3));
        world.storage.versions.remove(&3);
        world.settle();
        assert_eq!((world.default_version(), world.state(2)), (Some(1), Some(AwaitingApproval)));
    }
}

#[test]
fn with_no_passed_version_to_go_back_to_the_older_one_is_checked() {
    let mut world = holding_back(Good);
    world.rollout().approve = Some(3);
    world.publish(3, Good);
    world.settle();
    world.storage.versions.retain(|version, _| *version == 2);
    world.settle();
    assert_eq!((world.default_version(), world.state(2)), (Some(3), Some(AwaitingApproval)));
}

#[test]
fn a_version_that_passed_comes_back_with_no_second_trial() {
    let mut world = World::under_load(checked(true, true));
    world.publish(2, Good);
    world.settle();
    world.requests = 0;
    for (policy, served) in [(specific(&[1]), 1), (latest(1), 2)] {
        world.intent.versions = policy;
        world.settle();
        assert_eq!((world.served(), world.count(EventKind::ShadowStarted)), (vec![served], 1));
    }
}

#[test]
fn a_promote_that_is_left_forces_no_other_bytes() {
    let mut world = holding_back(Wrong);
    world.rollout().promote = Some(2);
    world.settle();
    let forced = world.default_bytes();
    world.publish(2, Wrong);
    world.settle();
    assert_eq!((world.default_version(), world.default_bytes()), (Some(2), forced));
    assert_eq!(world.state(2), Some(Withdrawn));
}

#[test]
fn an_approve_that_is_left_approves_no_other_bytes_until_it_is_set_again() {
    let mut world = holding_back(Good);
    world.rollout().approve = Some(2);
    world.settle();
    let approved = world.default_bytes();
    let other = world.publish(2, Good);
    world.settle();
    assert_eq!((world.default_bytes(), world.state(2)), (approved, Some(AwaitingApproval)));
    assert!(world.status.progress.as_ref().unwrap().message.contains("remove it and set it again"));
    for approve in [None, Some(2)] {
        world.rollout().approve = approve;
        world.settle();
    }
    assert_eq!(world.default_bytes(), other);
}

#[test]
fn an_approve_that_is_left_lets_no_other_signature_through() {
    let rollout = Rollout { approve: Some(2), ..Rollout::default() };
    let mut world = World::under_load(Intent { rollout: Some(rollout), ..Intent::default() });
    let approved = world.publish(2, Good);
    world.settle();
    world.publish(2, Breaking);
    world.settle();
    assert_eq!((world.default_bytes(), world.state(2)), (approved, Some(Blocked)));
}

#[test]
fn a_digest_keeps_other_bytes_out_under_any_policy() {
    for intent in [Intent::default(), resource_preserving(), checked(true, false)] {
        let mut world = World::under_load(intent);
        let meant = world.publish(2, Good);
        world.pin(2, meant);
        let loads = world.loads();
        world.publish(2, Good);
        world.settle();
        assert_eq!((world.served(), world.loads(), world.state(2)), (vec![1], loads, Some(Blocked)));
        assert_eq!(world.problems(), [Reason::DigestMismatch]);
        world.upload(2, meant);
        world.settle();
        assert_eq!((world.default_bytes(), world.problems()), (meant, vec![]));
    }
}

#[test]
fn a_new_digest_moves_an_approval_and_a_wrong_one_unloads_nothing() {
    let mut world = holding_back(Good);
    world.rollout().approve = Some(2);
    world.settle();
    let first = world.default_bytes();
    let second = world.publish(2, Good);
    world.pin(2, second);
    world.settle();
    assert_eq!(world.default_bytes(), second);
    world.pin(2, first);
    world.settle();
    assert_eq!((world.default_bytes(), world.problems()), (second, vec![Reason::DigestMismatch]));
}

#[test]
fn another_name_for_the_store_promotes_nothing() {
    for (intent, kind, state) in [
        (needing_approval(), Good, AwaitingApproval),
        (needing_approval(), Wrong, Withdrawn),
        (Intent::default(), Breaking, Blocked),
    ] {
        let mut world = World::under_load(intent);
        world.publish(2, kind);
        world.settle();
        world.move_store();
        world.settle();
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(state)));
    }
}

#[test]
fn new_pods_keep_a_version_waiting_for_approval_with_no_second_shadow() {
    let mut world = holding_back(Good);
    world.requests = 0;
    world.replace_plan(world.plan.successor(world.plan.source.clone()));
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(AwaitingApproval)));
}

#[test]
fn a_detour_through_traffic_erases_no_withdrawal() {
    for share in [10, 100] {
        let mut world = holding_back(Wrong);
        let traffic = split(&[(1, 100 - share), (2, share)]);
        let gated = std::mem::replace(&mut world.intent, Intent { traffic, ..Intent::default() });
        world.settle();
        assert_eq!(world.version(2).unwrap().traffic, share);
        (world.intent, world.requests) = (gated, 0);
        world.settle();
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(Withdrawn)));
    }
}

#[test]
fn a_withdrawn_default_serves_on_while_nothing_may_take_its_place() {
    let mut world = holding_back(Wrong);
    world.publish(3, Good);
    world.storage.versions.remove(&1);
    let traffic = split(&[(2, 80), (3, 20)]);
    let gated = std::mem::replace(&mut world.intent, Intent { traffic, ..Intent::default() });
    world.settle();
    world.intent = gated;
    world.settle();
    assert_eq!((world.default_version(), world.state(3)), (Some(2), Some(AwaitingApproval)));
}

#[test]
fn a_restart_lets_no_blocked_version_through() {
    for intent in [Intent::default(), resource_preserving()] {
        let mut world = World::serving(1, intent, &[1]);
        world.publish(2, Breaking);
        world.replace_plan(world.plan.successor(world.plan.source.clone()));
        for _ in 0..60 {
            world.tick();
            assert_eq!(world.pods[0].answering(2), None);
        }
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(Blocked)));
    }
}

#[test]
fn a_rollback_at_zero_replicas_never_wakes_on_the_version_that_it_left() {
    let to_one = |intent| Intent { versions: specific(&[1]), ..intent };
    let by_label = |version| versions(labelled(specific(&[version]), "stable", version));
    for (before, after) in [
        (Intent::default(), to_one(Intent::default())),
        (checked(true, true), to_one(checked(true, true))),
        (Intent::default(), Intent { traffic: split(&[(1, 100)]), ..to_one(Intent::default()) }),
        (by_label(2), by_label(1)),
    ] {
        let mut world = World::serving(1, before, &[1, 2]);
        world.pods.clear();
        world.intent = after;
        world.run(1);
        world.add_pod();
        for _ in 0..60 {
            world.tick();
            assert_eq!(world.pods[0].answering(2), None);
        }
        assert_eq!(world.served(), [1]);
    }
}

#[test]
fn a_rollback_at_zero_replicas_to_a_missing_version_wakes_on_the_last_one() {
    for intent in [Intent::default(), checked(true, true)] {
        let mut world = World::serving(1, intent, &[2]);
        world.pods.clear();
        world.intent.versions = specific(&[1]);
        world.run(1);
        world.add_pod();
        world.settle();
        assert_eq!((world.served(), world.problems()), (vec![2], vec![Reason::VersionNotFound]));
    }
}

#[test]
fn with_the_record_lost_nothing_serves_until_a_version_is_named() {
    let namings: [fn(&mut World); 3] = [
        |world| world.rollout().promote = Some(1),
        |world| world.rollout().approve = Some(1),
        |world| world.intent.versions = specific(&[1, 2]),
    ];
    for (kind, state) in [(Good, AwaitingApproval), (Wrong, Withdrawn)] {
        for name in namings {
            let mut world = holding_back(kind);
            world.lose_plan();
            world.settle();
            assert_eq!((world.default_version(), world.loads()), (None, 0));
            assert_eq!((world.problems(), &world.status.progress), (vec![Reason::NoVersionPassed], &None));
            assert!(world.status.problems[0].message.contains("add `promote: 1` under `rollout`"));
            name(&mut world);
            world.settle();
            assert_eq!((world.served(), world.state(2)), (vec![1], Some(state)));
        }
    }
}

#[test]
fn the_only_version_starts_even_if_another_arrives_while_it_loads() {
    let mut world = World::new(2, checked(true, true));
    world.publish(1, Good);
    world.run(1);
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(Shadow)));
}

#[test]
fn the_history_stands_in_for_a_lost_record() {
    let mut world = World::new(2, needing_approval());
    world.storage.history = Some(Record::default());
    world.requests = 200;
    world.rollout().approve = Some(2);
    for (version, kind) in [(1, Good), (2, Good), (3, Wrong)] {
        world.publish(version, kind);
        world.settle();
    }
    world.lose_plan();
    world.requests = 0;
    world.settle();
    assert_eq!((world.served(), world.state(3)), (vec![2], Some(Withdrawn)));

    // It also knows which bytes the approval was for.
    world.publish(2, Good);
    world.lose_plan();
    world.requests = 200;
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(AwaitingApproval)));
}

#[test]
fn naming_an_older_version_goes_straight_back_unless_it_was_withdrawn_or_needs_approval() {
    for (kind, needs_approval, state) in
        [(Good, false, Serving), (Good, true, AwaitingApproval), (Wrong, false, Withdrawn)]
    {
        let mut world = holding_back(kind);
        world.rollout().promote = Some(3);
        world.publish(3, Good);
        world.settle();
        world.requests = 0;
        world.rollout().require_approval = needs_approval;
        world.intent.versions = specific(&[2]);
        world.settle();
        assert_eq!(world.state(2), Some(state));
        assert_eq!(world.default_version(), Some(if state == Serving { 2 } else { 3 }));
        world.rollout().approve = Some(2);
        world.settle();
        assert_eq!(world.default_version(), Some(if kind == Good { 2 } else { 3 }));
    }
}

#[test]
fn other_checks_give_a_withdrawn_version_a_new_trial() {
    let mut world = World::under_load(checked(true, false));
    world.publish(2, Wrong);
    world.settle();
    for (min_agreement, requests, state) in
        [(0.9, 0, Shadow), (0.98, 0, Withdrawn), (0.9, 200, Withdrawn), (0.4, 200, Serving)]
    {
        world.rollout().shadow.as_mut().unwrap().min_agreement = min_agreement;
        world.requests = requests;
        world.settle();
        assert_eq!(world.state(2), Some(state), "at {min_agreement}");
    }
    assert_eq!(world.plan.record.withdrawals, []);
}

#[test]
fn neither_a_deadline_nor_approval_is_another_check() {
    let mut world = holding_back(Wrong);
    (world.rollout().deadline, world.rollout().require_approval) = ("1h".parse().ok(), false);
    world.requests = 0;
    world.settle();
    assert_eq!(world.state(2), Some(Withdrawn));
}

#[test]
fn bytes_that_have_served_are_not_quarantined_for_two_kills() {
    let mut world = World::serving(1, Intent::default(), &[1]);
    world.move_store();
    for _ in 0..2 {
        world.run_until(|world| world.pods[0].is_loading());
        world.pods[0].die_loading();
    }
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![1], vec![]));
}

#[test]
fn checks_that_are_added_during_a_trial_are_not_skipped() {
    let approval = Rollout { require_approval: true, ..Rollout::default() };
    for (before, waits_in) in [(approval, AwaitingApproval), (checked(false, true).rollout.unwrap(), Canary)]
    {
        let mut world = World::serving(2, Intent { rollout: Some(before), ..Intent::default() }, &[1]);
        world.publish(2, Wrong);
        world.settle();
        assert_eq!(world.state(2), Some(waits_in));
        (world.intent, world.requests) = (checked(true, true), 200);
        world.settle();
        assert_eq!((world.served(), world.state(2)), (vec![1], Some(Withdrawn)));
    }
}

#[test]
fn checks_that_going_back_waived_are_made_once_it_is_no_longer_named() {
    let mut world = World::serving(2, needing_approval(), &[3]);
    world.publish(2, Good);
    world.intent.versions = specific(&[2]);
    world.settle();
    assert_eq!(world.state(2), Some(AwaitingApproval));
    world.storage.versions.remove(&3);
    world.intent = checked(true, false);
    world.settle();
    assert_eq!((world.default_version(), world.state(2)), (Some(3), Some(Shadow)));
}

#[test]
fn a_blocked_version_does_not_lead_when_the_newer_one_is_deleted() {
    for intent in [checked(false, false), checked(false, true)] {
        for policy in [latest(1), latest(2), all()] {
            let mut world = World::under_load(Intent { versions: policy, ..intent.clone() });
            for (version, kind) in [(2, Breaking), (3, Good)] {
                world.publish(version, kind);
                world.settle();
            }
            assert_eq!(world.default_version(), Some(3));
            world.storage.versions.remove(&3);
            world.settle();
            assert_eq!((world.default_version(), world.state(2)), (Some(1), Some(Blocked)));
            assert_eq!(world.problems(), [Reason::BreakingSignature]);
        }
    }
}

#[test]
fn specific_and_a_label_let_no_other_signature_through_until_they_are_set_again() {
    for policy in [specific(&[1]), labelled(latest(1), "stable", 1)] {
        let mut world = World::under_load(Intent { versions: policy.clone(), ..checked(false, false) });
        let first = world.default_bytes();
        let second = world.publish(1, Breaking);
        world.settle();
        assert_eq!((world.default_bytes(), world.state(1)), (first, Some(Blocked)));
        assert!(world.status.problems.iter().any(|it| it.message.contains("remove it and set it again")));
        for policy in [latest(1), policy] {
            world.intent.versions = policy;
            world.settle();
        }
        assert_eq!(world.default_bytes(), second);
    }
}

#[test]
fn each_set_of_checks_keeps_its_own_verdict() {
    let mut world = holding_back(Wrong);
    for (min_agreement, requests) in [(0.9, 200), (0.98, 0), (0.9, 0)] {
        world.rollout().shadow.as_mut().unwrap().min_agreement = min_agreement;
        world.requests = requests;
        world.settle();
        assert_eq!(world.state(2), Some(Withdrawn), "at {min_agreement}");
    }
}
