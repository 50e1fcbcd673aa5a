//! What one model's folder amounts to: its versions' files, and what each still waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use baton_proto::inference::ModelConfig;
use baton_rollout::{Failure, Reason, Record};
use parking_lot::Mutex;

use super::backend::{Backend, Object};
use super::layout::{Folder, ModelFolder};
use super::manifest::Manifest;
use super::{config, contents, digest, history, manifest};

/// One version, as a listing shows it.
pub struct Upload {
    pub fingerprint: String,
    /// What to fetch, by its name in the cache.
    pub files: BTreeMap<String, Object>,
    pub manifest: Option<Arc<Manifest>>,
    /// Why there is no point in fetching it. With `IncompleteUpload`, that may pass.
    pub obstacle: Option<Failure>,
    /// When the newest of the files that no manifest vouches for was written.
    pub last_unvouched_write: Option<SystemTime>,
}

/// Reads configs, manifests and histories, each only once for as long as it stays the same.
pub struct Surveyor {
    pub backend: Backend,
    configs: Parsed<ModelConfig>,
    manifests: Parsed<Manifest>,
    histories: Parsed<Record>,
}

/// By key: the tag at which a file was read, and what came of it.
type Parsed<T> = Mutex<HashMap<String, (String, Result<Arc<T>, Failure>)>>;

impl Surveyor {
    pub fn new(backend: Backend) -> Self {
        Self { backend, configs: Mutex::default(), manifests: Mutex::default(), histories: Mutex::default() }
    }

    /// Forgets the files that a whole listing no longer holds.
    pub fn retain(&self, listed: &[Object]) {
        let keys: HashSet<&str> = listed.iter().map(|object| object.key.as_str()).collect();
        self.configs.lock().retain(|key, _| keys.contains(key.as_str()));
        self.manifests.lock().retain(|key, _| keys.contains(key.as_str()));
    }

    /// The config in `folder`. The outer failure is the store's, and the inner one the file's.
    pub async fn config(
        &self,
        folder: &Folder<'_>,
    ) -> Result<Result<Option<Arc<ModelConfig>>, Failure>, Failure> {
        let Some(object) = folder.get(config::FILE) else { return Ok(Ok(None)) };
        let read =
            self.read(&self.configs, object, (config::MAX_BYTES, Reason::InvalidConfig), config::parse);
        Ok(read.await?.map(Some))
    }

    /// The history in `folder`, with failures as in [`Self::config`].
    pub async fn history(
        &self,
        folder: &Folder<'_>,
    ) -> Result<Result<Option<Arc<Record>>, Failure>, Failure> {
        let Some(object) = folder.get(history::FILE) else { return Ok(Ok(None)) };
        let limit = (history::MAX_BYTES, Reason::HistoryUnavailable);
        Ok(self.read(&self.histories, object, limit, history::parse).await?.map(Some))
    }

    pub async fn upload(&self, model: &ModelFolder<'_>, own: &Folder<'_>) -> Result<Upload, Failure> {
        let config = self.config(if own.contains_key(config::FILE) { own } else { &model.shared }).await?;
        let manifest = self.manifest(own).await?;
        let settings = config.as_ref().ok().and_then(Option::as_deref);

        let folder = own.iter().next().and_then(|(name, object)| object.key.strip_suffix(name));
        let folder = self.backend.root.describe(folder.unwrap_or_default());
        let model_file = contents::model_file(&Vec::from_iter(own.keys().copied()), settings, &folder);
        let files = contents::select(own, &model.shared, settings, model_file.as_ref().unwrap_or(&""));

        let vouching = manifest.as_ref().ok().cloned().flatten();
        let obstacles = [
            own.values().find(|object| object.unreadable).map(|object| self.unreadable(object)),
            manifest.err(),
            vouching.as_ref().and_then(|manifest| manifest.awaited(own)).map(incomplete),
            settings.and_then(|config| config::check(config).err()),
            config.as_ref().err().cloned(),
            model_file.err(),
        ];
        let is_vouched = |name: &str| vouching.as_ref().is_some_and(|it| it.files.contains_key(name));
        let unvouched = files.iter().filter(|(name, _)| !is_vouched(name));
        let hinted: BTreeSet<_> = own.values().chain(files.values()).map(|object| hint(object)).collect();
        Ok(Upload {
            fingerprint: digest::short(hinted),
            last_unvouched_write: unvouched.map(|(_, object)| object.modified).max(),
            files: files.iter().map(|(name, object)| ((*name).to_owned(), (*object).clone())).collect(),
            manifest: vouching,
            obstacle: obstacles.into_iter().flatten().next(),
        })
    }

    pub fn unreadable(&self, object: &Object) -> Failure {
        let folder = self.backend.root.describe(&object.key);
        Failure::new(Reason::AccessDenied, format!("cannot open {folder}; check its permissions"))
    }

    async fn manifest(&self, folder: &Folder<'_>) -> Result<Result<Option<Arc<Manifest>>, Failure>, Failure> {
        let Some(object) = folder.get(manifest::FILE) else { return Ok(Ok(None)) };
        let parse = |bytes: &[u8]| Manifest::parse(bytes).map_err(|error| incomplete(error.to_string()));
        let read = self.read(&self.manifests, object, (manifest::MAX_BYTES, Reason::IncompleteUpload), parse);
        Ok(read.await?.map(Some))
    }

    async fn read<T>(
        &self,
        known: &Parsed<T>,
        object: &Object,
        (limit, too_large): (u64, Reason),
        parse: impl FnOnce(&[u8]) -> Result<T, Failure>,
    ) -> Result<Result<Arc<T>, Failure>, Failure> {
        if object.size > limit {
            return Ok(Err(Failure::new(
                too_large,
                format!("{} is larger than {} MiB", object.key, limit >> 20),
            )));
        }
        if let Some((_, parsed)) = known.lock().get(&object.key).filter(|(tag, _)| *tag == hint(object)) {
            return Ok(parsed.clone());
        }
        let parsed = match self.backend.read(object).await {
            Ok(bytes) => parse(&bytes).map(Arc::new),
            Err(failure) if failure.reason == Reason::SourceChanged => {
                return Ok(Err(incomplete(failure.message)));
            }
            Err(failure) => return Err(failure),
        };
        known.lock().insert(object.key.clone(), (hint(object), parsed.clone()));
        Ok(parsed)
    }
}

/// Equal for two listings of a file that nobody wrote in between.
pub fn hint(object: &Object) -> String {
    let written = if object.tag.is_empty() { baton_rollout::timestamp(object.modified) } else { 0 };
    format!("{}\n{}\n{}\n{written}", object.key, object.size, object.tag)
}

pub fn incomplete(awaited: String) -> Failure {
    Failure::new(Reason::IncompleteUpload, awaited)
}
