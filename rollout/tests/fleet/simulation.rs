//! Random faults, edits and delays. `World::tick` checks the invariants; this adds that the fleet recovers.

use baton_rollout::*;

use crate::world::{Kind::*, *};

/// `BATON_SIMULATION_SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("BATON_SIMULATION_SEEDS").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn availability_preserving_survives_random_faults() {
    seeds().for_each(|seed| simulate(seed, Swap::AvailabilityPreserving));
}

#[test]
fn resource_preserving_survives_random_faults() {
    seeds().for_each(|seed| simulate(seed, Swap::ResourcePreserving));
}

fn simulate(seed: u64, swap: Swap) {
    println!("seed {seed}");
    let calm = Intent { swap, allow_breaking_changes: seed.is_multiple_of(2), ..Intent::default() };
    let mut world = World::new(1 + seed as usize % 3, calm.clone());
    world.random.seed(seed);
    (world.lag, world.fault_rate, world.requests) = (0.3, 0.05, 150);
    for _ in 0..40 {
        disturb(&mut world, &calm);
        let seconds = world.random.u32(..14);
        world.run(seconds);
    }

    (world.lag, world.fault_rate, world.storage.down, world.storage.looks_empty) = (0.0, 0.0, false, false);
    world.pods.iter_mut().for_each(|pod| pod.frozen = false);
    world.add_pod();
    world.intent = Intent { allow_breaking_changes: true, ..calm };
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
    match random.u32(..20) {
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
        10 | 11 => (world.storage.down, world.storage.looks_empty) = (false, false),
        12 if world.pods.len() < 4 => world.add_pod(),
        13 if !world.pods.is_empty() => _ = world.pods.remove(pod),
        14 if !world.pods.is_empty() => world.pods[pod].restart(),
        15 if !world.pods.is_empty() => {
            (world.pods[pod].frozen, world.pods[pod].in_service) =
                (true, world.pods[pod].in_service && random.bool());
        }
        16 | 17 => world.pods.iter_mut().for_each(|pod| pod.frozen = false),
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
        0 => intent.traffic = split(&[(one, 80), (other, 20)]),
        1 => intent.rollout = checked(random.bool(), true).rollout,
        _ => {}
    }
    intent
}
