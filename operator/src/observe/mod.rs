//! What is out there? Reads from the API server and from pods, and writes nothing.

mod admin;
mod cache;
mod cluster;
mod fleet;
mod lister;
mod mounts;
mod vet;

use futures::channel::mpsc::UnboundedSender;
use tokio::task::JoinHandle;

pub use self::admin::AdminClient;
pub use self::cache::{Kind, watch};
pub use self::cluster::{Cluster, Owned, Strays, is_controlled_by, is_stray, revision_of};
pub use self::fleet::Fleet;
pub use self::mounts::MountFailures;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModelKey {
    pub namespace: String,
    pub name: String,
}

impl ModelKey {
    pub fn of(model: &impl kube::ResourceExt) -> Self {
        Self { namespace: model.namespace().unwrap_or_default(), name: model.name_any() }
    }
}

/// Asks for one model to be reconciled.
#[derive(Clone)]
pub struct Bell {
    pub model: ModelKey,
    pub queue: UnboundedSender<ModelKey>,
}

impl Bell {
    fn ring(&self) {
        // The queue closes only when the operator stops.
        self.queue.unbounded_send(self.model.clone()).ok();
    }
}

/// A background task that ends when it is dropped.
struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
