//! Loads and unloads for all models, within the limits on concurrency and memory.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_rollout::{Entry, Failure, Reason, Runtime, Version};
use tokio::sync::Semaphore;

use super::crashes::Crashes;
use super::memory::Memory;
use super::{Options, Servable};
use crate::engine::ModelFile;
use crate::repository::{Bundle, Store};
use crate::scheduler::{Budget, LoadReservation};
use crate::telemetry::resources;

const FETCHES_AT_ONCE: usize = 8;
const SMALL_BUNDLE_BYTES: u64 = 1 << 20;

/// Opens and warms a version of the named model. It blocks, and may panic.
pub type Loader = Arc<
    dyn Fn(&str, Version, Bundle, &Runtime, (ModelFile, Option<LoadReservation>)) -> Result<Servable, Failure>
        + Send
        + Sync,
>;

pub(super) struct Loading {
    loader: Loader,
    fetches: Semaphore,
    loads: Semaphore,
    load_concurrency: u32,
    unloads: Semaphore,
    memory: Memory,
    pub crashes: Crashes,
}

pub(super) struct Load {
    pub model: String,
    pub entry: Entry,
    pub bundle: Bundle,
    /// Nothing else may load meanwhile.
    pub alone: bool,
    /// What it took when it was last loaded.
    pub measured: Option<u64>,
    /// Whether another version of the model is in memory.
    pub beside_another: bool,
}

pub(super) struct Loaded {
    pub servable: Servable,
    pub memory_bytes: u64,
    pub took: Duration,
}

impl Loading {
    pub fn new(options: &Options, folder: &Path, loader: Loader, budget: &'static Budget) -> Self {
        Self {
            loader,
            fetches: Semaphore::new(FETCHES_AT_ONCE),
            loads: Semaphore::new(options.load_concurrency.get().into()),
            load_concurrency: options.load_concurrency.get().into(),
            unloads: Semaphore::new(options.unload_concurrency.get().into()),
            memory: Memory::new(budget),
            crashes: Crashes::open(folder.join("loading"), Some(budget.memory_limit())),
        }
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory.budget.memory_limit()
    }

    pub async fn fetch(&self, store: &Store, model: &str, entry: &Entry) -> Result<Bundle, Failure> {
        let _permit = self.fetches.acquire().await;
        let fetched = store.fetch(model, entry.version, &entry.fingerprint, entry.digest.as_deref()).await;
        // A download's buffers would otherwise stay resident, and be counted against the load.
        if !fetched.as_ref().is_ok_and(|bundle| bundle.bytes < SMALL_BUNDLE_BYTES) {
            self.release_memory().await?;
        }
        fetched
    }

    pub async fn load(&self, load: Load) -> Result<Loaded, Failure> {
        let permit = self.loads.acquire_many(if load.alone { self.load_concurrency } else { 1 }).await;
        let panicked =
            |error| Failure::new(Reason::InvalidModel, format!("the engine gave up on it: {error}"));
        let (started, before, path) =
            (Instant::now(), resources::memory_in_use(), load.bundle.model_path.clone());
        let file = tokio::task::spawn_blocking(move || ModelFile::read(&path)).await.map_err(panicked)??;
        let estimate = file.parsed.loading_peak(load.bundle.bytes);
        let (_permit, reservation, before) = match self.memory.reserve(&load, estimate) {
            Ok(reservation) => (permit, reservation, before),
            // It gets a second look once other loads have ended and spare memory has been given back.
            Err(_) => {
                drop(permit);
                let permit = self.loads.acquire_many(self.load_concurrency).await;
                self.release_memory().await?;
                (permit, self.memory.reserve(&load, estimate)?, resources::memory_in_use())
            }
        };
        let _marker = self.crashes.mark(&load.model, &load.entry.id, &load.bundle.digest);
        let (loader, model, entry, bundle) =
            (self.loader.clone(), load.model.clone(), load.entry.clone(), load.bundle.clone());
        let budget = self.memory.budget;
        let outcome = tokio::task::spawn_blocking(move || {
            let outcome = loader(&model, entry.version, bundle, &entry.runtime, (file, Some(reservation)));
            budget.settle();
            outcome
        });
        let servable = outcome.await.map_err(panicked)??;
        let (took, after) = (started.elapsed(), resources::memory_in_use());
        if let Err(refusal) = self.memory.check_after(&load, before, after) {
            self.unload(Arc::new(servable)).await;
            return Err(refusal);
        }
        Ok(Loaded { servable, memory_bytes: after.saturating_sub(before), took })
    }

    async fn release_memory(&self) -> Result<(), Failure> {
        let budget = self.memory.budget;
        tokio::task::spawn_blocking(|| budget.settle()).await.map_err(super::lost_task)
    }

    /// Waits for the requests that still use it, so that none of them is the one to free it.
    pub async fn unload(&self, servable: Arc<Servable>) {
        let mut pause = Duration::from_millis(1);
        while Arc::strong_count(&servable) > 1 || Arc::strong_count(&servable.runner) > 1 {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
        let _permit = self.unloads.acquire().await;
        let budget = self.memory.budget;
        let freed = tokio::task::spawn_blocking(move || {
            drop(servable);
            budget.settle();
        });
        if let Err(error) = freed.await {
            tracing::error!(%error, "a version could not be freed");
        }
    }
}
