//! One source: what it holds now, and the bytes of one version.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_rollout::{Entry, Failure, History, Listed, Listing, Policy, Reason, Record, Source, Version};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::backend::{Backends, Depth, Object};
use super::cache::{Cache, Kept, Owner, Wanted};
use super::layout::{self, Layout, ModelFolder, Scope};
use super::location::Location;
use super::settle::Settling;
use super::survey::{Surveyor, Upload, incomplete};
use super::{Bundle, blocking, config, digest, download, history};

const MODELS_SURVEYED_AT_ONCE: usize = 16;

/// By model name. One model's failure does not touch the others.
pub type Listings = BTreeMap<String, Result<Listing, Failure>>;

/// Cheap to clone; clones share what has been seen.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    surveyor: Surveyor,
    cache: Arc<Cache>,
    /// Tells this source's files from others' in the cache.
    id: String,
    /// The model's name, unless the source is a root.
    name: String,
    settle: Duration,
    /// Set if the source has `writeHistory`: the verdicts to add to it at each listing.
    history: Option<Mutex<Record>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    layout: Option<Layout>,
    settling: Settling,
    /// The last policy that could be read, so that a broken edit unloads nothing.
    policies: HashMap<String, Option<Policy>>,
    /// Uploads whose hashes were found not to match their manifest, by fingerprint.
    mismatched: HashMap<String, Failure>,
    ignored: Vec<String>,
    /// `None` until the saved ones have been read.
    remembered: Option<BTreeMap<String, Listing>>,
}

impl Store {
    pub(super) fn new(
        source: &Source,
        scope: Scope,
        backends: &Backends,
        cache: Arc<Cache>,
    ) -> Result<Self, Failure> {
        let location = Location::parse(&source.uri)?;
        let is_file = layout::is_onnx(location.name()) && !source.uri.ends_with('/');
        let (name, layout): (String, _) = match (scope, is_file) {
            (Scope::Model(name), false) => (name, Some(Layout::Model)),
            (Scope::Model(name), true) => (name, Some(Layout::File(location.name().into()))),
            (Scope::Discover, false) => (location.name().into(), None),
            (Scope::Discover, true) => {
                let file = location.name();
                (file[..file.len() - ".onnx".len()].into(), Some(Layout::File(file.into())))
            }
        };
        let backend = backends.open(if is_file { location.parent() } else { location.clone() }, source);
        let id = digest::short([location.to_string(), backend.host(), name.clone()]);
        let memory = Mutex::new(Memory { layout, ..Memory::default() });
        Ok(Self(Arc::new(Inner {
            surveyor: Surveyor::new(backend),
            cache,
            id,
            name,
            settle: source.settle.0,
            history: source.write_history.then(Mutex::default),
            memory,
        })))
    }

    /// Every model, from one listing. No model file is read.
    pub async fn scan(&self) -> Result<Listings, Failure> {
        let (layout, objects) = self.objects(None).await?;
        let (models, ignored) = layout.split(&objects, &self.0.name);
        self.0.surveyor.retain(&objects);
        self.report_ignored(ignored);
        self.0.memory.lock().settling.begin(Instant::now());

        let surveys: Vec<_> = models
            .iter()
            .map(|(&name, model)| async move { (name.to_owned(), self.listing(name, model).await) })
            .collect();
        let listings: Listings =
            stream::iter(surveys).buffer_unordered(MODELS_SURVEYED_AT_ONCE).collect().await;
        let versions = || listings.values().flatten().flat_map(|listing| &listing.versions);
        self.0.memory.lock().mismatched.retain(|known, _| versions().any(|it| it.fingerprint == *known));
        self.remember(&listings).await;
        Ok(listings)
    }

    /// After a scan: the model's address, its name and the number, if this source is one version's folder.
    pub fn as_version_folder(&self) -> Option<(String, String, Version)> {
        let root = &self.0.surveyor.backend.root;
        // A model may be named with a number too, and then has a layout of its own.
        let version =
            layout::version_number(root.name()).filter(|_| self.0.memory.lock().layout.is_none())?;
        Some((root.parent().to_string(), root.parent().name().into(), version))
    }

    /// One model's part of [`Self::scan`].
    pub async fn list(&self, model: &str) -> Result<Listing, Failure> {
        self.scan().await?.remove(model).unwrap_or_else(|| Ok(Listing::default()))
    }

    /// The last listing of this source, from before a restart too, cut down to the versions that the
    /// cache holds. Those can be fetched with the store down. A model is left out only if the cache has
    /// nothing of it.
    pub async fn remembered(&self) -> Listings {
        let this = self.clone();
        let recalled = blocking(move || {
            let mut listings = this.0.cache.recall_listings(&this.0.id);
            for (model, listing) in &mut listings {
                let owner = this.owner(model);
                let copies = this.0.cache.copies(&owner);
                listing.versions.retain(|it| copies.contains(&(it.version, it.fingerprint.clone())));
            }
            let held =
                listings.into_iter().filter(|(model, _)| !this.0.cache.copies(&this.owner(model)).is_empty());
            Ok(held.map(|(model, listing)| (model, Ok(listing))).collect())
        });
        recalled.await.unwrap_or_default()
    }

    /// Has the next listing add these verdicts to the source's history. True if it keeps one and they are new.
    pub fn offer_history(&self, record: &Record) -> bool {
        let offer = |known: &Mutex<Record>| std::mem::replace(&mut *known.lock(), record.clone()) != *record;
        self.0.history.as_ref().is_some_and(offer)
    }

    /// Keeps the cache from evicting its copy of `entry`, if it has one.
    pub fn keep(&self, model: &str, entry: &Entry) -> Option<Kept> {
        self.0.cache.keep(&self.owner(model), entry.version, entry.digest.as_deref()?)
    }

    /// The version that has `digest`, or with no digest, the one listed with `fingerprint`. It comes from
    /// the cache if it can, with no request to the store. Other bytes are never handed over in its
    /// place: that is `SourceChanged`.
    pub async fn fetch(
        &self,
        model: &str,
        version: Version,
        fingerprint: &str,
        digest: Option<&str>,
    ) -> Result<Bundle, Failure> {
        let (cache, owner) = (&self.0.cache, self.owner(model));
        let wanted =
            digest.map_or_else(|| Wanted::Fingerprint(fingerprint.into()), |it| Wanted::Digest(it.into()));
        let changed = |how: &str| {
            Failure::new(
                Reason::SourceChanged,
                format!("version {version} has been {how} in {}", self.address(model)),
            )
        };
        let mut held = cache.find(&owner, version, wanted).await;
        if held.is_none() {
            let upload = self.upload(model, version).await?.ok_or_else(|| changed("deleted"))?;
            if upload.fingerprint != fingerprint && (digest.is_none() || upload.obstacle.is_some()) {
                return Err(changed("overwritten"));
            }
            held = cache.find(&owner, version, Wanted::Fingerprint(upload.fingerprint.clone())).await;
            if held.is_none() {
                held = Some(self.download(model, version, upload).await?);
            }
        }
        let held = held.filter(|held| digest.is_none_or(|digest| digest == held.digest));
        let (held, model) = (held.ok_or_else(|| changed("overwritten"))?, model.to_owned());
        blocking(move || Bundle::open(held, &model, version)).await
    }

    async fn download(
        &self,
        model: &str,
        version: Version,
        upload: Upload,
    ) -> Result<super::cache::Held, Failure> {
        if let Some(obstacle) = self.obstacle(&upload) {
            return Err(obstacle);
        }
        let (cache, backend) = (&self.0.cache, &self.0.surveyor.backend);
        let mut staged = cache.stage(self.owner(model), version, &upload).await?;
        download::fill(&mut staged, backend, &upload, format!("{model} {version}")).await?;
        if let Some(mismatch) = upload.manifest.and_then(|manifest| manifest.mismatch(staged.hashes())) {
            self.0.memory.lock().mismatched.insert(upload.fingerprint, incomplete(mismatch.clone()));
            return Err(incomplete(mismatch));
        }
        cache.commit(staged).await
    }

    /// Lists the whole source, or just what `model` needs.
    async fn objects(&self, model: Option<&str>) -> Result<(Layout, Vec<Object>), Failure> {
        let known = self.0.memory.lock().layout.clone();
        let (folder, depth) = match (&known, model) {
            (Some(Layout::Root), Some(model)) => (model, Depth::Recursive),
            (Some(Layout::File(_)), _) => ("", Depth::Shallow),
            _ => ("", Depth::Recursive),
        };
        let objects = self.0.surveyor.backend.list(folder, depth).await?;
        let layout = match known {
            Some(Layout::File(file)) if !objects.iter().any(|object| object.key == file) => {
                let file = self.0.surveyor.backend.root.describe(&file);
                return Err(Failure::new(Reason::SourceNotFound, format!("{file} does not exist")));
            }
            Some(layout) => layout,
            None => {
                // A layout with versions is final, so that no stray file can rename every model.
                let detected = Layout::detect(&objects);
                self.0.memory.lock().layout = detected.clone().filter(|layout| *layout != Layout::Export);
                detected.unwrap_or(Layout::Root)
            }
        };
        Ok((layout, objects))
    }

    async fn upload(&self, name: &str, version: Version) -> Result<Option<Upload>, Failure> {
        let (layout, objects) = self.objects(Some(name)).await?;
        let (models, _) = layout.split(&objects, &self.0.name);
        match models.get(name).and_then(|model| Some((model, model.versions.get(&version)?))) {
            Some((model, own)) => self.0.surveyor.upload(model, own).await.map(Some),
            None => Ok(None),
        }
    }

    async fn listing(&self, name: &str, model: &ModelFolder<'_>) -> Result<Listing, Failure> {
        let surveyor = &self.0.surveyor;
        if let Some(folder) = model.shared.get("") {
            return Err(surveyor.unreadable(folder));
        }
        let config = surveyor.config(&model.shared).await?;
        let settings = config.as_ref().ok().and_then(Option::as_deref);
        settings.map(config::check_backend).transpose()?;
        let mut used = BTreeSet::from_iter(settings.into_iter().flat_map(config::named_files));
        let policy = config.and_then(|config| config.map_or(Ok(None), |it| config::version_policy(&it)));
        let mut listing = Listing::default();
        {
            let policies = &mut self.0.memory.lock().policies;
            if let Ok(policy) = policy {
                policies.insert(name.to_owned(), policy);
            }
            listing.policy = policies.get(name).cloned().flatten();
        }
        for (&version, own) in &model.versions {
            let upload = surveyor.upload(model, own).await?;
            let awaited = self.obstacle(&upload).filter(|it| it.reason.is_transient()).map(|it| it.message);
            let unsettled = self.unsettled(&upload);
            if let (None, Some(left)) = (&awaited, unsettled) {
                let left = left.as_millis() as u64 + 1;
                listing.recheck_after_ms =
                    Some(listing.recheck_after_ms.map_or(left, |other| other.min(left)));
            }
            let settle = humantime::format_duration(self.0.settle);
            let incomplete =
                awaited.or(unsettled.map(|_| format!("its files must stay unchanged for {settle}")));
            listing.versions.push(Listed { version, fingerprint: upload.fingerprint, incomplete });
            used.extend(upload.files.into_keys().filter(|name| !own.contains_key(name.as_str())));
        }
        listing.ignored = model.ignored(&used);
        listing.history = self.history(model).await?;
        Ok(listing)
    }

    async fn history(&self, model: &ModelFolder<'_>) -> Result<Option<History>, Failure> {
        // A folder that looks empty may be a mount point with nothing on it.
        let Some(own) = self.0.history.as_ref().filter(|_| !model.versions.is_empty()) else {
            return Ok(None);
        };
        if self.0.memory.lock().layout != Some(Layout::Model) {
            let message = "source.writeHistory needs a model's folder, and the source is one file";
            let failure = Some(Failure::new(Reason::HistoryUnavailable, message));
            return Ok(Some(History { failure, ..History::default() }));
        }
        let own = own.lock().clone();
        history::exchange(&self.0.surveyor, &model.shared, &own).await.map(Some)
    }

    fn obstacle(&self, upload: &Upload) -> Option<Failure> {
        upload.obstacle.clone().or_else(|| self.0.memory.lock().mismatched.get(&upload.fingerprint).cloned())
    }

    /// How much longer the upload must stay as it is.
    fn unsettled(&self, upload: &Upload) -> Option<Duration> {
        let stamped_age = upload.last_unvouched_write?.elapsed().unwrap_or_default();
        let age =
            self.0.memory.lock().settling.unchanged_for(&upload.fingerprint, stamped_age, Instant::now());
        self.0.settle.checked_sub(age).filter(|left| !left.is_zero())
    }

    fn report_ignored(&self, ignored: Vec<String>) {
        let known = &mut self.0.memory.lock().ignored;
        if *known != ignored && !ignored.is_empty() {
            let (source, entries) =
                (self.0.surveyor.backend.root.to_string(), &ignored[..ignored.len().min(10)]);
            tracing::warn!(
                source,
                ?entries,
                "ignoring entries that are not models; expected {}",
                layout::EXPECTED
            );
        }
        *known = ignored;
    }

    /// Saves the listings for [`Self::remembered`]. One that is empty or failed replaces nothing.
    async fn remember(&self, listings: &Listings) {
        if self.0.memory.lock().remembered.is_none() {
            let this = self.clone();
            let saved = blocking(move || Ok(this.0.cache.recall_listings(&this.0.id))).await;
            self.0.memory.lock().remembered = saved.ok();
        }
        let updated = {
            let memory = &mut *self.0.memory.lock();
            let known = memory.remembered.get_or_insert_default();
            let keep = |(name, listing): (&String, &Result<Listing, Failure>)| {
                let fresh = listing.as_ref().ok().filter(|listing| !listing.versions.is_empty());
                let listing = fresh.or(known.get(name))?.clone();
                Some((name.clone(), Listing { recheck_after_ms: None, history: None, ..listing }))
            };
            let updated: BTreeMap<_, _> = listings.iter().filter_map(keep).collect();
            if updated.is_empty() || updated == *known {
                return;
            }
            known.clone_from(&updated);
            updated
        };
        let this = self.clone();
        if let Err(failure) = blocking(move || this.0.cache.save_listings(&this.0.id, &updated)).await {
            tracing::warn!(%failure, "a restart with the store down may serve older versions");
        }
    }

    fn owner(&self, model: &str) -> Owner {
        Owner(digest::short([&self.0.id, model]))
    }

    fn address(&self, model: &str) -> String {
        let is_root = self.0.memory.lock().layout == Some(Layout::Root);
        self.0.surveyor.backend.root.describe(if is_root { model } else { "" })
    }
}
