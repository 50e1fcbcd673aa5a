//! The memory and the time that a version takes.

use std::time::{Duration, Instant};

use baton_rollout::{Failure, Runtime};
use serde::Serialize;

use crate::cli::workbench::{Found, Workbench};
use crate::engine::release_memory;
use crate::inference::{Error, Request, infer_blocking};
use crate::lifecycle::Servable;
use crate::repository::Bundle;
use crate::telemetry::resources::memory_in_use;

/// Timing ends after this long, or after `MAX_PASSES`.
const TIME: Duration = Duration::from_millis(700);
const MAX_PASSES: usize = 200;

pub struct Measured {
    pub servable: Servable,
    /// Leaves out the engine's library, which all versions share.
    pub memory_bytes: u64,
    pub took: Duration,
}

impl Measured {
    pub fn load(
        bench: &Workbench,
        found: &Found,
        bundle: Bundle,
        runtime: &Runtime,
    ) -> Result<Self, Failure> {
        bench.loader.engines.prepare(runtime.engine)?;
        release_memory();
        let (started, before) = (Instant::now(), memory_in_use());
        let servable = bench.load(found, bundle, runtime)?;
        let took = started.elapsed();
        release_memory();
        Ok(Self { servable, memory_bytes: memory_in_use().saturating_sub(before), took })
    }
}

/// One request at a time, with no network and no parsing.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Speed {
    /// From the median pass over the requests.
    pub seconds_per_request: f64,
    pub runs: usize,
    pub threads: usize,
}

impl Speed {
    pub fn of(bench: &Workbench, servable: &Servable, requests: &[Request]) -> Result<Self, Error> {
        let (started, mut passes) = (Instant::now(), Vec::new());
        while passes.is_empty() || (started.elapsed() < TIME && passes.len() < MAX_PASSES) {
            let (requests, pass) = (requests.to_vec(), Instant::now());
            requests.into_iter().try_for_each(|request| infer_blocking(servable, request).map(drop))?;
            passes.push(pass.elapsed());
        }
        passes.sort();
        Ok(Self {
            seconds_per_request: passes[(passes.len() - 1) / 2].as_secs_f64() / requests.len() as f64,
            runs: passes.len() * requests.len(),
            threads: bench.loader.engines.threads,
        })
    }
}
