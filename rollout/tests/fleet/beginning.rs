//! What a model with `rollout` and no record starts from.

use VersionState::*;
use baton_rollout::*;

use crate::{
    gate::{holding_back, needing_approval},
    world::{Kind::*, *},
};

#[test]
fn nothing_starts_while_the_history_cannot_be_read() {
    let mut world = World::new(2, needing_approval());
    (world.storage.history, world.plan.source.write_history) = (Some(Record::default()), true);
    (world.requests, world.rollout().approve) = (200, Some(2));
    for version in [1, 2, 2] {
        world.publish(version, Good);
        world.settle();
    }
    world.storage.history_is_damaged = true;
    world.lose_plan();
    for down in [false, true, false] {
        world.storage.down = down;
        world.settle();
        assert_eq!((world.default_version(), world.loads()), (None, 0));
    }
    assert_eq!(world.problems(), [Reason::NoVersionPassed, Reason::HistoryUnavailable]);
    assert!(!world.status.problems[0].message.contains("promote"));
    world.storage.history_is_damaged = false;
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(AwaitingApproval)));
}

#[test]
fn replicas_that_keep_no_history_are_reported() {
    let mut world = World::under_load(checked(true, false));
    world.plan.source.write_history = true;
    world.settle();
    assert_eq!((world.served(), world.problems()), (vec![1], vec![Reason::HistoryUnavailable]));
    assert!(world.status.problems[0].message.contains("use a newer image"));
}

#[test]
fn deleting_all_but_one_version_does_not_start_it() {
    let mut world = holding_back(Wrong);
    world.lose_plan();
    world.settle();
    world.storage.versions.remove(&1);
    world.settle();
    // Nor does a detour without `rollout`, in which nothing gets to serve.
    let rollout = world.intent.rollout.take();
    world.storage.down = true;
    world.settle();
    (world.intent.rollout, world.storage.down) = (rollout, false);
    world.move_store();
    world.settle();
    assert_eq!((world.default_version(), world.problems()), (None, vec![Reason::NoVersionPassed]));
}

#[test]
fn a_first_upload_that_cannot_load_gives_way_to_the_next() {
    for kind in [Corrupt, Crashing] {
        let mut world = World::new(2, checked(true, false));
        world.publish(1, kind);
        world.settle();
        world.publish(2, Good);
        world.publish(3, Good);
        world.settle();
        assert_eq!((world.served(), world.state(3)), (vec![2], Some(Shadow)));
    }
}

#[test]
fn a_first_upload_whose_failure_may_pass_keeps_its_place() {
    let mut world = World::new(1, checked(true, false));
    world.fault_rate = 1.0;
    world.publish(1, Good);
    world.run(10);
    world.publish(2, Good);
    world.run(10);
    world.fault_rate = 0.0;
    world.settle();
    assert_eq!((world.served(), world.state(2)), (vec![1], Some(Shadow)));
}

#[test]
fn a_version_that_has_failed_is_not_suggested() {
    let mut world = World::new(1, checked(true, false));
    world.publish(1, Corrupt);
    world.publish(2, Good);
    world.rollout().promote = Some(1);
    world.settle();
    assert!(world.status.problems[0].message.contains("add `promote: 2`"), "{:?}", world.status);
}
