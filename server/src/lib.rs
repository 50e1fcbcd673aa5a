//! Baton's inference server. Each module imports only those listed after it:
//! `cli`, `app`, `api`, `inference`, `lifecycle`, `scheduler`, `repository`, `engine`, `tensor`, `telemetry`.

pub mod lifecycle;
pub mod repository;
pub mod telemetry;
pub mod tensor;
