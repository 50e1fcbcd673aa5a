//! Baton's inference server. Each module imports only those listed after it:
//! `cli`, `app`, `api`, `inference`, `lifecycle`, `scheduler`, `repository`, `engine`, `graph`,
//! `tensor`, `telemetry`.

mod api;
mod app;
mod cli;
mod engine;
mod graph;
mod inference;
mod lifecycle;
mod repository;
mod scheduler;
mod telemetry;
mod tensor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    engine::prepare_process();
    cli::run()
}
