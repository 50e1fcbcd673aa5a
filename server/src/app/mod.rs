//! How does the server start, and in what order does it stop?

mod credentials;
mod gauges;
mod listeners;
mod priority;
mod summary;

use std::io;
use std::time::Duration;

use baton_rollout::Failure;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::credentials::{CredentialError, CredentialOptions, Credentials};
use self::listeners::{ListenError, ListenOptions, Listeners};
use self::summary::Summary;
use crate::api::net::{Connections, Protocol};
use crate::api::{Api, ApiOptions, admin, v2};
use crate::engine::Engines;
use crate::inference::{Inference, Loader};
use crate::lifecycle::{self, Lifecycle};
use crate::scheduler::{Scheduler, SchedulerOptions};
use crate::telemetry::logs::LogFormat;
use crate::telemetry::traces::Tracer;

#[derive(Debug, clap::Args)]
pub struct ServeOptions {
    #[command(flatten)]
    models: lifecycle::Options,
    #[command(flatten)]
    listen: ListenOptions,
    #[command(flatten)]
    api: ApiOptions,
    #[command(flatten)]
    scheduler: SchedulerOptions,
    #[command(flatten)]
    credentials: CredentialOptions,
    /// How long to keep serving after SIGTERM, while load balancers notice that the server is unready
    #[arg(long, env = "BATON_DRAIN_DELAY", value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration, help_heading = "Shutdown")]
    drain_delay: Duration,
    /// How long to wait after that for requests to finish
    #[arg(long, env = "BATON_SHUTDOWN_TIMEOUT", value_name = "DURATION", default_value = "20s", value_parser = humantime::parse_duration, help_heading = "Shutdown")]
    shutdown_timeout: Duration,
    /// Send traces to this OpenTelemetry collector over OTLP/HTTP, such as http://collector:4318
    #[arg(long, env = "BATON_OTLP_ENDPOINT", value_name = "URL", help_heading = "Telemetry")]
    otlp_endpoint: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Credentials(#[from] CredentialError),
    #[error(transparent)]
    Models(#[from] lifecycle::StartError),
    #[error(transparent)]
    Engine(#[from] Failure),
    #[error("--otlp-endpoint cannot be used: {0}")]
    Traces(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// Serves until SIGTERM or SIGINT.
///
/// The calling thread accepts connections and answers the admin port. Storage and loading have a runtime of
/// their own, connections have a thread for each core, and the scheduler has its workers.
pub fn serve(options: ServeOptions, logs: LogFormat) -> Result<(), ServeError> {
    let listeners = Listeners::bind(&options.listen)?;
    let credentials = Credentials::read(options.credentials)?;
    let tracer = options.otlp_endpoint.as_deref().map(Tracer::new).transpose()?;
    let scheduler =
        Scheduler::new(&options.scheduler, options.models.memory_limit.map(|limit| limit.as_u64()));
    let engines = Engines { threads: scheduler.threads() };
    options.models.engines().into_iter().try_for_each(|engine| engines.prepare(engine))?;

    let loader = Loader { engines, scheduler: scheduler.clone(), samples: v2::SAMPLE_FORMAT };
    let front = Builder::new_current_thread().enable_all().build()?;
    let load = priority::loader(loader, front.handle().clone());
    let control = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("control")
        .on_thread_start(priority::yield_to_requests)
        .enable_all()
        .build()?;
    let lifecycle =
        control.block_on(Lifecycle::start(options.models, options.drain_delay, load, scheduler.budget()))?;
    control.spawn(scheduler.budget().review());

    let api: &'static Api = Box::leak(Box::new(Api {
        options: options.api,
        inference: Inference { catalog: lifecycle.catalog().clone(), scheduler },
        lifecycle,
        tokens: credentials.tokens.clone(),
        tracer,
        draining: CancellationToken::new(),
        stopping: CancellationToken::new(),
    }));
    let connections = Connections::start(
        api,
        credentials.tls.clone(),
        listeners::connection_limit(api.scheduler().budget().memory_limit()),
    )?;
    gauges::register(api, connections);
    let summary = Summary { api, addresses: listeners.addresses(), tls: credentials.tls.is_some() };
    control.spawn(credentials.follow());

    let served = front.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let [http, grpc, admin] = listeners.announce(&options.listen)?;
        tokio::spawn(connections.listen(http, Protocol::Http));
        tokio::spawn(connections.listen(grpc, Protocol::Grpc));
        tokio::spawn(admin::serve(api, admin));
        if matches!(logs, LogFormat::Text) {
            control.spawn(summary.print_when_ready());
        }
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tokio::select! {
            () = drain(api, connections, options.drain_delay, options.shutdown_timeout) => {}
            _ = interrupt.recv() => tracing::warn!("interrupted; not waiting for requests"),
        }
        Ok(())
    });
    api.tracer.iter().for_each(Tracer::flush);
    // A load in progress cannot be interrupted, and nothing needs its result.
    control.shutdown_background();
    front.shutdown_background();
    served
}

async fn drain(api: &Api, connections: &Connections, delay: Duration, timeout: Duration) {
    tracing::info!(delay = %humantime::format_duration(delay), "draining");
    api.draining.cancel();
    api.lifecycle.shutdown();
    tokio::time::sleep(delay).await;
    api.stopping.cancel();
    match tokio::time::timeout(timeout, connections.closed()).await {
        Ok(()) => tracing::info!("stopped"),
        Err(_) => tracing::warn!(connections = connections.count(), "stopped with requests unfinished"),
    }
}
