//! Takes back objects that were made for a model of the same name: orphaned, or restored from a backup.

use kube::api::{Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;
use tracing::info;

use super::{Error, Operator};
use crate::api::InferenceModel;
use crate::observe::{Kind, Strays};
use crate::render;

impl Operator {
    /// Returns whether there was any. The caches then lag behind, and ring once they have caught up.
    pub async fn adopt_all(&self, model: &InferenceModel, strays: &Strays) -> Result<bool, Error> {
        let Strays { plan_maps, deployment, service, budget } = strays;
        Ok(self.adopt_each(model, plan_maps).await?
            | self.adopt_each(model, deployment).await?
            | self.adopt_each(model, service).await?
            | self.adopt_each(model, budget).await?)
    }

    async fn adopt_each<K: Kind + Serialize>(
        &self,
        model: &InferenceModel,
        strays: &[std::sync::Arc<K>],
    ) -> Result<bool, Error> {
        for stray in strays {
            self.fetch_own::<K>(model, &stray.name_any()).await?;
        }
        Ok(!strays.is_empty())
    }

    /// `object` must be fresh from the API server.
    pub(super) async fn adopt<K: Kind + Serialize>(
        &self,
        model: &InferenceModel,
        mut object: K,
    ) -> Result<K, Error> {
        // `kubectl delete --cascade=orphan` lets go of the objects before our cache shows the model as deleted.
        let models = kube::Api::<InferenceModel>::namespaced(
            self.client.clone(),
            &model.namespace().unwrap_or_default(),
        );
        let live = models.get_metadata_opt(&model.name_any()).await?;
        if !live.is_some_and(|live| live.uid() == model.uid() && live.meta().deletion_timestamp.is_none()) {
            return Err(Error::ModelGone);
        }
        let (api, kind, name) = (self.api::<K>(model), K::kind(&()), object.name_any());
        let owners = object.owner_references_mut();
        owners.retain(|owner| owner.controller != Some(true));
        owners.extend(render::owner(model));
        // The operator may replace ConfigMaps, and patch the other kinds.
        let adopted = if kind == "ConfigMap" {
            api.replace(&name, &PostParams::default(), &object).await?
        } else {
            let metadata = json!({"ownerReferences": object.owner_references(), "resourceVersion": object.resource_version()});
            api.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?
        };
        self.metrics.wrote(&kind);
        info!(%kind, name, "adopted");
        Ok(adopted)
    }
}
