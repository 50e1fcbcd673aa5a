//! What is held, and what is the default.

use baton_rollout::*;

use crate::world::{Kind::*, *};

#[test]
fn a_cold_start_serves_what_the_policy_selects_among_the_versions_that_load() {
    let table: [(Versions, &[Version], Version); 8] = [
        (Versions::default(), &[4], 4),
        (latest(2), &[2, 4], 4),
        (latest(9), &[1, 2, 4], 4),
        (all(), &[1, 2, 4], 4),
        (specific(&[1, 2]), &[1, 2], 2),
        (specific(&[2, 5, 7]), &[2], 2),
        (labelled(latest(1), "stable", 1), &[1, 4], 4),
        (labelled(specific(&[2]), "next", 4), &[2, 4], 2),
    ];
    for (policy, served, default) in table {
        let mut world = World::new(2, versions(policy.clone()));
        for (version, kind) in [(1, Good), (2, Good), (3, Corrupt), (4, Good), (5, Corrupt)] {
            world.publish(version, kind);
        }
        world.settle();
        assert_eq!(
            (&world.served()[..], world.status.serving_version),
            (served, Some(default)),
            "{policy:?}"
        );
        assert_eq!(world.plan.routes.labels, policy.labels);
        assert_eq!(world.status.progress, None);
    }
}

#[test]
fn an_edit_that_cannot_be_met_keeps_as_many_old_versions_as_are_missing() {
    let table: [(Versions, &[Version], Version, &[Reason]); 5] = [
        (specific(&[3]), &[3], 3, &[]),
        (specific(&[4]), &[2], 2, &[Reason::InvalidModel]),
        (specific(&[9]), &[2], 2, &[Reason::VersionNotFound]),
        (specific(&[1, 4]), &[1, 2], 2, &[Reason::InvalidModel]),
        (specific(&[3, 4]), &[2, 3], 3, &[Reason::InvalidModel]),
    ];
    for (policy, served, default, problems) in table {
        let mut world = World::serving(2, versions(specific(&[1, 2])), &[1, 2, 3]);
        world.publish(4, Corrupt);
        world.intent.versions = policy.clone();
        world.settle();
        assert_eq!(
            (&world.served()[..], world.status.serving_version),
            (served, Some(default)),
            "{policy:?}"
        );
        assert_eq!(world.problems(), problems, "{policy:?}");
    }
}

#[test]
fn a_label_moves_only_to_a_loaded_version() {
    let mut world = World::serving(2, versions(labelled(specific(&[1]), "stable", 1)), &[1]);
    world.publish(2, Corrupt);
    world.intent.versions = labelled(specific(&[2]), "stable", 2);
    world.settle();
    assert_eq!((world.plan.routes.labels["stable"], world.served()), (1, vec![1]));
    world.publish(2, Good);
    world.settle();
    assert_eq!((world.plan.routes.labels["stable"], world.served()), (2, vec![2]));
}

#[test]
fn the_stored_policy_applies_unless_the_user_gives_one_and_outlasts_an_outage() {
    let mut world = World::new(1, Intent::default());
    world.storage.policy = Some(Policy { all: true, ..Policy::default() });
    world.publish(1, Good);
    world.publish(2, Good);
    world.settle();
    world.storage.down = true;
    world.settle();
    assert_eq!(world.served(), [1, 2]);
    world.intent.versions = latest(1);
    world.settle();
    assert_eq!(world.served(), [2]);
}

#[test]
fn the_first_request_on_an_empty_cluster_meets_the_whole_split() {
    let traffic = split(&[(1, 90), (2, 10)]);
    let mut world = World::new(2, Intent { traffic: traffic.clone(), ..Intent::default() });
    world.publish(1, Good);
    world.publish(2, Good);
    world.run_until(|world| world.pods[0].manager.is_ready());
    assert_eq!(world.pods[0].manager.table().default, traffic);
}

#[test]
fn a_split_gives_nothing_to_a_version_that_is_not_loaded_everywhere() {
    let mut world = World::serving(2, Intent::default(), &[1]);
    world.pods[1].frozen = true;
    world.publish(2, Good);
    world.intent.traffic = split(&[(1, 90), (2, 10)]);
    world.settle();
    assert_eq!(world.plan.routes.default, split(&[(1, 100)]));
    world.pods[1].frozen = false;
    world.settle();
    assert_eq!((&world.plan.routes.default, world.served()), (&world.intent.traffic, vec![1, 2]));
}

#[test]
fn a_plan_holds_the_newest_hundred_versions_and_those_named() {
    let published: Vec<_> = (1..=120).collect();
    let mut world = World::new(1, versions(labelled(all(), "first", 1)));
    published.iter().for_each(|version| _ = world.publish(*version, Good));
    world.run(1);
    let mut held: Vec<_> = world.plan.entries.iter().map(|entry| entry.version).collect();
    held.sort();
    assert_eq!(held, [&[1], &published[21..]].concat());
    assert_eq!(world.problems(), [Reason::TooManyVersions]);
}

#[test]
fn a_runtime_change_is_a_new_candidate_for_the_same_version() {
    let mut world = World::serving(2, Intent::default(), &[1]);
    world.intent.runtime.batching = Batching::Never;
    world.settle();
    assert_eq!((world.served(), world.loads()), (vec![1], 4));
    assert_eq!(world.plan.stable().unwrap().runtime.batching, Batching::Never);
}

#[test]
fn settings_that_contradict_each_other_freeze_the_plan_and_name_the_field() {
    let traffic = split(&[(1, 100)]);
    let pinned = |number: &str, digest: &str| {
        versions(Versions { digests: [(number.into(), digest.into())].into(), ..Versions::default() })
    };
    let table = [
        (pinned("v2", "9f2c41d0"), "version numbers as its keys"),
        (pinned("02", "9f2c41d0"), "no leading zeros"),
        (pinned("2", "9f2c41d"), "from 8 to 64"),
        (pinned("2", "9F2C41D0"), "lower-case"),
        (versions(Versions { all: true, ..latest(1) }), "versions takes only one"),
        (versions(latest(0)), "versions.latest"),
        (versions(labelled(all(), "7", 1)), "versions.labels"),
        (Intent { traffic: split(&[(1, 90)]), ..Intent::default() }, "add up to 100"),
        (Intent { traffic: split(&[(1, 50), (1, 50)]), ..Intent::default() }, "each version once"),
        (Intent { traffic: traffic.clone(), ..checked(true, true) }, "combined with rollout"),
        (Intent { traffic, ..resource_preserving() }, "ResourcePreserving"),
    ];
    for (intent, expected) in table {
        let mut world = World::serving(1, Intent::default(), &[1]);
        world.publish(2, Good);
        world.intent = intent;
        world.settle();
        assert_eq!((world.served(), world.problems()), (vec![1], vec![Reason::InvalidSpec]));
        assert!(world.status.problems[0].message.contains(expected), "{:?}", world.status.problems);
    }
}

#[test]
fn only_signature_changes_that_break_callers_count() {
    let tensor = |name: &str, datatype: &str, shape: &[i64]| TensorSignature {
        name: name.into(),
        datatype: datatype.into(),
        shape: Some(shape.to_vec()),
        optional: false,
    };
    let (x, y) = (tensor("x", "FP32", &[-1, 4]), tensor("y", "FP32", &[-1, 10]));
    let extra = tensor("extra", "INT64", &[1]);
    let old = Signature { inputs: vec![x.clone()], outputs: vec![y.clone()] };
    let table = [
        (vec![tensor("x", "FP32", &[-1, -1])], vec![tensor("y", "FP32", &[-1, -1])], ""),
        (
            vec![x.clone(), TensorSignature { optional: true, ..extra.clone() }],
            vec![y.clone(), extra.clone()],
            "",
        ),
        (vec![x.clone(), extra], vec![y.clone()], r#"input "extra" is now required"#),
        (
            vec![tensor("x", "FP32", &[1, 4])],
            vec![y.clone()],
            r#"input "x" was FP32 [-1, 4] and is FP32 [1, 4]"#,
        ),
        (vec![tensor("x", "FP16", &[-1, 4])], vec![y], r#"input "x" was FP32 [-1, 4] and is FP16 [-1, 4]"#),
        (
            vec![x.clone()],
            vec![tensor("y", "FP32", &[-1, 9])],
            r#"output "y" was FP32 [-1, 10] and is FP32 [-1, 9]"#,
        ),
        (vec![x], vec![], r#"output "y" is gone"#),
    ];
    for (inputs, outputs, expected) in table {
        assert_eq!(old.breaking_changes(&Signature { inputs, outputs }).join("; "), expected);
    }
}
