//! Loading a model as the server would, without a server.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use baton_rollout::{Failure, Listed, Listing, Reason, Runtime, Source, Span, Version};
use bytesize::ByteSize;
use tempfile::TempDir;

use super::Error;
use crate::api::v2;
use crate::engine::Engines;
use crate::inference::Loader;
use crate::lifecycle::Servable;
use crate::repository::{Bundle, Repository, RepositoryOptions, Scope, StorageOptions, Store};
use crate::scheduler::{Scheduler, SchedulerOptions};

const EXPECTED: &str =
    "give an .onnx file, a folder that holds one, or a folder laid out as <model>/<number>/model.onnx";

/// The server's repository and loader, on a temporary cache. It must outlive what it loads.
pub struct Workbench {
    pub loader: Loader,
    repository: Repository,
    options: RepositoryOptions,
    tasks: tokio::runtime::Runtime,
    _cache: TempDir,
}

/// A model that a path holds.
pub struct Found {
    pub name: String,
    /// The version that the path names, or else the newest that a server would take.
    listed: Result<Listed, Failure>,
    store: Store,
}

impl Found {
    pub fn version(&self) -> Option<Version> {
        self.listed.as_ref().ok().map(|listed| listed.version)
    }
}

impl Workbench {
    pub fn new(storage: &StorageOptions, threads: Option<NonZeroUsize>) -> Result<Self, Error> {
        let cache = TempDir::with_prefix("baton-").map_err(Error::io("cannot make a temporary folder"))?;
        let options = RepositoryOptions {
            storage: storage.clone(),
            settle: Span(Duration::ZERO),
            cache_dir: Some(cache.path().into()),
            cache_size: ByteSize::pib(1),
        };
        let scheduler =
            Scheduler::new(&SchedulerOptions { threads, max_queue: 1, max_in_flight_bytes: None }, None);
        let engines = Engines { threads: scheduler.threads() };
        let tasks = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self {
            loader: Loader { engines, scheduler, samples: v2::SAMPLE_FORMAT },
            repository: Repository::open(&options)?,
            options,
            tasks: tasks.map_err(Error::io("cannot start"))?,
            _cache: cache,
        })
    }

    /// Loads the only model at `path` with the default runtime. Its files are the servable's `bundle`.
    pub fn load_only(&self, path: &str) -> Result<Servable, Failure> {
        let only = self.find_only(path)?;
        self.load(&only, self.fetch(&only)?, &Runtime::default())
    }

    pub fn find_only(&self, path: &str) -> Result<Found, Failure> {
        <[Found; 1]>::try_from(self.find(path)?).map(|[only]| only).map_err(|all| {
            let example = format!("{}/{}", path.trim_end_matches('/'), all[0].name);
            let message = format!("{path} holds {} models; name one, as in {example}", all.len());
            Failure::new(Reason::InvalidSource, message)
        })
    }

    /// The models at `path`, at least one. It is anything that `baton serve` takes, or one version's folder.
    pub fn find(&self, path: &str) -> Result<Vec<Found>, Failure> {
        let (source, scope, version) = self.locate(path);
        let store = self.repository.store(&source, scope)?;
        let listings = self.block_on(store.scan())?;
        if listings.is_empty() {
            return Err(Failure::new(Reason::NoVersions, format!("{path} holds no model; {EXPECTED}")));
        }
        let found = |(name, listing): (String, Result<Listing, Failure>)| {
            let listed = listing.and_then(|listing| choose(listing, version, &name));
            Found { name, listed, store: store.clone() }
        };
        Ok(listings.into_iter().map(found).collect())
    }

    pub fn fetch(&self, found: &Found) -> Result<Bundle, Failure> {
        let listed = found.listed.clone()?;
        self.block_on(found.store.fetch(&found.name, listed.version, &listed.fingerprint, None))
    }

    pub fn load(&self, found: &Found, bundle: Bundle, runtime: &Runtime) -> Result<Servable, Failure> {
        let version = found.listed.clone()?.version;
        catch_unwind(AssertUnwindSafe(|| self.loader.load(&found.name, version, bundle, runtime)))
            .unwrap_or_else(|_| Err(Failure::new(Reason::InvalidModel, "the engine gave up on it")))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.tasks.block_on(work)
    }

    /// A version's folder is read through its model's, whose labels and config apply to it.
    fn locate(&self, path: &str) -> (Source, Scope, Option<Version>) {
        match version_folder(Path::new(path)) {
            Some((folder, name, version)) => (self.options.source(folder), Scope::Model(name), Some(version)),
            None => (self.options.source(path), Scope::Discover, None),
        }
    }
}

/// The model's folder, its name and the version, if `path` is a local folder such as `resnet/3`.
fn version_folder(path: &Path) -> Option<(String, String, Version)> {
    let number = |path: &Path| path.file_name()?.to_str()?.parse::<Version>().ok();
    let path = std::path::absolute(path).ok()?;
    let (version, model) = (number(&path)?, path.parent()?);
    // A model may be named with a number too.
    if path.read_dir().ok()?.flatten().any(|entry| number(&entry.path()).is_some()) {
        return None;
    }
    Some((model.to_str()?.into(), model.file_name()?.to_str()?.into(), version))
}

fn choose(listing: Listing, named: Option<Version>, model: &str) -> Result<Listed, Failure> {
    let wanted = match named {
        Some(version) => vec![version],
        None => listing.policy.map(|policy| policy.specific).unwrap_or_default(),
    };
    let versions =
        listing.versions.into_iter().filter(|it| wanted.is_empty() || wanted.contains(&it.version));
    versions.max_by_key(|listed| listed.version).ok_or_else(|| match wanted.last() {
        Some(version) => {
            Failure::new(Reason::VersionNotFound, format!("{model} has no files for version {version}"))
        }
        None => {
            let ignored = listing.ignored.iter().take(5).map(|entry| format!(", not {model}/{entry}"));
            let place = format!("{model}/1/model.onnx{}", String::from_iter(ignored));
            Failure::new(Reason::NoVersions, format!("it has no version folder; a server expects {place}"))
        }
    })
}
