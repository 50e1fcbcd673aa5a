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

use crate::engine::{Engines, Model};
use crate::lifecycle::Servable;
use crate::lifecycle::interface::Interface;
use crate::repository::Bundle;
use crate::scheduler::{Merging, Runner, RunnerSettings, Scheduler};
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
    pub fn load(
        &self,
        name: &str,
        version: Version,
        bundle: Bundle,
        runtime: &Runtime,
    ) -> Result<Servable, Failure> {
        let config = bundle.config.as_ref();
        let instances = instance_count(config);
        let model = self.engines.open(&bundle.model_path, runtime, instances)?;
        let mut interface = interface::build(&model, config)?;
        let misfit = labels::assign(&mut interface, &bundle.labels);
        if let Some(misfit) = &misfit {
            tracing::warn!(model = name, version, "{misfit}");
        }
        let accepted = made_up::accepted_inputs(&model, &interface);
        let merging = decide_merging(&model, &interface, accepted.as_ref(), config, runtime);
        let settings = RunnerSettings {
            merging: merging.as_ref().ok().copied(),
            concurrency: model.lanes.or(instances).unwrap_or(usize::MAX).min(self.scheduler.threads()),
            // However short a run is, it may have to wait for a lane behind a long one.
            predictable: model.traits.varying_cost.is_none() && model.lanes.is_none(),
        };
        let metrics = VersionMetrics::new(name, version);
        let servable = Servable {
            model: name.to_owned(),
            version,
            version_text: version.to_string(),
            interface,
            runner: Runner::new(model.session, settings, self.scheduler.clone(), metrics.clone()),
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

/// How requests may be merged, or why they may not. No setting overrides the checks that keep rows apart.
fn decide_merging(
    model: &Model,
    interface: &Interface,
    accepted: Option<&made_up::Accepted>,
    config: Option<&ModelConfig>,
    runtime: &Runtime,
) -> Result<Merging, String> {
    if runtime.batching == Batching::Never {
        return Err("batching is Never".into());
    }
    if !interface.batched {
        return Err("its inputs and outputs have no batch dimension".into());
    }
    if let Some(operator) = &model.traits.mixes_rows {
        return Err(format!("its {operator} operator could let one row affect another"));
    }
    probe::check_rows_are_independent(
        model,
        interface,
        accepted.ok_or("it rejects made-up inputs, so it cannot be probed")?,
    )?;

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
        evenly: model.reshapes_slowly,
    })
}

fn instance_count(config: Option<&ModelConfig>) -> Option<usize> {
    let count = config?.instance_group.iter().map(|group| group.count.max(0) as usize).sum();
    (count > 0).then_some(count)
}
