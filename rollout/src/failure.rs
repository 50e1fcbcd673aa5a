//! Why something is wrong, in a form that status, Events, logs and metrics share.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Fits the note of a Kubernetes Event, which takes 1,024 bytes.
const MAX_MESSAGE_BYTES: usize = 1000;

/// Bounds text that came from elsewhere, ending it with `...` if it was cut.
pub fn shortened(text: &str) -> String {
    if text.len() <= MAX_MESSAGE_BYTES {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES - "...".len())])
}

/// A reason from a closed set, and a message that a person can act on. Never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// `Display` gives the variant's name, which suits a condition's reason and a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    /// The address or its settings cannot be used.
    InvalidSource,
    /// The bucket, container or folder does not exist.
    SourceNotFound,
    MissingCredentials,
    AccessDenied,
    /// The store timed out, refused the connection or answered with an error of its own.
    StorageUnavailable,
    /// The source holds no version folder.
    NoVersions,
    /// The user named a version that the source does not hold.
    VersionNotFound,
    /// The files do not match their manifest.
    IncompleteUpload,
    /// The bytes that were asked for have been overwritten or deleted.
    SourceChanged,
    /// The disk, or the cache's quota, has no room.
    DiskFull,
    /// The model file is corrupt, or a file that it needs is missing.
    InvalidModel,
    UnsupportedOpset,
    /// A sound model that Baton cannot serve, such as one for another backend.
    UnsupportedModel,
    /// `config.pbtxt`, a label file or a sample cannot be read or does not fit the model.
    InvalidConfig,
    /// The engine, precision or device is not available.
    RuntimeUnavailable,
    WarmupFailed,
    GoldenRequestFailed,
    InsufficientMemory,
    /// The process died while it was loading the version.
    LoadCrashed,
    Quarantined,
    /// A shadow or a canary judged against the version.
    Withdrawn,
    BreakingSignature,
    /// The version's bytes are not those that `versions.digests` names.
    DigestMismatch,
    /// Nothing serves, and no version in storage is known to have passed or is named.
    NoVersionPassed,
    /// A version's checks have run past `rollout.deadline`.
    RolloutOverdue,
    /// The record of verdicts cannot be read from the source, or written to it.
    HistoryUnavailable,
    ReplicaStalled,
    TooManyVersions,
    /// The user's settings contradict each other.
    InvalidSpec,
    /// A fault in Baton, or a reason that only a later release knows.
    #[serde(other)]
    Internal,
}

impl Reason {
    /// Whether trying the same bytes again can help.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::SourceNotFound
                | Self::MissingCredentials
                | Self::AccessDenied
                | Self::StorageUnavailable
                | Self::NoVersions
                | Self::VersionNotFound
                | Self::IncompleteUpload
                | Self::SourceChanged
                | Self::DiskFull
                | Self::InsufficientMemory
                | Self::LoadCrashed
                | Self::Internal
        )
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
