//! Loading a model as the server would, without a server.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use baton_rollout::{Failure, Listed, Listing, Reason, Runtime, Span, Version};
use bytesize::ByteSize;

use super::Error;
use super::scratch::Scratch;
use crate::api::v2;
use crate::engine::{Engines, ModelFile};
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
    pub cache: Scratch,
}

/// A model that a path holds.
pub struct Found {
    pub name: String,
    /// The version that the path names, or else the newest that a server would take.
    listed: Result<Listed, Failure>,
    /// A newer version whose upload is unfinished, and what it waits for.
    pub passed_over: Option<(Version, String)>,
    store: Store,
}

impl Found {
    pub fn version(&self) -> Option<Version> {
        self.listed.as_ref().ok().map(|listed| listed.version)
    }
}

impl Workbench {
    pub fn new(storage: &StorageOptions, threads: Option<NonZeroUsize>) -> Result<Self, Error> {
        let cache = Scratch::new().map_err(Error::io("cannot make a temporary folder"))?;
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
            cache,
        })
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
        let scan = |uri: &str, scope| {
            let store = self.repository.store(&self.options.source(uri), scope)?;
            self.block_on(store.scan()).map(|listings| (store, listings))
        };
        let (mut version, (mut store, mut listings)) = (None, scan(path, Scope::Discover)?);
        // A version's folder is read through its model's, whose labels and config apply to it.
        if let Some((model, name, number)) = store.as_version_folder() {
            (version, (store, listings)) = (Some(number), scan(&model, Scope::Model(name))?);
        }
        if listings.is_empty() {
            return Err(Failure::new(Reason::NoVersions, format!("{path} holds no model; {EXPECTED}")));
        }
        let found = |(name, listing): (String, Result<Listing, Failure>)| {
            let (listed, passed_over) = match listing {
                Ok(listing) => choose(listing, version, &name),
                Err(failure) => (Err(failure), None),
            };
            Found { name, listed, passed_over, store: store.clone() }
        };
        Ok(listings.into_iter().map(found).collect())
    }

    pub fn fetch(&self, found: &Found) -> Result<Bundle, Failure> {
        let listed = found.listed.clone()?;
        self.block_on(found.store.fetch(&found.name, listed.version, &listed.fingerprint, None))
    }

    pub fn load(&self, found: &Found, bundle: Bundle, runtime: &Runtime) -> Result<Servable, Failure> {
        let version = found.listed.clone()?.version;
        let load = || {
            let file = ModelFile::read(&bundle.model_path)?;
            self.loader.load(&found.name, version, bundle, runtime, (file, None))
        };
        catch_unwind(AssertUnwindSafe(load))
            .unwrap_or_else(|_| Err(Failure::new(Reason::InvalidModel, "the engine gave up on it")))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.tasks.block_on(work)
    }
}

/// Gives a [`Found`]'s `listed` and `passed_over`.
fn choose(
    listing: Listing,
    named: Option<Version>,
    model: &str,
) -> (Result<Listed, Failure>, Option<(Version, String)>) {
    let wanted = match named {
        Some(version) => vec![version],
        None => listing.policy.map(|policy| policy.specific).unwrap_or_default(),
    };
    let versions =
        listing.versions.into_iter().filter(|it| wanted.is_empty() || wanted.contains(&it.version));
    let (unfinished, whole): (Vec<_>, Vec<_>) = versions.partition(|listed| listed.incomplete.is_some());
    let newest = |versions: Vec<Listed>| versions.into_iter().max_by_key(|listed| listed.version);
    let (unfinished, whole) = (newest(unfinished), newest(whole));
    let passed_over = match (&unfinished, &whole) {
        (Some(Listed { version, incomplete: Some(awaited), .. }), Some(whole))
            if *version > whole.version =>
        {
            Some((*version, awaited.clone()))
        }
        _ => None,
    };
    let chosen = whole.or(unfinished).ok_or_else(|| match wanted.last() {
        Some(version) => {
            Failure::new(Reason::VersionNotFound, format!("{model} has no files for version {version}"))
        }
        None => {
            let ignored = listing.ignored.iter().take(5).map(|entry| format!(", not {model}/{entry}"));
            let place = format!("{model}/1/model.onnx{}", String::from_iter(ignored));
            Failure::new(Reason::NoVersions, format!("it has no version folder; a server expects {place}"))
        }
    });
    (chosen, passed_over)
}
