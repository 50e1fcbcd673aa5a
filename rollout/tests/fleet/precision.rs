//! Moving to BF16 under a rollout. In this fleet BF16 agrees with FP32 only within a tolerance.

use Precision::{Bf16, Fp32};
use baton_rollout::*;

use crate::world::{Kind::*, *};

fn at_fp32(policy: Versions, published: &[Version]) -> World {
    let mut intent = Intent { versions: policy, ..checked(true, false) };
    intent.runtime.engine = Engine::OpenVino;
    let mut world = World::serving(2, intent, published);
    world.requests = 200;
    world
}

fn tolerate(world: &mut World) {
    let rule = OutputRule { name: "y".into(), compare: Comparison::Tolerance, tolerance: Some(0.05) };
    world.rollout().shadow.as_mut().unwrap().outputs = vec![rule];
}

fn serving(world: &World) -> Vec<(Version, Precision)> {
    let precision = |version| world.plan.serving_entry(version).unwrap().runtime.precision;
    world.served().into_iter().map(|version| (version, precision(version))).collect()
}

fn ask_for(world: &mut World, precision: Precision) -> Vec<(Version, Precision)> {
    world.intent.runtime.precision = precision;
    world.settle();
    serving(world)
}

fn assert_bf16_never_served(world: &World) {
    let mut promotions = world.events.iter().filter(|event| event.kind == EventKind::Promoted);
    assert!(promotions.all(|event| !event.message.contains("BF16")), "{:#?}", world.events);
    assert!(world.status.problems[0].message.contains("(OpenVino BF16): withdrawn"), "{:#?}", world.status);
}

#[test]
fn other_versions_follow_only_once_the_default_has_passed() {
    for policy in [latest(2), labelled(latest(1), "stable", 1), specific(&[1, 2])] {
        let mut world = at_fp32(policy, &[1, 2]);
        assert_eq!(ask_for(&mut world, Bf16), [(1, Fp32), (2, Fp32)]);
        assert_bf16_never_served(&world);
        tolerate(&mut world);
        assert_eq!(ask_for(&mut world, Bf16), [(1, Bf16), (2, Bf16)]);
        assert_eq!(world.problems(), []);
    }
}

#[test]
fn a_new_version_and_bf16_at_once_are_judged_one_after_the_other() {
    let mut world = at_fp32(labelled(latest(1), "stable", 1), &[1]);
    world.publish(2, Good);
    assert_eq!(ask_for(&mut world, Bf16), [(1, Fp32), (2, Fp32)]);
    assert_bf16_never_served(&world);
}

#[test]
fn new_files_and_older_versions_serve_at_fp32_after_bf16_was_withdrawn() {
    let mut world = at_fp32(latest(1), &[1, 2]);
    assert_eq!(ask_for(&mut world, Bf16), [(2, Fp32)]);
    let bytes = world.publish(2, Good);
    assert_eq!(ask_for(&mut world, Bf16), [(2, Fp32)]);
    assert_eq!(world.plan.stable().unwrap().digest, Some(bytes.digest()));
    world.intent.versions = specific(&[1]);
    assert_eq!(ask_for(&mut world, Bf16), [(1, Fp32)]);
    assert_bf16_never_served(&world);
}

#[test]
fn a_cold_start_serves_fp32_and_shadows_bf16_unless_it_is_forced() {
    for (promote, expected) in [(None, Fp32), (Some(1), Bf16)] {
        let mut intent = checked(true, false);
        intent.runtime = Runtime { engine: Engine::OpenVino, precision: Bf16, ..Runtime::default() };
        intent.rollout.as_mut().unwrap().promote = promote;
        let world = World::serving(2, intent, &[1]);
        assert_eq!(serving(&world), [(1, expected)]);
        assert_eq!(world.state(1) == Some(VersionState::Shadow), promote.is_none());
    }
}

#[test]
fn once_it_has_passed_a_new_version_is_checked_at_bf16() {
    let mut world = at_fp32(latest(1), &[1]);
    tolerate(&mut world);
    assert_eq!(ask_for(&mut world, Bf16), [(1, Bf16)]);
    world.publish(2, Good);
    assert_eq!(ask_for(&mut world, Bf16), [(2, Bf16)]);
    assert_eq!(world.count(EventKind::ShadowStarted), 2);
}

#[test]
fn going_back_to_fp32_is_not_checked() {
    let mut world = at_fp32(latest(1), &[1]);
    world.rollout().promote = Some(1);
    assert_eq!(ask_for(&mut world, Bf16), [(1, Bf16)]);
    world.rollout().promote = None;
    assert_eq!(ask_for(&mut world, Fp32), [(1, Fp32)]);
    assert_eq!(world.count(EventKind::ShadowStarted), 0);
}

#[test]
fn a_promote_left_from_fp32_does_not_force_bf16() {
    let mut world = at_fp32(latest(1), &[1]);
    for (promote, asked, served) in
        [(Some(1), Fp32, Fp32), (Some(1), Bf16, Fp32), (None, Bf16, Fp32), (Some(1), Bf16, Bf16)]
    {
        world.rollout().promote = promote;
        assert_eq!(ask_for(&mut world, asked), [(1, served)]);
    }
}

#[test]
fn an_approval_left_from_fp32_does_not_approve_bf16() {
    let mut world = at_fp32(latest(1), &[1]);
    *world.rollout() = Rollout { require_approval: true, approve: Some(1), ..Rollout::default() };
    world.settle();
    assert_eq!(ask_for(&mut world, Bf16), [(1, Fp32)]);
    assert!(world.status.progress.as_ref().unwrap().message.contains("remove it and set it again"));
    for (approve, served) in [(None, Fp32), (Some(1), Bf16)] {
        world.rollout().approve = approve;
        assert_eq!(ask_for(&mut world, Bf16), [(1, served)]);
    }
}
