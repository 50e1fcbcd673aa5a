//! Keeps each revision's plan in its ConfigMap, by compare-and-swap.

use baton_rollout::{Failure, Plan, Reason, Source, VersionState, Withdrawal};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use tracing::{info, warn};

use super::{Error, Operator, decide};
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
                (Some(plan), _) if map.is_some_and(|map| map.labels() == wanted(&plan).labels()) => {
                    return Ok(Stored { revision, plan, resource_version });
                }
                (Some(plan), _) => plan,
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

    /// Follows the newest plan for the same files, so that a detour through a mistyped source loses nothing.
    fn first_plan(&self) -> Plan {
        let source = render::source(&self.model.spec.source);
        let earlier = self.owned.plan_maps.iter().filter_map(|map| read(map));
        match earlier.max_by_key(|plan| {
            (plan.source.same_place(&source), plan.serving().next().is_some(), plan.number)
        }) {
            Some(earlier) => earlier.successor(source).relocated(&self.model.spec.runtime),
            None => from_status(self.model, source),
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

/// An empty plan that still bars whatever the status remembers as withdrawn. Bytes that were also serving failed
/// only on another runtime, which is checked again.
fn from_status(model: &InferenceModel, source: Source) -> Plan {
    let versions = model.status.iter().flat_map(|status| &status.versions);
    let served =
        |digest| versions.clone().any(|it| it.state == VersionState::Serving && it.digest.as_ref() == digest);
    let withdrawals = versions.clone().filter(|it| !served(it.digest.as_ref())).filter_map(|version| {
        let reason = match version.state {
            VersionState::Withdrawn => Reason::Withdrawn,
            VersionState::Quarantined => Reason::Quarantined,
            _ => return None,
        };
        Some(Withdrawal {
            version: version.version,
            fingerprint: String::new(),
            digest: version.digest.clone()?,
            only_with: None,
            judged_by: None,
            failure: Failure::new(reason, version.message.clone().unwrap_or_default()),
        })
    });
    Plan { withdrawals: withdrawals.collect(), ..Plan::empty(model.name_any(), source) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lost_plan_bars_withdrawn_bytes_unless_they_were_serving_too() {
        let version = |version, state, digest| {
            json!({
                "version": version, "state": state, "digest": digest,
                "traffic": 0, "loaded": 0, "desired": 0,
            })
        };
        let versions =
            [version(2, "Withdrawn", "b"), version(1, "Serving", "a"), version(1, "Withdrawn", "a")];
        let model = json!({
            "metadata": {"name": "m"},
            "spec": {"source": {"uri": "s3://models/m"}},
            "status": {"versions": versions},
        });
        let plan = from_status(&serde_json::from_value(model).unwrap(), Source::new("s3://models/m"));
        assert_eq!(Vec::from_iter(plan.withdrawals.iter().map(|it| &*it.digest)), ["b"]);
    }
}
