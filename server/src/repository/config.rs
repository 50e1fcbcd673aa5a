//! Triton's `config.pbtxt`: what it says, what Baton refuses, and what it ignores.

use baton_proto::inference::ModelConfig;
use baton_proto::inference::model_config::SchedulingChoice;
use baton_proto::inference::model_instance_group::Kind;
use baton_proto::inference::model_version_policy::PolicyChoice;
use baton_proto::inference::model_warmup::input::InputDataType;
use baton_rollout::{Failure, MAX_VERSIONS, Policy, Reason};

use super::{text, text_format};

pub const FILE: &str = "config.pbtxt";
pub const MAX_BYTES: u64 = 1 << 20;

/// The one entry of `parameters` that Baton reads: the name that TensorFlow's clients give the signature.
pub const SIGNATURE_PARAMETER: &str = "TF_SIGNATURE_DEF";

pub fn parse(bytes: &[u8]) -> Result<ModelConfig, Failure> {
    let text = text::decode(bytes).map_err(invalid)?;
    text_format::parse("inference.ModelConfig", &text).map_err(invalid)
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::InvalidConfig, format!("{FILE}: {problem}"))
}

/// Fails if the config is for something other than an ONNX model.
pub fn check_backend(config: &ModelConfig) -> Result<(), Failure> {
    for (field, value, onnx) in
        [("platform", &config.platform, "onnxruntime_onnx"), ("backend", &config.backend, "onnxruntime")]
    {
        if !value.is_empty() && value != onnx {
            let message =
                format!("skipped: {FILE} has {field} {value:?}, and Baton serves only ONNX ({onnx:?})");
            return Err(Failure::new(Reason::UnsupportedModel, message));
        }
    }
    Ok(())
}

/// Fails on a setting that would change results and that Baton does not have, or that makes no sense.
pub fn check(config: &ModelConfig) -> Result<(), Failure> {
    check_backend(config)?;
    let (inputs, outputs) = (|| config.input.iter(), || config.output.iter());
    let refused = set([
        (
            "sequence_batching",
            matches!(config.scheduling_choice, Some(SchedulingChoice::SequenceBatching(_))),
        ),
        (
            "ensemble_scheduling",
            matches!(config.scheduling_choice, Some(SchedulingChoice::EnsembleScheduling(_))),
        ),
        ("batch_input", !config.batch_input.is_empty()),
        ("batch_output", !config.batch_output.is_empty()),
        ("allow_ragged_batch", inputs().any(|input| input.allow_ragged_batch)),
        ("is_shape_tensor", inputs().any(|it| it.is_shape_tensor) || outputs().any(|it| it.is_shape_tensor)),
        (
            "is_non_linear_format_io",
            inputs().any(|it| it.is_non_linear_format_io) || outputs().any(|it| it.is_non_linear_format_io),
        ),
        (
            "model_transaction_policy.decoupled",
            config.model_transaction_policy.is_some_and(|it| it.decoupled),
        ),
        (
            "model_operations",
            config.model_operations.as_ref().is_some_and(|it| !it.op_library_filename.is_empty()),
        ),
        (
            "model_repository_agents",
            config.model_repository_agents.as_ref().is_some_and(|it| !it.agents.is_empty()),
        ),
    ]);
    if !refused.is_empty() {
        let message = format!("{FILE} sets {}, which Baton does not support", refused.join(", "));
        return Err(Failure::new(Reason::UnsupportedModel, message));
    }
    if config.max_batch_size() < 0 {
        return Err(invalid("max_batch_size cannot be negative"));
    }
    if let Some(name) =
        named_files(config).find(|name| name.split('/').any(|part| ["", ".."].contains(&part)))
    {
        return Err(invalid(format_args!("{name:?} is not a path inside the model's folder")));
    }
    version_policy(config).map(drop)
}

/// The settings in `config` that only tune Triton.
pub fn ignored(config: &ModelConfig) -> Vec<&'static str> {
    let batching = match &config.scheduling_choice {
        Some(SchedulingChoice::DynamicBatching(batching)) => batching.clone(),
        _ => Default::default(),
    };
    let groups = || config.instance_group.iter();
    let mut queues = batching.priority_queue_policy.values().chain(&batching.default_queue_policy);
    set([
        ("optimization", config.optimization.is_some()),
        ("parameters", config.parameters.keys().any(|key| key != SIGNATURE_PARAMETER)),
        ("runtime", !config.runtime.is_empty()),
        ("response_cache", config.response_cache.is_some()),
        ("cc_model_filenames", !config.cc_model_filenames.is_empty()),
        ("metric_tags", !config.metric_tags.is_empty()),
        ("model_metrics", config.model_metrics.is_some()),
        ("instance_group.kind", groups().any(|group| matches!(group.kind(), Kind::Gpu | Kind::Model))),
        ("instance_group.gpus", groups().any(|group| !group.gpus.is_empty())),
        ("instance_group.rate_limiter", groups().any(|group| group.rate_limiter.is_some())),
        ("instance_group.host_policy", groups().any(|group| !group.host_policy.is_empty())),
        ("dynamic_batching.preferred_batch_size", !batching.preferred_batch_size.is_empty()),
        ("dynamic_batching.preserve_ordering", batching.preserve_ordering),
        ("max_queue_size", queues.any(|queue| queue.max_queue_size > 0)),
    ])
}

fn set<const N: usize>(settings: [(&'static str, bool); N]) -> Vec<&'static str> {
    settings.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
}

pub fn version_policy(config: &ModelConfig) -> Result<Option<Policy>, Failure> {
    let Some(choice) = config.version_policy.as_ref().and_then(|policy| policy.policy_choice.as_ref()) else {
        return Ok(None);
    };
    let mut policy = Policy::default();
    match choice {
        PolicyChoice::All(_) => policy.all = true,
        PolicyChoice::Latest(latest) if latest.num_versions > 0 => {
            policy.latest = Some(latest.num_versions.min(MAX_VERSIONS as u32));
        }
        PolicyChoice::Latest(_) => return Err(invalid("version_policy needs num_versions of 1 or more")),
        PolicyChoice::Specific(specific) => {
            let versions: Option<Vec<_>> = specific.versions.iter().map(|&it| it.try_into().ok()).collect();
            policy.specific = versions
                .filter(|versions| (1..=MAX_VERSIONS).contains(&versions.len()))
                .ok_or_else(|| {
                    invalid(format_args!(
                        "version_policy needs 1 to {MAX_VERSIONS} specific versions, none negative"
                    ))
                })?;
        }
    }
    Ok(Some(policy))
}

/// The label and warm-up files that `config` names, relative to the model's folder.
pub fn named_files(config: &ModelConfig) -> impl Iterator<Item = String> {
    let labels = config.output.iter().filter(|output| !output.label_filename.is_empty());
    let inputs = config.model_warmup.iter().flat_map(|warmup| warmup.inputs.values());
    let data = inputs.filter_map(|input| match &input.input_data_type {
        Some(InputDataType::InputDataFile(file)) => Some(format!("warmup/{}", plain(file))),
        _ => None,
    });
    labels.map(|output| plain(&output.label_filename).to_owned()).chain(data)
}

/// A path from the config, as a listing would spell it.
pub fn plain(path: &str) -> &str {
    path.trim_start_matches("./")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(text: &str) -> Result<ModelConfig, Failure> {
        parse(text.as_bytes()).and_then(|config| check(&config).map(|()| config))
    }

    #[test]
    fn tuning_is_accepted_and_named() {
        let config = checked(
            r#"
            # As Triton's users write it.
            platform: "onnxruntime_onnx"
            max_batch_size : 8
            input [ { name: "x", data_type: TYPE_FP32, format: FORMAT_NCHW, dims: [ 3, -1 ] } ]
            dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
            instance_group [ { count: 2 kind: KIND_GPU } ]
            optimization { execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt"
              parameters { key: "precision_mode" value: "FP16" } } ] } }
            parameters: { key: "intra_op_thread_count" value: { string_value: "1" } }
            response_cache { enable: True }
            version_policy: { all { }}
            "#,
        )
        .unwrap();
        assert_eq!(config.max_batch_size, Some(8));
        assert!(version_policy(&config).unwrap().unwrap().all);
        let expected = [
            "optimization",
            "parameters",
            "response_cache",
            "instance_group.kind",
            "dynamic_batching.preferred_batch_size",
        ];
        assert_eq!(ignored(&config), expected);
    }

    #[test]
    fn zero_differs_from_unset() {
        assert_eq!(checked("max_batch_size: 0").unwrap().max_batch_size, Some(0));
        assert_eq!(checked("").unwrap().max_batch_size, None);
    }

    #[test]
    fn refusals_name_the_setting_or_the_line() {
        for (text, expected) in [
            ("sequence_batching {}", "sets sequence_batching"),
            ("model_transaction_policy { decoupled: true }", "decoupled"),
            ("input { allow_ragged_batch: true }", "allow_ragged_batch"),
            (r#"backend: "python""#, r#"backend "python""#),
            ("max_batch_size: -1", "max_batch_size"),
            ("version_policy { latest {} }", "num_versions"),
            ("version_policy { specific { versions: -1 } }", "specific"),
            (r#"output { label_filename: "../x" }"#, "not a path inside"),
            (r#"output { label_filename: "/x" }"#, "not a path inside"),
            ("name: \"m\"\r\nmax_batchsize: 4", "line 2: field 'max_batchsize'"),
            ("\n\ninput {\n", "line 3"),
        ] {
            let message = checked(text).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }
}
