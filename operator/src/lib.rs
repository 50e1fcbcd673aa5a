//! The Kubernetes operator for `InferenceModel`. Each module imports only those listed after it.
//!
//! - [`app`]: flags, leader election, the admin port and shutdown.
//! - `controller`: every write to the cluster.
//! - `observe`: every read, from the API server and from pods.
//! - `status`: what to tell the user. Pure.
//! - `render`: the objects that a model becomes. Pure.
//! - [`api`]: the resource's types and schema.

pub mod api;
pub mod app;
mod controller;
mod observe;
mod render;
mod status;
