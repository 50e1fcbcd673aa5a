//! Errors, classed by what happens next.

use crate::status::{Problem, Trouble};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("a {kind} named {name} exists and does not belong to this model; delete it or rename the model")]
    NameTaken { kind: String, name: String },
    #[error("the model has been deleted")]
    ModelGone,
}

impl Error {
    /// Whether a write was based on a stale copy. The fresh one is on its way.
    pub fn is_race(&self) -> bool {
        matches!(self, Self::ModelGone)
            || matches!(self, Self::Api(kube::Error::Api(status)) if status.code == 409)
    }

    /// Separates errors that need a person, which go into status, from those that are only retried.
    pub fn into_problem(self) -> Result<Problem, Self> {
        match &self {
            Self::NameTaken { .. } => Ok(Trouble::NameConflict.because(self.to_string())),
            // Server-side apply answers 500 to an object that does not fit its schema.
            Self::Api(kube::Error::Api(status))
                if matches!(status.code, 400 | 403 | 422)
                    || status.message.contains("typed patch object") =>
            {
                Ok(Trouble::ObjectRejected.because(format!("the API server refused: {}", status.message)))
            }
            Self::Api(_) | Self::ModelGone => Err(self),
        }
    }
}
