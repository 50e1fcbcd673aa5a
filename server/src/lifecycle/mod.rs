//! Which versions are loaded, and which one answers a request?
//!
//! Each model has one task. In a pod it follows a plan file (`follower`); otherwise it makes its own plans
//! (`standalone`). Either way an `executor` carries the plan out, and requests read the [`Catalog`].

mod catalog;
mod crashes;
mod executor;
mod follower;
pub mod interface;
mod loading;
mod memory;
mod metrics;
mod model;
mod options;
mod servable;
mod standalone;
mod trial;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use baton_rollout::{Failure, Timestamp, manager::Settings};
use serde_json::Value;

pub use self::catalog::{Catalog, ResolveError, Resolved, Selector};
use self::follower::Follower;
pub use self::loading::Loader;
use self::loading::Loading;
pub use self::model::IndexEntry;
pub use self::options::Options;
pub use self::servable::Servable;
use self::standalone::Standalone;
pub use self::standalone::{ConfigError, ModelEntry};
pub use self::trial::{Comparison, Role, Trial};
use crate::repository::{Repository, lost_task};
use crate::scheduler::Budget;

/// Cheap to clone.
#[derive(Clone)]
pub struct Lifecycle {
    shared: Arc<Shared>,
    mode: Mode,
}

#[derive(Clone)]
enum Mode {
    Pod(Arc<Follower>),
    Standalone(Arc<Standalone>),
}

/// What the tasks of all models have in common.
struct Shared {
    catalog: Catalog,
    repository: Repository,
    loading: Loading,
    settings: Settings,
    /// Model control arrives on request threads, and its work is sent here.
    runtime: tokio::runtime::Handle,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Storage(#[from] Failure),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot use the plan {}: {problem}", path.display())]
    Plan { path: PathBuf, problem: String },
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("no model named {0:?} is in the server's sources")]
    NotFound(String),
    #[error("this server follows an InferenceModel; change that resource instead")]
    Managed,
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Lifecycle {
    /// Spawns its tasks on the current runtime, which must not be one that answers requests, and returns
    /// before any model has loaded.
    pub async fn start(
        options: Options,
        drain_delay: Duration,
        loader: Loader,
        budget: &'static Budget,
    ) -> Result<Self, StartError> {
        let repository = Repository::open(&options.repository)?;
        let shared = Arc::new(Shared {
            catalog: Catalog::default(),
            loading: Loading::new(&options, repository.folder(), loader, budget),
            repository,
            runtime: tokio::runtime::Handle::current(),
            settings: Settings {
                replica: options.replica.clone(),
                boot: format!("{:016x}", fastrand::u64(..)),
                drain_delay,
                retry_backoff: options.retry_backoff.0,
                max_retries: options.load_retries,
            },
        });
        metrics::register(shared.catalog.clone(), shared.loading.memory_limit());
        let mode = match &options.plan {
            Some(path) => Mode::Pod(Follower::start(&shared, path)?),
            None => Mode::Standalone(Standalone::start(&shared, options).await?),
        };
        Ok(Self { shared, mode })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.shared.catalog
    }

    /// A pod is ready while it can answer every route of the plan that it has applied. Any other server is
    /// ready from the moment when each model has had its first try and one of them serves.
    pub fn is_ready(&self) -> bool {
        match &self.mode {
            Mode::Pod(follower) => follower.is_ready(),
            Mode::Standalone(standalone) => standalone.is_ready(),
        }
    }

    /// A pod's [`Report`](baton_rollout::Report). Otherwise `models` holds one for each model, with its
    /// `status`, and `problems` lists what is wrong with the source or the config file.
    pub fn report(&self) -> Value {
        match &self.mode {
            Mode::Pod(follower) => serde_json::json!(follower.report()),
            Mode::Standalone(standalone) => standalone.report(),
        }
    }

    /// What storage holds. A pod asks the store, at a limited rate; others give what they last saw.
    pub async fn listing(&self) -> Value {
        match &self.mode {
            Mode::Pod(follower) => serde_json::json!(follower.listing().await),
            Mode::Standalone(standalone) => standalone.listings(),
        }
    }

    /// Every version that is known, loaded or not, by model and then by number.
    pub fn index(&self) -> Vec<IndexEntry> {
        let mut index: Vec<_> = self.shared.catalog.models().iter().flat_map(|model| model.index()).collect();
        if let Mode::Standalone(standalone) = &self.mode {
            index.extend(standalone.unloaded().into_iter().map(IndexEntry::unloaded));
        }
        index.sort_by(|left, right| (&left.model, left.version).cmp(&(&right.model, right.version)));
        index
    }

    /// Lists the model afresh, and returns when what was found has loaded or failed.
    pub async fn load(&self, name: &str) -> Result<(), ControlError> {
        let (standalone, name) = (self.standalone()?.clone(), name.to_owned());
        self.off_request_thread(async move { standalone.load(&name).await }).await
    }

    /// The model stays unloaded until [`load`](Self::load), whatever storage holds.
    pub async fn unload(&self, name: &str) -> Result<(), ControlError> {
        self.standalone()?.unload(name)
    }

    /// Serves exactly these models, and returns when they have loaded or failed. Each must lie within a
    /// source that the server was started with, and is reached as that source is.
    pub async fn replace_models(&self, entries: Vec<ModelEntry>) -> Result<(), ControlError> {
        let standalone = self.standalone()?.clone();
        self.off_request_thread(async move { standalone.replace(entries).await }).await
    }

    /// Call at the start of an orderly exit, so that a load which it cuts short does not count as a crash.
    pub fn shutdown(&self) {
        self.shared.loading.crashes.close();
    }

    async fn off_request_thread(
        &self,
        work: impl Future<Output = Result<(), ControlError>> + Send + 'static,
    ) -> Result<(), ControlError> {
        self.shared.runtime.spawn(work).await.map_err(lost_task)?
    }

    fn standalone(&self) -> Result<&Arc<Standalone>, ControlError> {
        match &self.mode {
            Mode::Pod(_) => Err(ControlError::Managed),
            Mode::Standalone(standalone) => Ok(standalone),
        }
    }
}

fn now() -> Timestamp {
    baton_rollout::timestamp(SystemTime::now())
}

/// A file name for text that may hold any character.
fn file_name(parts: &[&str]) -> String {
    use sha2::Digest;
    hex::encode(&sha2::Sha256::digest(parts.join("\0"))[..16]) + ".json"
}
