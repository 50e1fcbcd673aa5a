//! The model repository extension, for both transports.

use baton_proto::inference::RepositoryIndexResponse;
use baton_proto::inference::repository_index_response::ModelIndex;

use crate::api::Api;
use crate::inference::{Error, ErrorKind};
use crate::lifecycle::{ControlError, IndexEntry};

pub fn index(api: &Api, only_ready: bool) -> RepositoryIndexResponse {
    let describe = |entry: IndexEntry| ModelIndex {
        state: match entry.state {
            _ if entry.available => "READY",
            baton_rollout::LoadState::Fetching | baton_rollout::LoadState::Loading => "LOADING",
            _ => "UNAVAILABLE",
        }
        .into(),
        name: entry.model,
        version: entry.version.map(|version| version.to_string()).unwrap_or_default(),
        reason: entry.failure.map(|failure| failure.message).unwrap_or_default(),
    };
    let entries = api.lifecycle.index().into_iter().filter(|entry| entry.available || !only_ready);
    RepositoryIndexResponse { models: entries.map(describe).collect() }
}

/// `parameters` are the names that the request set. Models come from storage only, never from a request.
pub async fn load(
    api: &Api,
    model: &str,
    mut parameters: impl Iterator<Item = &String>,
) -> Result<(), Error> {
    api.check_model_control()?;
    if let Some(key) = parameters.find(|key| *key == "config" || key.starts_with("file:")) {
        return Err(Error::invalid(format!(
            "parameter '{key}' is not supported: put the files in the model repository"
        )));
    }
    api.lifecycle
        .load(model)
        .await
        .map_err(|error| Error::from(error).within(format_args!("cannot load '{model}'")))
}

pub async fn unload(api: &Api, model: &str) -> Result<(), Error> {
    api.check_model_control()?;
    Ok(api.lifecycle.unload(model).await?)
}

pub fn shared_memory_refusal() -> Error {
    Error::invalid("shared memory is not supported; send binary tensor data")
}

impl Api {
    pub(in crate::api) fn check_model_control(&self) -> Result<(), Error> {
        if self.options.allow_model_control {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Forbidden, "loading and unloading by request needs --allow-model-control"))
    }
}

impl From<ControlError> for Error {
    fn from(error: ControlError) -> Self {
        let kind = match error {
            ControlError::NotFound(_) => ErrorKind::NotFound,
            ControlError::Managed => ErrorKind::Forbidden,
            ControlError::Failed(_) => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}
