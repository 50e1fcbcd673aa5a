//! `baton check`: would a server load this model, and what would it cost?

mod compare;
mod display;
mod measure;

use std::num::NonZeroUsize;

use baton_rollout::{Device, Engine, Failure, Precision, Reason, Runtime, Shadow, TensorSignature, Version};
use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use self::compare::Comparison;
use self::measure::{Measured, Speed};
use super::Error;
use super::inputs::{self, Argument};
use super::output::Output;
use super::workbench::{Found, Workbench};
use crate::api::v2;
use crate::inference::{Request, infer_blocking, made_up_inputs};
use crate::lifecycle::Servable;
use crate::repository::StorageOptions;

const EXAMPLES: &str = "\
Examples:
  baton check model.onnx
  baton check examples/models
  baton check resnet/3 --compare --sample photos/*.npy";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct CheckOptions {
    /// An .onnx file, a folder that holds one, a model's folder or a folder of models; or a bucket's URI
    #[arg(value_hint = ValueHint::AnyPath)]
    path: String,
    /// Requests to run besides those in the version's warmup/ folder: each a .npy or JSON file
    #[arg(long = "sample", value_name = "FILE", num_args = 1.., value_hint = ValueHint::FilePath)]
    samples: Vec<String>,
    /// Cores to use [default: the CPU limit, rounded up]
    #[arg(long, env = "BATON_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub output: Output,
    /// The library that runs the model
    #[arg(long, env = "BATON_ENGINE", default_value = Engine::default().name(), ignore_case = true, value_parser = setting::<Engine>(|it| it.engine.name()), help_heading = "Runtime")]
    engine: Engine,
    /// What it computes in
    #[arg(long, env = "BATON_PRECISION", default_value = Precision::default().name(), ignore_case = true, value_parser = setting::<Precision>(|it| it.precision.name()), help_heading = "Runtime")]
    precision: Precision,
    /// Where it runs
    #[arg(long, env = "BATON_DEVICE", default_value = Device::default().name(), ignore_case = true, value_parser = setting::<Device>(|it| it.device.name()), help_heading = "Runtime")]
    device: Device,
    /// Run the samples on each other engine and precision for CPUs too, and say which to use
    #[arg(long, help_heading = "Comparing")]
    compare: bool,
    /// The share of samples that must agree for a runtime to be recommended
    #[arg(long, default_value_t = Shadow::default().min_agreement, value_name = "SHARE", value_parser = share, requires = "compare", help_heading = "Comparing")]
    min_agreement: f64,
    /// Let floats differ by this much [default: class scores by top class, other floats within 0.001]
    #[arg(long, value_name = "SHARE", value_parser = share, requires = "compare", help_heading = "Comparing")]
    tolerance: Option<f64>,
    #[command(flatten)]
    storage: StorageOptions,
}

#[derive(Serialize)]
struct Checked {
    name: String,
    version: Option<Version>,
    servable: bool,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Loaded(Box<Findings>),
    Failed(Failure),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    digest: String,
    file_bytes: u64,
    inputs: Vec<TensorSignature>,
    outputs: Vec<TensorSignature>,
    labels: Vec<Labels>,
    memory_bytes: u64,
    load_seconds: f64,
    /// `None` in a comparison, or if there is no sample and the model takes no made-up inputs.
    speed: Option<Speed>,
    batching: Batching,
    samples: usize,
    golden_samples: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<Comparison>,
}

#[derive(Serialize)]
struct Labels {
    output: String,
    count: usize,
    first: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Batching {
    enabled: bool,
    max_batch_size: Option<usize>,
    why_not: Option<String>,
}

pub fn run(options: CheckOptions) -> Result<(), Error> {
    let given: Vec<_> = options.samples.iter().map(|path| Argument::read(path)).collect::<Result<_, _>>()?;
    let bench = Workbench::new(&options.storage, options.threads)?;
    let found = match options.compare || !given.is_empty() {
        true => vec![bench.find_only(&options.path)?],
        false => bench.find(&options.path)?,
    };
    let mut models = Vec::new();
    for found in &found {
        if let Some((version, awaited)) = &found.passed_over {
            tracing::warn!("passing over version {version} of {}, as a server would: {awaited}", found.name);
        }
        let outcome = match options.examine(&bench, found, &given) {
            Ok(findings) => Outcome::Loaded(findings.into()),
            Err(Error::Model(failure)) if failure.reason == Reason::InvalidSpec => {
                return Err(Error::Usage(failure.message));
            }
            Err(Error::Model(failure)) => Outcome::Failed(failure),
            Err(other) => return Err(other),
        };
        let servable = matches!(outcome, Outcome::Loaded(_));
        models.push(Checked { name: found.name.clone(), version: found.version(), servable, outcome });
    }
    let lines: Vec<_> = models.iter().map(display::lines).collect();
    options.output.print(&json!({"models": models}), &lines.join(&String::new()))?;
    match &models.iter().filter(|model| !model.servable).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        [only] => Err(Error::Unhealthy(format!("{} cannot be served", only.name))),
        failed => Err(Error::Unhealthy(format!("{} models cannot be served", failed.len()))),
    }
}

impl CheckOptions {
    fn examine(&self, bench: &Workbench, found: &Found, given: &[Argument]) -> Result<Findings, Error> {
        let Self { engine, precision, device, .. } = *self;
        let runtime = Runtime { engine, precision, device, ..Runtime::default() };
        let loaded = Measured::load(bench, found, bench.fetch(found)?, &runtime)?;
        let (servable, samples) = (&loaded.servable, samples(&loaded.servable, given)?);
        if self.compare && samples.is_empty() {
            let advice =
                "give real inputs with --sample FILE..., or put requests in the version's warmup/ folder";
            return Err(Error::Usage(format!("--compare needs samples: {advice}")));
        }
        if self.compare {
            let rules = compare::Rules { min_agreement: self.min_agreement, tolerance: self.tolerance };
            let comparison = Some(compare::run(bench, found, (&runtime, &loaded), &samples, rules));
            return Ok(Findings { comparison, ..Findings::of(&loaded, None, samples.len()) });
        }
        let made_up = || Some(vec![Request { inputs: made_up_inputs(servable)?, ..Request::default() }]);
        let timed = if samples.is_empty() { made_up() } else { Some(samples.clone()) };
        let speed = timed.and_then(|requests| Speed::of(bench, servable, &requests).ok());
        Ok(Findings::of(&loaded, speed, samples.len()))
    }
}

impl Findings {
    fn of(loaded: &Measured, speed: Option<Speed>, samples: usize) -> Self {
        let Servable { bundle, interface, runner, unmerged_because, .. } = &loaded.servable;
        let labels = interface.outputs.iter().filter_map(|output| {
            let labels = output.labels.as_deref()?;
            let first = labels.iter().take(5).cloned().collect();
            Some(Labels { output: output.name.clone(), count: labels.len(), first })
        });
        let (signature, merging) = (interface.signature(), runner.settings().merging);
        Self {
            digest: bundle.digest.clone(),
            file_bytes: bundle.bytes,
            inputs: signature.inputs,
            outputs: signature.outputs,
            labels: labels.collect(),
            memory_bytes: loaded.memory_bytes,
            load_seconds: loaded.took.as_secs_f64(),
            speed,
            batching: Batching {
                enabled: merging.is_some(),
                max_batch_size: merging.map(|merging| merging.max_rows),
                why_not: unmerged_because.clone(),
            },
            samples,
            golden_samples: bundle.samples.iter().filter(|sample| sample.expected.is_some()).count(),
            comparison: None,
        }
    }
}

/// The version's own samples, which its load has run, then the user's, each run once here.
fn samples(servable: &Servable, given: &[Argument]) -> Result<Vec<Request>, Error> {
    let read = v2::SAMPLE_FORMAT.request;
    let mut samples: Vec<_> =
        servable.bundle.samples.iter().flat_map(|sample| read(&sample.request)).collect();
    for argument in given {
        let request = inputs::request(std::slice::from_ref(argument), &servable.signature().inputs)?.request;
        infer_blocking(servable, request.clone())
            .map_err(|error| Error::Refused(format!("{}: {error}", argument.title)))?;
        samples.push(request);
    }
    Ok(samples)
}

/// A runtime setting. `names` are its values as a resource spells them.
fn setting<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    name: fn(&Runtime) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let names = Runtime::choices(Runtime::supported(), name);
    PossibleValuesParser::new(names.clone()).try_map(move |typed| {
        serde_json::from_value(names.iter().copied().find(|name| name.eq_ignore_ascii_case(&typed)).into())
    })
}

fn share(typed: &str) -> Result<f64, &'static str> {
    typed.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}
