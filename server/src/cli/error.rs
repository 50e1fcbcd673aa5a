//! Why a command failed, and the exit status that says so.

use std::io;
use std::process::ExitCode;

use baton_rollout::Failure;

use crate::app::ServeError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Model(#[from] Failure),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error("{doing}: {source}")]
    Io { doing: String, source: io::Error },
    /// The server answered with an error, or with something that Baton would not say.
    #[error("{0}")]
    Refused(String),
    /// The command has printed its findings, and they are bad.
    #[error("{0}")]
    Unhealthy(String),
    /// The arguments, or the files that they name, cannot be used.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unreachable(String),
}

impl Error {
    pub fn io(doing: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { doing: doing.into(), source }
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Model(_) | Self::Serve(_) | Self::Io { .. } | Self::Refused(_) | Self::Unhealthy(_) => 1,
            Self::Usage(_) => 2,
            Self::Unreachable(_) => 3,
        })
    }
}
