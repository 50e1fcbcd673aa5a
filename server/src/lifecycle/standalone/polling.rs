//! Listing a store again and again.

use std::time::Duration;

use baton_rollout::Failure;
use tokio_util::task::AbortOnDropHandle;

use crate::repository::{Listings, Store};

/// Static mode still has to see the store once.
const STATIC_RETRY: Duration = Duration::from_secs(1);

/// Static mode gives up on an upload that has not finished after this many more looks.
const STATIC_LOOKS: u32 = 30;

pub(super) struct Scan {
    pub listings: Result<Listings, Failure>,
    /// What the cache can serve, if the store failed or looked empty when the process started.
    pub remembered: Listings,
}

impl Scan {
    pub async fn take(store: &Store, is_first: bool) -> Self {
        let listings = store.scan().await;
        let looks_empty =
            listings.iter().flat_map(Listings::values).flatten().all(|it| it.versions.is_empty());
        let remembered = if is_first && looks_empty { store.remembered().await } else { Listings::new() };
        Self { listings, remembered }
    }

    /// How soon an upload that is settling may count as complete.
    pub fn recheck_after(&self) -> Option<Duration> {
        let listings = self.listings.iter().flat_map(Listings::values).flatten();
        listings.filter_map(|listing| listing.recheck_after_ms).min().map(Duration::from_millis)
    }
}

/// Scans every `interval`, or if that is zero, until one scan has succeeded with nothing left to settle.
pub(super) fn spawn(
    store: Store,
    interval: Duration,
    mut first: Option<Scan>,
    hear: impl Fn(Scan) + Send + 'static,
) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let (mut is_first, mut looks) = (true, 0);
        loop {
            let scan = match first.take() {
                Some(scan) => scan,
                None => Scan::take(&store, is_first).await,
            };
            is_first = false;
            let pause = match scan.recheck_after() {
                recheck if !interval.is_zero() => Some(recheck.unwrap_or(interval).min(interval)),
                _ if scan.listings.is_err() => Some(STATIC_RETRY),
                recheck => {
                    looks += 1;
                    recheck.filter(|_| looks <= STATIC_LOOKS)
                }
            };
            hear(scan);
            let Some(pause) = pause else { return };
            tokio::time::sleep(pause).await;
        }
    }))
}
