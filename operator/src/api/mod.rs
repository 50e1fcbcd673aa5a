//! What is an `InferenceModel`? Field comments here are the user's reference, in `kubectl explain` and
//! in `docs/resource.md`.

mod definition;
mod reference;
mod spec;
mod status;

pub use definition::{definition, definition_yaml};
pub use reference::reference;
pub use spec::*;
pub use status::InferenceModelStatus;
