//! Times the two versions of a canary like for like.
//!
//! The runs that answer callers cannot be compared: the side with more traffic merges more requests into each.
//! So a few requests are run again on both versions, each alone, one after the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use crate::inference::{Request, bind};
use crate::lifecycle::{Comparison, Servable};

const LONGEST_RUN: Duration = Duration::from_secs(60);

/// Does nothing if enough has been timed, or if another request is being timed now.
pub(super) fn sample(comparison: &Arc<Comparison>, request: Request) {
    if !comparison.evidence.lock().wants_timing() || comparison.timing.swap(true, Acquire) {
        return;
    }
    let comparison = comparison.clone();
    tokio::spawn(async move {
        // The caller's answer goes first.
        tokio::task::yield_now().await;
        if let Some([stable, candidate]) = time_both(&comparison, &request).await {
            comparison.evidence.lock().record_times(stable, candidate);
        }
        comparison.timing.store(false, Release);
    });
}

async fn time_both(comparison: &Comparison, request: &Request) -> Option<[Duration; 2]> {
    let (versions, mut times) = ([&comparison.stable, &comparison.candidate], [Duration::ZERO; 2]);
    // Whichever goes second finds the input in the processor's caches.
    let first = fastrand::usize(..2);
    for side in [first, 1 - first] {
        times[side] = time(versions[side], request.clone()).await?;
    }
    Some(times)
}

/// It waits its turn like any request, so that a server which is never idle still comes to a verdict.
async fn time(servable: &Servable, request: Request) -> Option<Duration> {
    let (mut work, now) = (bind::bind(servable, request).ok()?.work, Instant::now());
    work.deadline = Some(now + LONGEST_RUN);
    // Work with no rows shares no run, but neither can it be split, which a large request may need.
    if let Some(rows) = work.rows.filter(|rows| *rows > 1) {
        let done = servable.runner.run(work.clone(), now).await.ok()?;
        if done.rows == rows {
            return Some(done.computed);
        }
    }
    work.rows = None;
    Some(servable.runner.run(work, Instant::now()).await.ok()?.computed)
}
