//! Keeps each revision's plan in its ConfigMap, by compare-and-swap.

use baton_rollout::Plan;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use tracing::{info, warn};

use super::{Error, Operator, decide, recall};
use crate::api::InferenceModel;
use crate::observe::{Owned, revision_of};
use crate::render::{self, PLAN_KEY, Revision};

/// A plan, and the version of the ConfigMap that holds it.
#[derive(Clone)]
pub struct Stored {
    pub revision: Revision,
    pub plan: Plan,
    resource_version: Option<String>,
}

pub struct Plans<'a> {
    pub operator: &'a Operator,
    pub model: &'a InferenceModel,
    pub owned: &'a Owned,
}

impl Plans<'_> {
    /// Finds, repairs or creates the revision's plan. `known` is the last one that this process saw.
    ///
    /// If the plan of the `deployed` revision is lost, the result is for the next epoch: an empty plan under
    /// the old name would make the running pods unload everything.
    pub async fn open(
        &self,
        revision: Revision,
        deployed: Option<&Revision>,
        known: Option<&Stored>,
    ) -> Result<Stored, Error> {
        let mut revision = revision;
        loop {
            let known = known.filter(|known| known.revision == revision).map(|known| &known.plan);
            let is_current =
                |plan: &Plan| known.is_none_or(|known| plan.number > known.number || plan == known);
            if let Some(map) = self.cached(&revision.id)
                && let Some(plan) = read(map).filter(is_current)
            {
                return Ok(Stored { revision, plan, resource_version: map.resource_version() });
            }

            let name = revision.plan_map_name(self.model);
            let map = self.operator.fetch_own::<ConfigMap>(self.model, &name).await?;
            let resource_version = map.as_ref().and_then(ConfigMap::resource_version);
            let wanted = |plan: &Plan| render::plan_map(self.model, &revision, plan);
            let plan = match (map.as_ref().and_then(read).filter(is_current), known) {
                (Some(plan), _) if map.as_ref().is_some_and(|map| map.labels() == wanted(&plan).labels()) => {
                    return Ok(Stored { revision, plan, resource_version });
                }
                (Some(plan), _) => plan,
                (None, Some(known))
                    if let Some(restored) =
                        map.as_ref().and_then(read).filter(|it| knows_more(it, known)) =>
                {
                    Plan { number: known.number + 1, ..restored }
                }
                (None, Some(known)) => {
                    warn!(name, "restoring a plan that was deleted or edited");
                    Plan { number: known.number + 1, ..known.clone() }
                }
                (None, None) if deployed == Some(&revision) => {
                    revision = Revision::new(self.model, &revision.image, revision.epoch.wrapping_add(1));
                    continue;
                }
                (None, None) => self.first_plan(),
            };
            return self.write(revision, plan, resource_version).await;
        }
    }

    /// Takes over the record of another revision's plan, if that was restored only after `stored` had been made
    /// with none.
    pub async fn recover(&self, stored: Stored) -> Result<Stored, Error> {
        if stored.plan.stable().is_some() || !stored.plan.record.is_blank() {
            return Ok(stored);
        }
        let others =
            self.owned.plan_maps.iter().filter(|map| revision_of(map.as_ref()) != Some(&stored.revision.id));
        let records =
            others.filter_map(|map| read(map)).map(|plan| (plan.number, plan.record_with_default()));
        let Some((_, record)) =
            records.filter(|(_, record)| !record.is_blank()).max_by_key(|(number, _)| *number)
        else {
            return Ok(stored);
        };
        self.replace(&stored, Plan { number: stored.plan.number + 1, record, ..stored.plan.clone() }).await
    }

    pub async fn replace(&self, last: &Stored, plan: Plan) -> Result<Stored, Error> {
        self.write(last.revision.clone(), plan, last.resource_version.clone()).await
    }

    /// Makes an older revision's plan safe to leave alone. Returns its new number, if that changed it.
    pub async fn freeze(&self, id: &str) -> Result<Option<u64>, Error> {
        let Some((map, last)) = self.cached(id).zip(self.of_revision(id)) else { return Ok(None) };
        let plan = decide::frozen(&last);
        if plan == last {
            return Ok(None);
        }
        self.store(&ConfigMap { data: Some(render::plan_data(&plan)), ..map.clone() }, &plan).await?;
        Ok(Some(plan.number))
    }

    pub fn of_revision(&self, id: &str) -> Option<Plan> {
        read(self.cached(id)?)
    }

    /// Deletes the plans that no pod can read any more.
    pub async fn sweep(&self, keep: &[&Revision]) -> Result<(), Error> {
        let in_use = |id: &str| {
            keep.iter().any(|kept| kept.id == id) || self.owned.revisions_in_use.iter().any(|used| used == id)
        };
        for map in self.owned.plan_maps.iter().filter(|map| !revision_of(map.as_ref()).is_some_and(in_use)) {
            let unchanged = Preconditions { uid: map.uid(), resource_version: map.resource_version() };
            let parameters = DeleteParams::default().preconditions(unchanged);
            self.operator.api::<ConfigMap>(self.model).delete_opt(&map.name_any(), &parameters).await?;
            self.operator.metrics.wrote("ConfigMap");
        }
        Ok(())
    }

    fn cached(&self, id: &str) -> Option<&ConfigMap> {
        self.owned.plan_maps.iter().map(AsRef::as_ref).find(|map| revision_of(*map) == Some(id))
    }

    /// Follows the plan in which something served last, so that a detour through a mistyped source loses nothing.
    fn first_plan(&self) -> Plan {
        let source = render::source(&self.model.spec.source);
        let earlier = self.owned.plan_maps.iter().filter_map(|map| read(map));
        let rank = |plan: &Plan| {
            let record = plan.record_with_default();
            let last_verdict =
                record.passes.iter().map(|it| it.at).chain(record.withdrawals.iter().map(|it| it.at)).max();
            (last_verdict, plan.serving().next().is_some(), plan.source.same_place(&source), plan.number)
        };
        match earlier.max_by_key(rank) {
            Some(earlier) => earlier.successor(source).relocated(&self.model.spec.runtime),
            None => {
                Plan { record: recall::from_status(self.model), ..Plan::empty(self.model.name_any(), source) }
            }
        }
    }

    async fn write(&self, revision: Revision, plan: Plan, replaces: Option<String>) -> Result<Stored, Error> {
        let mut map = render::plan_map(self.model, &revision, &plan);
        map.metadata.resource_version = replaces;
        let resource_version = self.store(&map, &plan).await?.resource_version();
        Ok(Stored { revision, plan, resource_version })
    }

    async fn store(&self, map: &ConfigMap, plan: &Plan) -> Result<ConfigMap, Error> {
        let (api, name) = (self.operator.api::<ConfigMap>(self.model), map.name_any());
        let written = match map.metadata.resource_version {
            Some(_) => api.replace(&name, &PostParams::default(), map).await?,
            None => api.create(&PostParams::default(), map).await?,
        };
        self.operator.metrics.wrote("ConfigMap");
        info!(name, number = plan.number, "wrote a plan");
        Ok(written)
    }
}

fn read(map: &ConfigMap) -> Option<Plan> {
    serde_json::from_str(map.data.as_ref()?.get(PLAN_KEY)?).ok()
}

/// Whether `found` is a backup that was restored over a plan in which nothing has ever served.
fn knows_more(found: &Plan, known: &Plan) -> bool {
    known.record_with_default().is_blank() && !found.record_with_default().is_blank()
}
