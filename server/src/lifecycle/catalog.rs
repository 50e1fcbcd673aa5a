//! Finding the version that answers a request. Reads take no lock.

use std::sync::Arc;

use arc_swap::ArcSwap;
use baton_rollout::{Share, Step, Version};

use super::model::{Model, View};
use super::{Role, Servable, Trial};

type Models = foldhash::HashMap<String, Arc<Model>>;

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Catalog(Arc<ArcSwap<Models>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector<'a> {
    Default,
    Number(Version),
    Label(&'a str),
}

/// The version is not freed while this is held.
pub struct Resolved {
    pub servable: Arc<Servable>,
    /// Set if the request counts towards a shadow or a canary.
    pub trial: Option<Trial>,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("unknown model {model:?}")]
    UnknownModel { model: String },
    #[error("model {model:?} does not serve version {version}; it serves {served:?}")]
    UnknownVersion { model: String, version: Version, served: Vec<Version> },
    #[error("model {model:?} has no version labelled {label:?}; its labels are {known:?}")]
    UnknownLabel { model: String, label: String, known: Vec<String> },
    #[error("model {model:?} is not ready: {why}")]
    Unavailable { model: String, why: String },
}

impl Catalog {
    /// Ready at once, except while a resource-preserving swap has unloaded the version; the caller's
    /// deadline bounds that wait. Requests with the same `key` take the same side of a split on every server.
    pub async fn resolve(
        &self,
        model: &str,
        selector: Selector<'_>,
        key: Option<&[u8]>,
    ) -> Result<Resolved, ResolveError> {
        match self.with_view(model, |view| view.route(model, selector, key))? {
            Some(resolved) => Ok(resolved),
            None => Box::pin(self.resolve_after_swap(model, selector, key)).await,
        }
    }

    async fn resolve_after_swap(
        &self,
        name: &str,
        selector: Selector<'_>,
        key: Option<&[u8]>,
    ) -> Result<Resolved, ResolveError> {
        let model = self.get(name).ok_or_else(|| ResolveError::UnknownModel { model: name.into() })?;
        loop {
            let changed = model.view_changed.notified();
            if let Some(resolved) = model.view.load().route(name, selector, key)? {
                return Ok(resolved);
            }
            changed.await;
        }
    }

    /// The version that takes most such requests now. It never waits and joins no trial.
    pub fn peek(&self, model: &str, selector: Selector<'_>) -> Result<Arc<Servable>, ResolveError> {
        self.with_view(model, |view| {
            let main = || view.default.iter().max_by_key(|share| (share.percent, share.version));
            let swapping =
                || ResolveError::Unavailable { model: model.into(), why: "it is swapping versions".into() };
            view.select(model, selector, main)?.cloned().ok_or_else(swapping)
        })
    }

    /// The numbers that the model answers to, rising.
    pub fn versions(&self, model: &str) -> Vec<Version> {
        self.with_view(model, |view| Ok(view.loaded().map(|it| it.version).collect())).unwrap_or_default()
    }

    /// Every version that answers to its number, by model and then by number.
    pub fn servables(&self) -> Vec<Arc<Servable>> {
        let loaded = |model: &Arc<Model>| model.view.load().loaded().cloned().collect::<Vec<_>>();
        self.models().iter().flat_map(loaded).collect()
    }

    fn with_view<T>(
        &self,
        model: &str,
        read: impl FnOnce(&View) -> Result<T, ResolveError>,
    ) -> Result<T, ResolveError> {
        match self.0.load().get(model) {
            Some(found) => read(&found.view.load()),
            None => Err(ResolveError::UnknownModel { model: model.into() }),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Model>> {
        self.0.load().get(name).cloned()
    }

    /// By name.
    pub(super) fn models(&self) -> Vec<Arc<Model>> {
        let mut models: Vec<_> = self.0.load().values().cloned().collect();
        models.sort_by(|left, right| left.name.cmp(&right.name));
        models
    }

    pub(super) fn set_models(&self, models: impl Iterator<Item = Arc<Model>>) {
        self.0.store(Arc::new(models.map(|model| (model.name.clone(), model)).collect()));
    }
}

impl View {
    /// `None` while the version is being swapped.
    fn route(
        &self,
        model: &str,
        selector: Selector<'_>,
        key: Option<&[u8]>,
    ) -> Result<Option<Resolved>, ResolveError> {
        let share = || match &self.default[..] {
            [only] => Some(only),
            shares => share_of(shares, bucket(key)),
        };
        let Some(servable) = self.select(model, selector, share)? else { return Ok(None) };
        let mut resolved = Resolved { servable: servable.clone(), trial: None };
        if let Some(comparison) = self.comparison.as_ref().filter(|it| Arc::ptr_eq(&it.stable, servable)) {
            let role = match comparison.step {
                Step::Shadow { percent, .. } => (bucket(None) < percent).then_some(Role::Shadowed),
                Step::Canary { percent } if selector == Selector::Default => {
                    Some(if bucket(key) < percent { Role::Canary } else { Role::Baseline })
                }
                _ => None,
            };
            if role == Some(Role::Canary) {
                resolved.servable = comparison.candidate.clone();
            }
            resolved.trial = role.map(|role| Trial { comparison: comparison.clone(), role });
        }
        Ok(Some(resolved))
    }

    fn select<'a>(
        &'a self,
        name: &str,
        selector: Selector<'_>,
        share: impl FnOnce() -> Option<&'a Share>,
    ) -> Result<Option<&'a Arc<Servable>>, ResolveError> {
        let model = || name.to_owned();
        let unavailable = || ResolveError::Unavailable { model: model(), why: self.why_unavailable.clone() };
        let version = match selector {
            _ if self.default.is_empty() => return Err(unavailable()),
            Selector::Default => share().ok_or_else(unavailable)?.version,
            Selector::Number(version) => version,
            Selector::Label(label) => *self.labels.get(label).ok_or_else(|| ResolveError::UnknownLabel {
                model: model(),
                label: label.into(),
                known: self.labels.keys().cloned().collect(),
            })?,
        };
        match self.versions.get(&version) {
            Some(servable) => Ok(servable.as_ref()),
            // It may be the one that is coming in.
            None if self.versions.values().any(Option::is_none) => Ok(None),
            None => {
                let served = self.versions.keys().copied().collect();
                Err(ResolveError::UnknownVersion { model: model(), version, served })
            }
        }
    }

    fn loaded(&self) -> impl Iterator<Item = &Arc<Servable>> {
        self.versions.values().flatten()
    }
}

/// `shares` are newest first, so a key that has the newest version keeps it as its share grows.
fn share_of(shares: &[Share], bucket: u32) -> Option<&Share> {
    let mut end = 0;
    shares.iter().find(|share| {
        end += share.percent;
        bucket < end
    })
}

/// From 0 to 99. Servers of different releases share a Service, so a key's bucket must never change.
fn bucket(key: Option<&[u8]>) -> u32 {
    let Some(key) = key else { return fastrand::u32(..100) };
    let hash = baton_rollout::stable_hash(key);
    let mixed = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed >> 32) % 100) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_buckets() {
        assert_eq!(["", "alice", "user-1"].map(|key| bucket(Some(key.as_bytes()))), [0, 46, 39]);
    }

    #[test]
    fn similar_keys_spread_evenly() {
        let mut counts = [0; 100];
        (0..100_000).for_each(|user| counts[bucket(Some(format!("user-{user}").as_bytes())) as usize] += 1);
        assert!(counts.iter().all(|count| (870..1130).contains(count)), "{counts:?}");
    }

    #[test]
    fn each_share_gets_exactly_its_buckets() {
        let shares = [(3, 10), (2, 1), (1, 89)].map(|(version, percent)| Share { version, percent });
        for share in &shares {
            let buckets = (0..100).filter(|bucket| share_of(&shares, *bucket) == Some(share));
            assert_eq!(buckets.count() as u32, share.percent);
        }
    }
}
