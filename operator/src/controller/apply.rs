//! Creates and repairs a model's objects, and writes nothing when they are right.

use std::collections::HashMap;
use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tracing::info;

use super::{Error, MANAGER, Operator};
use crate::api::InferenceModel;
use crate::observe::{Kind, is_controlled_by, is_stray};
use crate::render::hash;

/// The hash of what was last applied. It shows a field that is no longer wanted.
const APPLIED: &str = "baton.dev/applied";

impl Operator {
    pub fn api<K: Kind>(&self, model: &InferenceModel) -> Api<K> {
        Api::namespaced(self.client.clone(), &model.namespace().unwrap_or_default())
    }

    /// Reads past the cache. It adopts a stray, and fails if the object is somebody else's.
    pub async fn fetch_own<K: Kind + Serialize>(
        &self,
        model: &InferenceModel,
        name: &str,
    ) -> Result<Option<K>, Error> {
        match self.api::<K>(model).get_opt(name).await? {
            Some(object) if is_stray(&object, model) => self.adopt(model, object).await.map(Some),
            Some(object) if !is_controlled_by(&object, model) => {
                Err(Error::NameTaken { kind: K::kind(&()).into(), name: name.into() })
            }
            object => Ok(object),
        }
    }
}

/// The version of each kind's object that our last apply gave. The API server and admission may rewrite
/// what we send, such as 1000m to 1, and that must not look like drift for ever.
#[derive(Default)]
pub struct Applier(HashMap<String, Option<String>>);

impl Applier {
    /// Returns the live object.
    pub async fn apply<K: Kind + Serialize>(
        &mut self,
        operator: &Operator,
        model: &InferenceModel,
        mut desired: Value,
        cached: Option<&Arc<K>>,
    ) -> Result<Arc<K>, Error> {
        let (kind, name) = (K::kind(&()), model.name_any());
        drop_nulls(&mut desired);
        let stamp = hash(&desired);
        desired["metadata"]["annotations"][APPLIED] = stamp.as_str().into();
        let is_right = |live: &K| {
            live.annotations().get(APPLIED) == Some(&stamp)
                && (self.0.get(kind.as_ref()) == Some(&live.resource_version())
                    || covers(&json!(live), &desired))
        };
        if let Some(live) = cached.filter(|live| is_right(live)) {
            return Ok(live.clone());
        }
        // The cache may lag, and holds nothing without our label.
        let found = match operator.fetch_own::<K>(model, &name).await? {
            Some(live) if is_right(&live) => return Ok(Arc::new(live)),
            found => found,
        };
        if let Some(uid) = found.and_then(|live| live.uid()) {
            desired["metadata"]["uid"] = uid.into();
        }
        let parameters = PatchParams::apply(MANAGER).force();
        let live = operator.api::<K>(model).patch(&name, &parameters, &Patch::Apply(&desired)).await?;
        operator.metrics.wrote(&kind);
        info!(%kind, "applied");
        self.0.insert(kind.into(), live.resource_version());
        Ok(Arc::new(live))
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Whether `live` holds all of `desired`. Defaults, and what others added, are not drift.
fn covers(live: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(name, field)| covers(&live[name], field)),
        Value::Array(items) => items
            .iter()
            .all(|item| live.as_array().is_some_and(|live| live.iter().any(|it| covers(it, item)))),
        _ => live == desired,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additions_are_not_drift_but_changes_and_removals_are() {
        let desired = json!({"ports": [{"port": 1}], "annotations": {}, "env": []});
        assert!(covers(
            &json!({"ports": [{"port": 2}, {"port": 1, "protocol": "TCP"}], "type": "x"}),
            &desired
        ));
        assert!(!covers(&json!({"ports": [{"port": 2}]}), &desired));
        assert!(!covers(&json!({}), &desired));
    }
}
