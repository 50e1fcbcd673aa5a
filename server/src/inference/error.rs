//! Why a request failed. Each transport maps the kind to its own status, in one table.

use crate::engine::RunError;
use crate::lifecycle::ResolveError;
use crate::scheduler::{BudgetError, ScheduleError};
use crate::telemetry::Outcome;
use crate::tensor::TensorError;
use crate::tensor::json::JsonError;

/// Messages quote what callers sent, so they are cut to fit a gRPC trailer even when percent-encoded.
const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The caller sent its request too slowly.
    SlowCaller,
    TooLarge,
    UnknownEncoding,
    Overloaded,
    Unavailable,
    DeadlineExceeded,
    /// The model, or Baton, failed on a valid request.
    Internal,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            let tail = message.ceil_char_boundary(message.len() - MAX_MESSAGE_BYTES / 2);
            message.replace_range(message.floor_char_boundary(MAX_MESSAGE_BYTES / 2 - 3)..tail, "...");
        }
        Self { kind, message }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Names the part of the request that the error is about.
    pub fn within(self, part: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{part}: {}", self.message))
    }
}

impl ErrorKind {
    /// The name in metrics and traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::SlowCaller => "slow_caller",
            Self::TooLarge => "too_large",
            Self::UnknownEncoding => "unknown_encoding",
            Self::Overloaded => "overloaded",
            Self::Unavailable => "unavailable",
            Self::DeadlineExceeded => "deadline_exceeded",
            Self::Internal => "internal",
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Overloaded | Self::Unavailable => Outcome::Overloaded,
            Self::DeadlineExceeded => Outcome::DeadlineExceeded,
            Self::Internal => Outcome::ModelError,
            _ => Outcome::Invalid,
        }
    }
}

impl From<ScheduleError> for Error {
    fn from(error: ScheduleError) -> Self {
        let kind = match error {
            ScheduleError::QueueFull | ScheduleError::Memory(BudgetError::Exhausted) => ErrorKind::Overloaded,
            ScheduleError::Memory(_) => ErrorKind::TooLarge,
            ScheduleError::DeadlineExceeded => ErrorKind::DeadlineExceeded,
            ScheduleError::Run(RunError::Rejected(_)) => ErrorKind::Invalid,
            ScheduleError::Run(RunError::Failed(_)) | ScheduleError::Panicked => ErrorKind::Internal,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<BudgetError> for Error {
    fn from(error: BudgetError) -> Self {
        ScheduleError::from(error).into()
    }
}

impl From<ResolveError> for Error {
    fn from(error: ResolveError) -> Self {
        let kind = if matches!(error, ResolveError::Unavailable { .. }) {
            ErrorKind::Unavailable
        } else {
            ErrorKind::NotFound
        };
        Self::new(kind, error.to_string())
    }
}

impl From<JsonError> for Error {
    fn from(error: JsonError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<TensorError> for Error {
    fn from(error: TensorError) -> Self {
        Self::invalid(error.to_string())
    }
}
