//! Random faults, edits and delays. `World::tick` checks the invariants; this adds that the fleet recovers.

use baton_rollout::*;

use crate::world::{Kind::*, *};

/// `BATON_SIMULATION_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("BATON_SIMULATION_SEEDS").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn availability_preserving_survives_random_faults() {
    seeds().for_each(|seed| simulate(seed, unchecked(seed, Swap::AvailabilityPreserving)));
}

#[test]
fn resource_preserving_survives_random_faults() {
    seeds().for_each(|seed| simulate(seed, unchecked(seed, Swap::ResourcePreserving)));
}

/// Most edits keep a `rollout`, so that the auditor has many verdicts to check.
#[test]
fn only_what_has_passed_serves_through_random_faults() {
    for seed in seeds() {
        simulate(seed, checked(seed % 4 != 3, seed % 4 == 0));
    }
}

fn unchecked(seed: u64, swap: Swap) -> Intent {
    Intent { swap, allow_breaking_changes: seed.is_multiple_of(2), ..Intent::default() }
}

fn simulate(seed: u64, calm: Intent) {
    println!("seed {seed}");
    let mut world = World::new(1 + seed as usize % 3, calm.clone());
    world.random.seed(seed);
    (world.lag, world.fault_rate, world.requests) = (0.3, 0.05, 150);
    world.storage.history = seed.is_multiple_of(5).then(Record::default);
    world.plan.source.write_history = world.storage.history.is_some();
    if calm.rollout.is_some() {
        world.publish(1, Good);
        world.run(10);
    }
    for _ in 0..40 {
        disturb(&mut world, &calm);
        let seconds = world.random.u32(..if calm.rollout.is_some() { 40 } else { 14 });
        world.run(seconds);
    }

    (world.lag, world.fault_rate, world.storage.down, world.storage.looks_empty) = (0.0, 0.0, false, false);
    world.storage.history_is_damaged = false;
    world.pods.iter_mut().for_each(|pod| pod.frozen = false);
    world.add_pod();
    world.intent = Intent { allow_breaking_changes: true, ..calm };
    if world.intent.rollout.is_some() {
        world.rollout().promote = Some(99);
    }
    let last = world.publish(99, Good);
    world.settle();
    world.settle();
    assert_eq!(world.served(), [99], "{:#?}\n{:#?}", world.plan, world.status);
    assert!(world.pods.iter().all(|pod| pod.memory.values().eq([&last]) && pod.work.is_empty()));
    assert_eq!((world.problems(), world.status.progress, world.plan.entries.len()), (vec![], None, 1));
}

fn disturb(world: &mut World, calm: &Intent) {
    let random = &mut world.random.fork();
    let version = random.u64(1..=6);
    let pod = random.usize(..world.pods.len().max(1));
    match random.u32(..26) {
        0..=3 => _ = world.publish(version, Good),
        4 | 5 => {
            let kinds = [Corrupt, Crashing, Huge, Breaking, Wrong, NonFinite, Slow];
            world.publish(version, random.choice(kinds).unwrap());
        }
        6 => {
            if let Some((_, bytes)) = world.storage.versions.get(&random.u64(version..=version + 1)) {
                world.upload(version, *bytes);
            }
        }
        7 => _ = world.storage.versions.remove(&version),
        8 => {
            let uploading = world.storage.versions.get_mut(&version).into_iter();
            uploading.for_each(|(listed, _)| listed.incomplete = Some("truncated".into()));
        }
        9 => (world.storage.down, world.storage.looks_empty) = (random.bool(), random.bool()),
        10 | 11 => {
            (world.storage.down, world.storage.looks_empty) = (false, false);
            world.storage.history_is_damaged = random.u32(..3) == 0;
        }
        12 if world.pods.len() < 4 => world.add_pod(),
        13 if !world.pods.is_empty() => world.scale_down(pod),
        14 if !world.pods.is_empty() => world.pods[pod].restart(),
        15 if !world.pods.is_empty() => {
            (world.pods[pod].frozen, world.pods[pod].in_service) =
                (true, world.pods[pod].in_service && random.bool());
        }
        16 | 17 => world.pods.iter_mut().for_each(|pod| pod.frozen = false),
        18 => match random.u32(..3) {
            0 => world.lose_plan(),
            1 => world.move_store(),
            _ => world.replace_plan(world.plan.successor(world.plan.source.clone())),
        },
        19 => _ = world.storage.versions.pop_last(),
        20 => match world.storage.versions.get(&version) {
            Some((_, bytes)) if random.bool() => world.pin(version, *bytes),
            _ => world.intent.versions.digests.clear(),
        },
        21 | 22 if world.intent.rollout.is_some() => {
            let newest = world.storage.versions.keys().next_back().copied();
            let named = random.choice([None, Some(version), newest, newest]).unwrap();
            match random.u32(..5) {
                0 => world.rollout().promote = named,
                1 | 2 => world.rollout().approve = named,
                3 => world.rollout().require_approval ^= true,
                _ => {
                    world.rollout().shadow.iter_mut().for_each(|it| it.min_agreement = 1.4 - it.min_agreement)
                }
            }
        }
        _ => world.intent = edited(calm, random),
    }
}

fn edited(calm: &Intent, random: &mut fastrand::Rng) -> Intent {
    let (one, other) = (random.u64(1..=3), random.u64(4..=6));
    let mut intent = calm.clone();
    intent.versions =
        random.choice([latest(1), latest(2), all(), specific(&[one]), specific(&[one, other])]).unwrap();
    if random.bool() {
        intent.versions = labelled(intent.versions, "stable", random.u64(1..=6));
    }
    if random.u32(..6) == 0 {
        intent.runtime.batching = Batching::Never;
    }
    if random.u32(..3) == 0 {
        (intent.runtime.engine, intent.runtime.precision) = (Engine::OpenVino, Precision::Bf16);
    }
    match random.u32(..3) {
        _ if calm.swap == Swap::ResourcePreserving => {}
        0 if calm.rollout.is_none() || random.bool() => {
            (intent.traffic, intent.rollout) = (split(&[(one, 80), (other, 20)]), None);
        }
        1 => intent.rollout = checked(random.bool(), true).rollout,
        _ => {}
    }
    if let Some(rollout) = &mut intent.rollout {
        rollout.require_approval = random.bool();
    }
    intent
}
