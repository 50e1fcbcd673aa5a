//! The ways back to a good version stay open.

use VersionState::*;
use baton_rollout::*;

use crate::{
    gate::holding_back,
    world::{Kind::*, *},
};

#[test]
fn specific_overrules_a_verdict_that_a_deleted_version_gave() {
    let mut world = World::serving(2, checked(true, false), &[2]);
    // It is wrong only in that it differs from version 2.
    world.publish(1, Wrong);
    world.storage.versions.remove(&2);
    world.requests = 200;
    world.settle();
    assert_eq!((world.served(), world.state(1)), (vec![2], Some(Withdrawn)));
    assert!(world.status.problems[0].message.contains("naming it in versions.specific"));
    for policy in [specific(&[1]), latest(1)] {
        world.intent.versions = policy;
        world.settle();
        assert_eq!((world.served(), world.problems()), (vec![1], vec![]));
    }
}

#[test]
fn a_second_verdict_against_a_deleted_version_does_not_weaken_the_first() {
    let mut world = holding_back(Wrong);
    world.rollout().promote = Some(3);
    world.publish(3, Good);
    world.settle();
    world.storage.versions.retain(|version, _| *version == 2);
    world.rollout().shadow.as_mut().unwrap().min_agreement = 0.9;
    world.settle();
    (world.intent.versions, world.rollout().approve) = (specific(&[2]), Some(2));
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![3], Some(Withdrawn)));
}

#[test]
fn withdrawing_good_bytes_under_a_new_number_leaves_their_pass() {
    let ways: [fn(&mut World); 2] = [
        |world| world.intent.versions = specific(&[1]),
        |world| world.storage.versions.retain(|version, _| *version == 1),
    ];
    for go_back in ways {
        let mut world = World::new(2, checked(true, false));
        (world.requests, world.rollout().promote) = (200, Some(2));
        let first = world.publish(1, Wrong);
        world.settle();
        world.publish(2, Good);
        world.settle();
        world.upload(3, first);
        world.settle();
        assert_eq!(world.state(3), Some(Withdrawn));
        go_back(&mut world);
        world.settle();
        assert_eq!(world.served(), [1]);
    }
}

#[test]
fn going_back_to_a_missing_version_loses_no_last_good_copy() {
    let label = |version| labelled(latest(1), "stable", version);
    for (before, after) in [(label(2), label(1)), (latest(1), specific(&[1]))] {
        let mut world = World::serving(1, Intent { versions: before, ..checked(false, false) }, &[2]);
        let good = world.default_bytes();
        world.intent.versions = after;
        world.publish(2, Corrupt);
        world.settle();
        world.pods[0].restart();
        world.settle();
        assert_eq!(world.default_bytes(), good);
    }
}

#[test]
fn a_label_that_goes_back_at_zero_replicas_leaves_the_default_route_alone() {
    let label = |version| labelled(latest(1), "stable", version);
    let mut world = World::serving(1, Intent { versions: label(2), ..checked(false, false) }, &[1, 2]);
    world.pods.clear();
    world.intent.versions = label(1);
    world.run(1);
    assert_eq!((world.default_version(), world.plan.routes.labels.len()), (Some(2), 0));
    world.add_pod();
    world.settle();
    assert_eq!((world.served(), world.plan.routes.labels["stable"]), (vec![1, 2], 1));
}
