//! Which versions does storage hold, and what are their bytes?
//!
//! A [`Repository`] owns the cache and the storage clients. A [`Store`] is one source: it lists
//! versions, judges whether their uploads are complete, and fetches one as a [`Bundle`].

mod backend;
mod bundle;
mod cache;
mod config;
mod contents;
mod destination;
mod digest;
mod download;
mod history;
mod inherit;
mod labels;
mod layout;
mod location;
mod manifest;
mod metrics;
mod options;
mod progress;
mod publish;
mod settle;
pub mod state_file;
mod store;
mod survey;
pub mod text;
pub mod text_format;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use baton_rollout::{Failure, Reason, Source};

use self::backend::Backends;
pub use self::bundle::Bundle;
use self::cache::Cache;
pub use self::cache::Kept;
pub use self::config::SIGNATURE_PARAMETER;
pub use self::destination::Destination;
pub use self::inherit::Inheritance;
pub use self::labels::Labels;
pub use self::layout::Scope;
pub use self::options::{RepositoryOptions, StorageOptions};
pub use self::publish::Parcel;
pub use self::store::{Listings, Store};

/// Cheap to clone, and safe to share between tasks.
#[derive(Clone)]
pub struct Repository {
    backends: Arc<Backends>,
    cache: Arc<Cache>,
}

impl Repository {
    /// Claims a cache folder for this process and indexes what an earlier one left in it. Blocks.
    pub fn open(options: &RepositoryOptions) -> Result<Self, Failure> {
        let cache = Cache::open(&options.cache_folder(), options.cache_size.as_u64())?;
        let backends = Backends::new(&options.storage);
        Ok(Self { backends: Arc::new(backends), cache: Arc::new(cache) })
    }

    /// Checks the address, and makes no request to it. Keep the store between
    /// listings: it remembers what it saw, and that is how an upload settles.
    pub fn store(&self, source: &Source, scope: Scope) -> Result<Store, Failure> {
        Store::new(source, scope, &self.backends, self.cache.clone())
    }

    /// A folder that only this process uses, and that its successor finds again after a restart.
    pub fn folder(&self) -> &Path {
        self.cache.folder()
    }

    /// The folder that every process on this cache has in common.
    pub fn shared_folder(&self) -> &Path {
        self.cache.base()
    }

    /// The [`folder`](Self::folder) of each process that has used this cache. Blocks.
    pub fn slots(&self) -> impl Iterator<Item = PathBuf> {
        self.cache.slots()
    }
}

/// Runs file work off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(lost_task)?
}

/// A task that panicked or was cancelled.
pub fn lost_task(error: tokio::task::JoinError) -> Failure {
    Failure::new(Reason::Internal, error.to_string())
}

/// A failure to write to the cache.
fn disk_failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Failure::new(Reason::DiskFull, format!("the disk has no room for the version: {error}"))
        }
        _ => Failure::new(Reason::Internal, format!("cannot write to the cache: {error}")),
    }
}
