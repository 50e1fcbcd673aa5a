//! Turning a fetched version into one that is ready for traffic.

mod interface;
mod labels;
mod made_up;
mod probe;
mod warmup;

use std::sync::Arc;
use std::time::Duration;

use baton_proto::inference::ModelConfig;
use baton_proto::inference::model_config::SchedulingChoice;
use baton_rollout::{Batching, Failure, Runtime, Version};

pub use interface::config_datatype;
pub use made_up::made_up_inputs;
pub use warmup::{ExpectedAnswer, SampleFormat};

use self::probe::Probe;
use crate::engine::{Engines, Model, ModelFile};
use crate::graph::Graph;
use crate::lifecycle::Servable;
use crate::lifecycle::interface::Interface;
use crate::repository::Bundle;
use crate::scheduler::{BoundedSession, LoadReservation, Merging, Runner, RunnerSettings, Scheduler};
use crate::telemetry::VersionMetrics;

/// The most rows in a merged run when nothing sets it.
const DEFAULT_MERGED_ROWS: usize = 256;

pub struct Loader {
    pub engines: Engines,
    pub scheduler: Arc<Scheduler>,
    pub samples: SampleFormat,
}

impl Loader {
    /// Opens, checks and warms a version. Blocks for as long as that takes.
    ///
    /// `reservation` is for opening it. Its first runs are charged like any others.
    pub fn load(
        &self,
        name: &str,
        version: Version,
        bundle: Bundle,
        runtime: &Runtime,
        (file, reservation): (ModelFile, Option<LoadReservation>),
    ) -> Result<Servable, Failure> {
        let config = bundle.config.as_ref();
        let instances = instance_count(config);
        let Model { session, mut graph, scratch, lanes, rounding, reshapes_slowly } =
            self.engines.open(file, runtime, instances)?;
        drop(reservation);
        let footprint = std::mem::take(&mut graph.footprint);
        let session = BoundedSession::new(session, footprint, scratch, lanes, self.scheduler.budget());
        let mut interface = interface::build(&graph, config)?;
        let accepted = made_up::accepted_inputs(&session, &interface, graph.traits.varying_cost)?;
        if let Some(accepted) = accepted.as_ref().filter(|_| !graph.traits.varying_cost) {
            accepted.settle_shapes(&mut interface);
        }
        let misfit = labels::assign(&mut interface, &bundle.labels);
        if let Some(misfit) = &misfit {
            tracing::warn!(model = name, version, "{misfit}");
        }

        let merging = wanted_merging(&interface, config, runtime, reshapes_slowly);
        let max_rows = merging.as_ref().map_or(0, |merging| merging.max_rows);
        let probe = accepted.as_ref().map(|accepted| Probe {
            session: &session,
            interface: &interface,
            accepted,
            rounding,
            max_rows,
        });
        let independence = independence(&graph, &interface, probe);
        let independent_rows = independence.is_ok();
        let merging = independence.and(merging);
        let settings = RunnerSettings {
            merging: merging.as_ref().ok().copied(),
            concurrency: lanes.or(instances).unwrap_or(usize::MAX).min(self.scheduler.threads()),
            // However short a run is, it may have to wait for a lane behind a long one.
            predictable: !graph.traits.varying_cost && lanes.is_none(),
        };
        let metrics = VersionMetrics::of(name, version);
        let servable = Servable {
            model: name.to_owned(),
            version,
            version_text: version.to_string(),
            interface,
            runner: Runner::new(session, settings, self.scheduler.clone(), metrics.clone()),
            independent_rows,
            unmerged_because: merging.err(),
            recipe: accepted.as_ref().and_then(|accepted| accepted.recipe.number()),
            warning: misfit.and_then(labels::Misfit::problem),
            metrics,
            bundle,
        };
        if let Some(accepted) = accepted.filter(|_| settings.predictable) {
            warmup::measure(&servable, accepted);
        }
        warmup::replay(&servable, self.samples)?;
        Ok(servable)
    }
}

/// Why a row's answer might depend on the rest of its batch, if it might. No setting overrides this.
fn independence(graph: &Graph, interface: &Interface, probe: Option<Probe>) -> Result<(), String> {
    interface.outputs.iter().try_for_each(|output| graph.row_proofs[output.slot].clone())?;
    // The proof's rows are those of the graph's own shapes.
    let mut fields = interface.required_inputs().chain(&*interface.outputs);
    if !interface.batched && fields.any(|field| field.reshape.is_some()) {
        return Err("config.pbtxt reshapes its tensors, and gives them no batch dimension".into());
    }
    match probe.and_then(|probe| probe.finds_rows_independent()) {
        Some(false) => Err("a probe showed that a row's answer depends on the rest of its batch".into()),
        Some(true) | None => Ok(()),
    }
}

/// How the user wants requests merged, if their rows are independent.
fn wanted_merging(
    interface: &Interface,
    config: Option<&ModelConfig>,
    runtime: &Runtime,
    evenly: bool,
) -> Result<Merging, String> {
    if runtime.batching == Batching::Never {
        return Err("batching is Never".into());
    }
    if config.is_some_and(|config| config.max_batch_size == Some(0)) {
        return Err("config.pbtxt sets max_batch_size to 0".into());
    }
    let configured_delay = match config.and_then(|config| config.scheduling_choice.as_ref()) {
        Some(SchedulingChoice::DynamicBatching(queue)) => {
            Some(Duration::from_micros(queue.max_queue_delay_microseconds))
        }
        _ => None,
    };
    let limits = [runtime.max_batch_size.map(|rows| rows as usize), interface.max_batch_size];
    Ok(Merging {
        max_rows: limits.into_iter().flatten().min().unwrap_or(DEFAULT_MERGED_ROWS),
        delay: runtime
            .max_batch_delay
            .map(|delay| delay.0)
            .or(configured_delay)
            .filter(|delay| !delay.is_zero()),
        evenly,
    })
}

fn instance_count(config: Option<&ModelConfig>) -> Option<usize> {
    let count = config?.instance_group.iter().map(|group| group.count.max(0) as usize).sum();
    (count > 0).then_some(count)
}
