//! One pass over one model: its plan, its objects, the next decision about versions, and its status.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_rollout::{Decision, Observed, Reason, Replica};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::Action;
use serde_json::json;

use super::apply::Applier;
use super::nudge::{self, Nudges};
use super::plans::{Plans, Stored};
use super::publish::{self, Publisher};
use super::{Context, Error, Operator, decide};
use crate::api::{InferenceModel, InferenceModelStatus};
use crate::observe::{Bell, Fleet, ModelKey, MountFailures, Owned, revision_of};
use crate::render::{self, Deployed, Revision};
use crate::status::pods::{self, PodFacts};
use crate::status::{self, DEGRADED, Facts, PROGRESSING, Problem};

/// Changes wake a model by themselves. These cover what only the passing of time decides.
const TICK_WHILE_PROGRESSING: Duration = Duration::from_secs(1);
const TICK_WHILE_DEGRADED: Duration = Duration::from_secs(5);
const TICK_AT_REST: Duration = Duration::from_mins(5);
/// How long an unchanged spec waits before objects that were refused are tried again.
const RETRY_REFUSED: Duration = Duration::from_secs(5);

/// What is kept between passes. A restart loses it, and nothing else.
#[derive(Default)]
pub struct Memory {
    uid: Option<String>,
    stored: Option<Stored>,
    /// With the id of the revision whose pods it follows.
    fleet: Option<(String, Fleet)>,
    refusal: Option<Refusal>,
    applier: Applier,
    nudges: Nudges,
    mounts: MountFailures,
    publisher: Publisher,
}

struct Refusal {
    problem: Problem,
    generation: Option<i64>,
    at: Instant,
}

struct Pass<'a> {
    model: &'a InferenceModel,
    key: ModelKey,
    context: &'a Context,
    operator: &'a Operator,
    owned: &'a Owned,
    plans: Plans<'a>,
    now: Timestamp,
}

pub async fn reconcile(
    model: &InferenceModel,
    context: &Context,
    memory: &mut Memory,
) -> Result<Action, Error> {
    if memory.uid != model.uid() {
        *memory = Memory { uid: model.uid(), ..Memory::default() };
    }
    match context.operator.adopt_all(model, &context.cluster.strays_of(model).await).await {
        Ok(true) => return Ok(Action::requeue(TICK_WHILE_PROGRESSING)),
        Ok(false) => {}
        // The pass meets the same refusal when it needs the object, and reports it.
        Err(error) => drop(error.into_problem()?),
    }
    let (operator, owned) = (&*context.operator, &context.cluster.owned_by(model).await);
    let plans = Plans { operator, model, owned };
    let pass =
        Pass { model, key: ModelKey::of(model), context, operator, owned, plans, now: Timestamp::now() };
    pass.run(memory).await.map(Action::requeue)
}

impl Pass<'_> {
    /// Returns when to come back.
    async fn run(&self, memory: &mut Memory) -> Result<Duration, Error> {
        let deployed = self.owned.deployment.as_deref().and_then(Deployed::read);
        let (revision, upgrade_queued) = self.choose_revision(deployed.as_ref());
        let deployed = deployed.map(|deployed| deployed.revision);
        let mut facts = Facts { pods: &self.owned.pods, upgrade_queued, ..Facts::default() };

        let stored = match self.plans.open(revision, deployed.as_ref(), memory.stored.as_ref()).await {
            Ok(stored) => memory.stored.insert(self.plans.recover(stored).await?).clone(),
            Err(error) => {
                facts.problems.push(error.into_problem()?);
                return self.publish(memory, &facts).await.map(|_| RETRY_REFUSED);
            }
        };
        let applied = self.apply_unless_refused(memory, &stored.revision, upgrade_queued).await?;
        facts.problems.extend(memory.refusal.as_ref().map(|refusal| refusal.problem.clone()));
        facts.deployment = applied.as_deref().or(self.owned.deployment.as_deref());
        if !upgrade_queued && applied.as_deref().is_some_and(status::is_rolled_out) {
            self.operator.upgrades.finish(&self.key);
        }
        self.plans.sweep(&Vec::from_iter([&stored.revision].into_iter().chain(&deployed))).await?;

        let (pods, older): (Vec<_>, Vec<_>) = self
            .owned
            .pods
            .iter()
            .cloned()
            .partition(|pod| revision_of(pod.as_ref()) == Some(&stored.revision.id));
        self.freeze(&older).await?;
        let fleet = self.follow(&mut memory.fleet, &stored.revision, &pods);
        if fleet.is_warming_up() {
            return Ok(TICK_WHILE_PROGRESSING);
        }
        let replicas: Vec<_> = pods.iter().map(|pod| fleet.replica(pod)).collect();
        let listing = fleet.listing();
        let observed =
            Observed { listing: listing.as_deref(), replicas: &replicas, departed: fleet.departed() };
        let Decision { plan: next, status: versions, events } =
            decide::next(&self.model.spec, observed, &stored.plan, self.now.as_millisecond().unsigned_abs());
        let number = next.number;
        if next != stored.plan {
            memory.stored = Some(self.plans.replace(&stored, next).await?);
            fleet.hurry();
        }
        let next_nudge = memory.nudges.send(self.operator, self.model, number, &replicas).await;
        publish::decisions(self.operator, self.model, &events).await;

        memory.mounts.refresh(&self.operator.client, &pods, self.now).await;
        facts.problems.extend(pods.iter().filter_map(|pod| pods::start_problem(pod, memory.mounts.of(pod))));
        facts.problems.extend(pods.iter().filter_map(|pod| fleet.unreachable(pod)));
        facts.versions = versions;
        facts.lagging = lagging(&replicas, number);
        if !pods.iter().any(|pod| pod.is_ready()) {
            facts.served_by_older_pods = self.served_by(&older);
        }
        let tick = self.publish(memory, &facts).await?;
        Ok(next_nudge.map_or(tick, |next_nudge| next_nudge.min(tick)))
    }

    /// The revision to run, and whether a newer one waits for its turn.
    fn choose_revision(&self, deployed: Option<&Deployed>) -> (Revision, bool) {
        let release = &self.operator.release;
        if let Some(deployed) = deployed
            && deployed.needs_only_upgrade(self.model, release)
            && self.owned.pods.iter().any(|pod| pod.is_ready())
            && self.plans.of_revision(&deployed.revision.id).is_some()
            && !self.operator.upgrades.admit(&self.key, Instant::now())
        {
            return (deployed.revision.clone(), true);
        }
        let image =
            self.model.spec.image.clone().unwrap_or_else(|| release.image_for(&self.model.spec.runtime));
        (Revision::new(self.model, &image, deployed.map_or(0, |deployed| deployed.revision.epoch)), false)
    }

    /// Returns the live Deployment, or leaves in `memory` why an object was refused.
    async fn apply_unless_refused(
        &self,
        memory: &mut Memory,
        revision: &Revision,
        upgrade_queued: bool,
    ) -> Result<Option<Arc<Deployment>>, Error> {
        let generation = self.model.metadata.generation;
        memory
            .refusal
            .take_if(|refusal| refusal.generation != generation || refusal.at.elapsed() >= RETRY_REFUSED);
        if memory.refusal.is_some() {
            return Ok(None);
        }
        match self.apply(&mut memory.applier, revision, upgrade_queued).await {
            Ok(deployment) => Ok(Some(deployment)),
            Err(error) => {
                memory.refusal =
                    Some(Refusal { problem: error.into_problem()?, generation, at: Instant::now() });
                Ok(None)
            }
        }
    }

    async fn apply(
        &self,
        applier: &mut Applier,
        revision: &Revision,
        upgrade_queued: bool,
    ) -> Result<Arc<Deployment>, Error> {
        let Self { model, operator, owned, .. } = *self;
        applier.apply(operator, model, render::service(model), owned.service.as_ref()).await?;
        let stuck = owned.pods.iter().filter(|pod| pods::is_stuck(pod, self.now)).count();
        applier
            .apply(operator, model, render::disruption_budget(model, stuck), owned.budget.as_ref())
            .await?;
        match &owned.deployment {
            Some(live) if upgrade_queued => self.scale(live).await,
            live => {
                applier
                    .apply(
                        operator,
                        model,
                        render::deployment(model, revision, &operator.release),
                        live.as_ref(),
                    )
                    .await
            }
        }
    }

    /// Changes the number of pods and leaves their template as an earlier release wrote it.
    async fn scale(&self, live: &Arc<Deployment>) -> Result<Arc<Deployment>, Error> {
        let replicas = self.model.spec.replicas;
        if live.spec.as_ref().and_then(|spec| spec.replicas) == Some(replicas) {
            return Ok(live.clone());
        }
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scaled =
            self.operator.api(self.model).patch(&self.key.name, &PatchParams::default(), &patch).await?;
        self.operator.metrics.wrote("Deployment");
        Ok(Arc::new(scaled))
    }

    fn follow<'m>(
        &self,
        fleet: &'m mut Option<(String, Fleet)>,
        revision: &Revision,
        pods: &[Arc<Pod>],
    ) -> &'m Fleet {
        fleet.take_if(|(id, _)| *id != revision.id);
        let (_, fleet) = fleet.get_or_insert_with(|| {
            let bell = Bell { model: self.key.clone(), queue: self.context.queue.clone() };
            (revision.id.clone(), Fleet::new(self.operator.pods.clone(), bell))
        });
        let spec = &self.model.spec;
        fleet.follow(pods, (!spec.suspend).then_some(spec.source.interval.0));
        fleet
    }

    /// Nobody judges the pods of an older revision, however long they live.
    async fn freeze(&self, older: &[Arc<Pod>]) -> Result<(), Error> {
        let revisions: BTreeSet<_> = older.iter().filter_map(|pod| revision_of(pod.as_ref())).collect();
        for id in revisions {
            if let Some(number) = self.plans.freeze(id).await? {
                let pods = older.iter().filter(|pod| revision_of(pod.as_ref()) == Some(id));
                nudge::annotate(self.operator, self.model, number, pods.map(|pod| pod.name_any()).collect())
                    .await;
            }
        }
        Ok(())
    }

    fn served_by(&self, pods: &[Arc<Pod>]) -> Option<baton_rollout::Version> {
        let pod = pods.iter().find(|pod| pod.is_ready())?;
        self.plans.of_revision(revision_of(pod.as_ref())?)?.routes.main_version()
    }

    async fn publish(&self, memory: &mut Memory, facts: &Facts<'_>) -> Result<Duration, Error> {
        let status = status::compute(self.model, facts, self.now);
        let held_back = memory.publisher.status(self.operator, self.model, &status).await?;
        // A model that was deleted meanwhile must not get its series back.
        if self.context.memories.lock().contains_key(&self.key) {
            let is_overdue =
                facts.versions.problems.iter().any(|problem| problem.reason == Reason::RolloutOverdue);
            self.operator.metrics.observe(&self.key, &status, is_overdue);
        }
        Ok(held_back.unwrap_or(Duration::MAX).min(tick(&status)))
    }
}

fn lagging(replicas: &[Replica], plan: u64) -> Vec<String> {
    let lags = |replica: &&Replica| {
        replica.ready && replica.report.as_ref().is_some_and(|report| report.plan < plan)
    };
    replicas.iter().filter(lags).map(|replica| replica.name.clone()).collect()
}

fn tick(status: &InferenceModelStatus) -> Duration {
    if status.holding(PROGRESSING).is_some() {
        TICK_WHILE_PROGRESSING
    } else if status.holding(DEGRADED).is_some() {
        TICK_WHILE_DEGRADED
    } else {
        TICK_AT_REST
    }
}
