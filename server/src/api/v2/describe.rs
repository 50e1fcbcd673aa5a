//! What the server says about itself and its models, for both transports.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use baton_proto::inference::model_config::SchedulingChoice;
use baton_proto::inference::model_metadata_response::TensorMetadata;
use baton_proto::inference::*;

use crate::api::Api;
use crate::inference::{Error, Target, config_datatype};
use crate::lifecycle::Servable;
use crate::lifecycle::interface::Field;
use crate::telemetry::Histogram;

const PLATFORM: &str = "onnxruntime_onnx";
const EXTENSIONS: [&str; 7] = [
    "classification",
    "binary_tensor_data",
    "model_configuration",
    "model_repository",
    "parameters",
    "schedule_policy",
    "statistics",
];

/// Clients take a `max_batch_size` of 0 to mean no batch dimension, so a version with no limit reports this.
const NO_BATCH_LIMIT: usize = 1024;

pub fn server() -> ServerMetadataResponse {
    let version = env!("CARGO_PKG_VERSION").into();
    ServerMetadataResponse { name: "baton".into(), version, extensions: EXTENSIONS.map(String::from).into() }
}

fn find(api: &Api, target: Target<'_>) -> Result<Arc<Servable>, Error> {
    Ok(api.inference.catalog.peek(target.model, target.selector())?)
}

pub fn check_ready(api: &Api, target: Target<'_>) -> Result<(), Error> {
    find(api, target).map(drop)
}

/// The protocol has no way to say that a rank is unknown; it shows as one dynamic dimension.
fn shape(field: &Field) -> &[i64] {
    field.shape.as_deref().unwrap_or(&[-1])
}

/// Inputs that have defaults are left to the configuration, since clients fill every input listed here.
pub fn metadata(api: &Api, target: Target<'_>) -> Result<ModelMetadataResponse, Error> {
    let servable = find(api, target)?;
    let versions = if target.version.is_empty() {
        api.inference.catalog.versions(target.model)
    } else {
        vec![servable.version]
    };
    let describe = |field: &Field| TensorMetadata {
        name: field.name.clone(),
        datatype: field.datatype.name().into(),
        shape: shape(field).into(),
    };
    Ok(ModelMetadataResponse {
        name: servable.model.clone(),
        versions: versions.iter().map(ToString::to_string).collect(),
        platform: PLATFORM.into(),
        inputs: servable.interface.required_inputs().map(describe).collect(),
        outputs: servable.interface.outputs.iter().map(describe).collect(),
    })
}

/// The version's `config.pbtxt`, completed from its graph.
pub fn config(api: &Api, target: Target<'_>) -> Result<ModelConfig, Error> {
    let servable = find(api, target)?;
    let (interface, written) = (&servable.interface, servable.bundle.config.clone().unwrap_or_default());
    let dims = |field: &Field| {
        shape(field).iter().copied().skip(usize::from(interface.batched && !field.optional)).collect()
    };
    let input = |field: &Field| ModelInput {
        name: field.name.clone(),
        data_type: config_datatype(field.datatype).into(),
        dims: dims(field),
        optional: field.optional,
        ..written.input.iter().find(|input| input.name == field.name).cloned().unwrap_or_default()
    };
    let output = |field: &Field| ModelOutput {
        name: field.name.clone(),
        data_type: config_datatype(field.datatype).into(),
        dims: dims(field),
        ..written.output.iter().find(|output| output.name == field.name).cloned().unwrap_or_default()
    };
    let scheduling = servable.runner.settings().merging.map(|merging| {
        let written = match &written.scheduling_choice {
            Some(SchedulingChoice::DynamicBatching(queue)) => queue.clone(),
            _ => ModelDynamicBatching::default(),
        };
        let max_queue_delay_microseconds = merging.delay.unwrap_or_default().as_micros() as u64;
        SchedulingChoice::DynamicBatching(ModelDynamicBatching { max_queue_delay_microseconds, ..written })
    });
    let max_batch_size =
        if interface.batched { interface.max_batch_size.unwrap_or(NO_BATCH_LIMIT) } else { 0 };
    Ok(ModelConfig {
        name: servable.model.clone(),
        platform: PLATFORM.into(),
        backend: "onnxruntime".into(),
        max_batch_size: Some(max_batch_size as i32),
        input: interface.inputs.iter().map(input).collect(),
        output: interface.outputs.iter().map(output).collect(),
        scheduling_choice: scheduling,
        default_model_filename: servable
            .bundle
            .model_path
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string(),
        // Baton keeps no response cache, and clients read this to know.
        response_cache: None,
        ..written
    })
}

/// For one version, one model, or with no name every model.
pub fn statistics(api: &Api, target: Target<'_>) -> Result<ModelStatisticsResponse, Error> {
    let named = (!target.model.is_empty())
        .then(|| find(api, target))
        .transpose()
        .map_err(|error| Error::invalid(error.message))?;
    let mut servables = match named {
        Some(servable) if !target.version.is_empty() => vec![servable],
        _ => api.inference.catalog.servables(),
    };
    servables.retain(|servable| target.model.is_empty() || servable.model == target.model);
    servables.sort_by(|a, b| (&a.model, a.version).cmp(&(&b.model, b.version)));
    Ok(ModelStatisticsResponse {
        model_stats: servables.iter().map(|servable| version_statistics(servable)).collect(),
    })
}

fn version_statistics(servable: &Servable) -> ModelStatistics {
    let metrics = &servable.metrics;
    let duration = |(count, ns)| Some(StatisticDuration { count, ns });
    let total = |histogram: &Histogram| duration((histogram.count(), histogram.sum()));
    let last = metrics
        .last_answer()
        .and_then(|time| (SystemTime::now() - time.elapsed()).duration_since(UNIX_EPOCH).ok());
    let ran = metrics.queue_time.count();
    ModelStatistics {
        name: servable.model.clone(),
        version: servable.version_text.clone(),
        last_inference: last.unwrap_or_default().as_millis() as u64,
        inference_count: metrics.batch_size.sum(),
        execution_count: metrics.batch_size.count(),
        inference_stats: Some(InferStatistics {
            success: total(&metrics.request_time),
            fail: duration(metrics.failures()),
            queue: total(&metrics.queue_time),
            // The engine reads and writes tensors in place.
            compute_input: duration((ran, 0)),
            compute_infer: duration((ran, metrics.request_compute_nanos())),
            compute_output: duration((ran, 0)),
            cache_hit: duration((0, 0)),
            cache_miss: duration((0, 0)),
        }),
        ..Default::default()
    }
}
