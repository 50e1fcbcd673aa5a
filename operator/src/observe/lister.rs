//! Has one pod at a time list the source, so that storage calls do not grow with replicas.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use baton_rollout::{Failure, Listing, Reason};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::admin::{AdminClient, AskError};
use super::{Bell, Task, vet};

const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
/// The shortest pause between listings, whatever a pod asks for.
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause after a pod gave no listing.
const RETRY: Duration = Duration::from_secs(1);

type Latest = Arc<Mutex<Option<Arc<Result<Listing, Failure>>>>>;

#[derive(Clone, Default, PartialEq)]
struct Assignment {
    pods: BTreeSet<SocketAddr>,
    interval: Duration,
}

pub struct Lister {
    assignment: watch::Sender<Assignment>,
    latest: Latest,
    _task: Task,
}

impl Lister {
    pub fn new(client: AdminClient, bell: Bell) -> Self {
        let (assignment, assigned) = watch::channel(Assignment::default());
        let latest = Latest::default();
        Self { assignment, _task: Task(tokio::spawn(list(client, assigned, latest.clone(), bell))), latest }
    }

    /// With no interval or no pods it rests, and forgets a listing that would only grow stale.
    pub fn assign(&self, pods: BTreeSet<SocketAddr>, interval: Option<Duration>) {
        let next = interval.map(|interval| Assignment { pods, interval }).unwrap_or_default();
        if next.pods.is_empty() {
            *self.latest.lock() = None;
        }
        self.assignment.send_if_modified(|current| std::mem::replace(current, next) != *current);
    }

    pub fn latest(&self) -> Option<Arc<Result<Listing, Failure>>> {
        self.latest.lock().clone()
    }

    pub fn is_unheard(&self) -> bool {
        !self.assignment.borrow().pods.is_empty() && self.latest.lock().is_none()
    }
}

/// Keeps to one pod, which times the settling of uploads, until that pod fails to reach the store.
async fn list(client: AdminClient, mut assigned: watch::Receiver<Assignment>, latest: Latest, bell: Bell) {
    let mut last = None;
    let mut failed = false;
    loop {
        let Ok(assignment) = assigned.wait_for(|it| !it.pods.is_empty()).await.map(|it| it.clone()) else {
            return;
        };
        let Some(pod) = choose(&assignment.pods, last, failed) else { continue };
        last = Some(pod);
        let asked = Instant::now();
        let answer = tokio::select! {
            answer = client.ask(pod, "/listing", LISTING_TIMEOUT) => answer.and_then(vet::listing),
            _ = assigned.wait_for(|it| !it.pods.contains(&pod)) => continue,
        };
        let listing = match answer {
            Ok(listing) => Some(listing),
            // Either the pod is going away, or asking for its report shows the same fault.
            Err(AskError::Connection) => None,
            Err(error) => Some(Err(Failure::new(
                Reason::StorageUnavailable,
                format!("the pod at {} was asked to list the source: {error}", pod.ip()),
            ))),
        };
        failed = listing
            .as_ref()
            .is_none_or(|it| it.as_ref().is_err_and(|it| it.reason == Reason::StorageUnavailable));
        let due = match &listing {
            Some(Ok(Listing { recheck_after_ms: Some(wait), .. })) => (asked + assignment.interval)
                .min(Instant::now() + Duration::from_millis(*wait).min(assignment.interval)),
            Some(_) => asked + assignment.interval,
            None => asked + RETRY,
        };
        if let Some(listing) = listing.map(Arc::new)
            && latest.lock().replace(listing.clone()) != Some(listing)
        {
            bell.ring();
        }
        tokio::time::sleep(MIN_PAUSE).await;
        let reassigned =
            assigned.wait_for(|it| it.interval != assignment.interval || !it.pods.contains(&pod));
        tokio::time::timeout_at(due, reassigned).await.ok();
    }
}

fn choose(pods: &BTreeSet<SocketAddr>, last: Option<SocketAddr>, failed: bool) -> Option<SocketAddr> {
    let mut onwards = pods.iter().filter(|pod| if failed { Some(**pod) > last } else { Some(**pod) >= last });
    onwards.next().or(pods.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lister_changes_only_when_it_fails_or_leaves() {
        let [a, b, c] = [1, 2, 3].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        assert_eq!(choose(&[a, b, c].into(), Some(b), false), Some(b));
        assert_eq!(choose(&[a, b, c].into(), Some(b), true), Some(c));
        assert_eq!(choose(&[a, b, c].into(), Some(c), true), Some(a));
        assert_eq!(choose(&[a, c].into(), Some(b), false), Some(c));
    }
}
