//! Things that need attention, and the text that describes them.

use baton_rollout::{Failure, shortened};

/// What can go wrong outside the planner's view. `docs/troubleshooting.md` lists every reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    InvalidSpec,
    NameConflict,
    ObjectRejected,
    PodsRejected,
    Unschedulable,
    ImagePullFailed,
    SecretNotFound,
    MountFailed,
    ContainerFailed,
    InsufficientMemory,
    PodCrashing,
    PodUnreachable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

impl Trouble {
    pub fn because(self, message: impl AsRef<str>) -> Problem {
        Problem { reason: format!("{self:?}"), message: clip(message.as_ref()) }
    }
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Self {
        Self { reason: failure.reason.to_string(), message: clip(&failure.message) }
    }
}

/// Makes untrusted text one short line, with nothing that a terminal would act on.
pub fn clip(text: &str) -> String {
    shortened(text).replace(char::is_control, " ")
}
