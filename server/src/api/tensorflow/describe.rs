//! A model's status and signature, for both transports.

use baton_proto::tensorflow::serving::model_spec::VersionChoice;
use baton_proto::tensorflow::serving::model_version_status::State;
use baton_proto::tensorflow::serving::status_proto::Code;
use baton_proto::tensorflow::serving::{
    GetModelStatusResponse, ModelSpec, ModelVersionStatus, SignatureDefMap, StatusProto,
};
use baton_proto::tensorflow::{SignatureDef, TensorInfo};
use baton_rollout::{LoadState, Reason};

use super::{names, tensors};
use crate::api::Api;
use crate::inference::{Error, ErrorKind, Target};
use crate::lifecycle::interface::Fields;
use crate::lifecycle::{IndexEntry, Selector, Servable};

/// The version that answered.
pub fn spec(servable: &Servable, signature_name: String) -> ModelSpec {
    let version_choice = Some(VersionChoice::Version(servable.version as i64));
    ModelSpec { name: servable.model.clone(), version_choice, signature_name }
}

pub fn signatures(servable: &Servable) -> SignatureDefMap {
    let describe = |fields: &Fields| {
        let infos = fields.iter().map(|field| TensorInfo {
            name: field.name.clone(),
            dtype: tensors::dtype(field.datatype).into(),
            tensor_shape: Some(tensors::shape(field.shape.as_deref())),
        });
        (0..fields.len()).map(|index| names::alias(fields, index).to_owned()).zip(infos).collect()
    };
    let signature = SignatureDef {
        inputs: describe(&servable.interface.inputs),
        outputs: describe(&servable.interface.outputs),
        method_name: "tensorflow/serving/predict".into(),
    };
    let keys = [names::DEFAULT_SIGNATURE].into_iter().chain(names::configured_signature(servable));
    SignatureDefMap { signature_def: keys.map(|key| (key.to_owned(), signature.clone())).collect() }
}

/// Every known version, newest first, or only the one that `target` names.
pub fn status(api: &Api, target: Target<'_>) -> Result<GetModelStatusResponse, Error> {
    let wanted = match target.selector() {
        Selector::Default => None,
        Selector::Number(version) => Some(version),
        label => Some(api.inference.catalog.peek(target.model, label)?.version),
    };
    let mut entries = api.lifecycle.index();
    entries.retain(|entry| entry.model == target.model && (wanted.is_none() || entry.version == wanted));
    let model_version_status: Vec<_> = entries.iter().rev().filter_map(version_status).collect();
    if model_version_status.is_empty() {
        let which = wanted.map_or("any version".into(), |version| format!("version {version}"));
        let why: String =
            entries.iter().flat_map(|entry| &entry.failure).map(|failure| format!(": {failure}")).collect();
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("cannot find {which} of model '{}'{why}", target.model),
        ));
    }
    Ok(GetModelStatusResponse { model_version_status })
}

fn version_status(entry: &IndexEntry) -> Option<ModelVersionStatus> {
    let state = match entry.state {
        _ if entry.available => State::Available,
        LoadState::Fetching | LoadState::Fetched => State::Start,
        LoadState::Loading | LoadState::Loaded => State::Loading,
        LoadState::Unloading => State::Unloading,
        LoadState::Failed | LoadState::Unloaded => State::End,
    };
    let status = entry.failure.as_ref().map_or_else(StatusProto::default, |failure| StatusProto {
        error_code: code(failure.reason).into(),
        error_message: failure.message.clone(),
    });
    Some(ModelVersionStatus { version: entry.version? as i64, state: state.into(), status: Some(status) })
}

fn code(reason: Reason) -> Code {
    match reason {
        Reason::InvalidModel | Reason::InvalidConfig | Reason::InvalidSource | Reason::InvalidSpec => {
            Code::InvalidArgument
        }
        Reason::SourceNotFound | Reason::NoVersions | Reason::VersionNotFound => Code::NotFound,
        Reason::MissingCredentials | Reason::AccessDenied => Code::PermissionDenied,
        Reason::DiskFull | Reason::InsufficientMemory => Code::ResourceExhausted,
        Reason::StorageUnavailable => Code::Unavailable,
        Reason::LoadCrashed | Reason::Internal => Code::Internal,
        _ => Code::FailedPrecondition,
    }
}
