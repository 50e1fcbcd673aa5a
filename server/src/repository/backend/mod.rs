//! Listing and reading files, the same way on a disk and in a bucket.

mod cloud;
mod credentials;
mod errors;
mod local;
mod variables;
mod writer;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use baton_rollout::{Failure, Reason, Source};
use bytes::Bytes;
use object_store::path::Path as Key;
use parking_lot::Mutex;

use self::cloud::{Address, Bucket};
pub use self::writer::Writer;
use super::location::Location;
use super::metrics::METRICS;
use super::{StorageOptions, blocking};

/// A listing stops here: such a source is almost surely not a model repository.
const MAX_OBJECTS: usize = 200_000;

/// One file, as a listing saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// Relative to the backend's root, with `/` between parts. No part is empty, `.` or `..`.
    pub key: String,
    pub size: u64,
    /// Changes whenever the file is written. Not a hash of its bytes.
    pub tag: String,
    pub modified: SystemTime,
    /// This is a folder that could not be opened, which is not the same as an empty one.
    pub unreadable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Shallow,
    Recursive,
}

/// Opens backends. Sources in one bucket share a client and its connections.
pub struct Backends {
    credentials_dir: Option<PathBuf>,
    timeout: Duration,
    buckets: Mutex<HashMap<Address, Weak<Bucket>>>,
}

impl Backends {
    pub fn new(options: &StorageOptions) -> Self {
        let credentials_dir = options.credentials_dir.clone();
        Self { credentials_dir, timeout: options.storage_timeout.0, buckets: Mutex::default() }
    }

    /// `root`, reached as `source` says.
    pub fn open(&self, root: Location, source: &Source) -> Backend {
        let place = match &root {
            Location::Local(path) => Place::Disk(path.clone()),
            Location::Bucket { cloud, bucket, prefix } => {
                Place::Bucket(self.bucket(Address::new(*cloud, bucket, source)), prefix.clone())
            }
        };
        Backend { root, place }
    }

    fn bucket(&self, address: Address) -> Arc<Bucket> {
        let mut buckets = self.buckets.lock();
        buckets.retain(|_, bucket| bucket.strong_count() > 0);
        buckets.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let bucket = Arc::new(Bucket::new(address.clone(), self.credentials_dir.clone(), self.timeout));
            buckets.insert(address, Arc::downgrade(&bucket));
            bucket
        })
    }
}

/// Everything under one root.
#[derive(Clone)]
pub struct Backend {
    pub root: Location,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Disk(PathBuf),
    Bucket(Arc<Bucket>, Key),
}

impl Backend {
    /// What tells two stores apart when their addresses are the same, as those of staging and production
    /// often are.
    pub fn host(&self) -> String {
        match &self.place {
            Place::Disk(_) => String::new(),
            Place::Bucket(bucket, _) => bucket.host().unwrap_or_default(),
        }
    }

    /// The files under `folder`, sorted by key. Hidden files and folder markers are left out.
    pub async fn list(&self, folder: &str, depth: Depth) -> Result<Vec<Object>, Failure> {
        let listed = match &self.place {
            Place::Disk(root) => {
                let (root, folder) = (root.clone(), folder.to_owned());
                blocking(move || local::list(&root, &folder, depth)).await
            }
            Place::Bucket(bucket, prefix) => bucket.list(prefix, folder, depth).await,
        };
        METRICS.count("list", &listed);
        let mut objects = listed.map_err(|failure| self.explain("list", folder, failure))?;
        if objects.len() > MAX_OBJECTS {
            let problem = format!("it holds more than {MAX_OBJECTS} files; name a narrower folder");
            return Err(self.explain("list", folder, Failure::new(Reason::InvalidSource, problem)));
        }
        objects.retain(|object| object.unreadable || is_content(&object.key, object.size));
        objects.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    /// All of a small file, exactly as it was listed, or `SourceChanged`.
    pub async fn read(&self, object: &Object) -> Result<Bytes, Failure> {
        let read = match &self.place {
            _ if object.size == 0 => Ok(Bytes::new()),
            Place::Disk(root) => {
                let (root, object) = (root.clone(), object.clone());
                blocking(move || local::read(&root, &object)).await
            }
            Place::Bucket(bucket, prefix) => bucket.read(prefix, object).await,
        };
        self.account(object, object.size, read)
    }

    /// Writes `range` of the listed file at the same place in `target`, which exists. If the file is no
    /// longer the one that was listed, that is `SourceChanged`.
    pub async fn copy(&self, object: &Object, range: Range<u64>, target: &Path) -> Result<(), Failure> {
        let length = range.end - range.start;
        let copied = match &self.place {
            Place::Disk(root) => {
                let (root, object, target) = (root.clone(), object.clone(), target.to_owned());
                blocking(move || local::copy(&root, &object, range, &target)).await
            }
            Place::Bucket(bucket, prefix) => bucket.copy(prefix, object, range, target).await,
        };
        self.account(object, length, copied)
    }

    fn account<T>(&self, object: &Object, bytes: u64, read: Result<T, Failure>) -> Result<T, Failure> {
        METRICS.count("read", &read);
        let read = read.map_err(|failure| self.explain("fetch", &object.key, failure))?;
        METRICS.read_bytes.inc_by(bytes);
        Ok(read)
    }

    fn explain(&self, verb: &str, key: &str, failure: Failure) -> Failure {
        Failure::new(failure.reason, format!("cannot {verb} {}: {failure}", self.root.describe(key)))
    }
}

/// False for hidden files, and for the empty objects with which consoles and Hadoop mark folders.
pub fn is_content(key: &str, size: u64) -> bool {
    let is_marker = size == 0 && key.rsplit('/').next().is_some_and(|name| !name.contains('.'));
    !is_marker && !key.split('/').any(is_hidden)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || ["lost+found", "__MACOSX", "__pycache__"].contains(&name)
}

fn changed() -> Failure {
    Failure::new(Reason::SourceChanged, "it changed after it was listed")
}
