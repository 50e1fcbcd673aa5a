//! Baton's inference server. Each module imports only those listed after it:
//! `cli`, `app`, `api`, `inference`, `lifecycle`, `scheduler`, `repository`, `engine`, `tensor`, `telemetry`.

pub mod api;
pub mod app;
pub mod cli;
pub mod engine;
pub mod inference;
pub mod lifecycle;
pub mod repository;
pub mod scheduler;
pub mod telemetry;
pub mod tensor;
