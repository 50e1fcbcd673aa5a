//! Wires the process together: flags, logs, the admin port, leader election and signals.

mod admin;
mod cli;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::sync::Arc;

use kube::Client;
use kube_lease_manager::{LeaseManagerBuilder, LeaseManagerError};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing_subscriber::EnvFilter;

pub use self::cli::Cli;
use self::cli::{Command, LogFormat, Options};
use crate::api;
use crate::controller::{self, Metrics, Settings};
use crate::render::Release;

const LEASE: &str = "baton-operator";
const LEASE_SECONDS: u64 = 10;
const RENEW_BEFORE_SECONDS: u64 = 5;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--server-image is required")]
    NoImage,
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error("cannot reach the cluster: {0}")]
    Cluster(#[from] kube::Error),
    #[error("cannot take part in leader election: {0}")]
    Election(#[from] LeaseManagerError),
    #[error("another replica took the lead")]
    Deposed,
}

pub async fn run(cli: Cli) -> Result<(), Error> {
    match cli.command {
        Some(Command::Crd) => print!("{}", api::definition_yaml()),
        Some(Command::Reference) => print!("{}", api::reference()),
        None => operate(cli.options.ok_or(Error::NoImage)?).await?,
    }
    Ok(())
}

async fn operate(options: Options) -> Result<(), Error> {
    start_logging(options.log_format);
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut registry = Registry::with_prefix("baton_operator");
    let metrics = Metrics::register(&mut registry);
    let address = SocketAddr::new(options.admin_host, options.admin_port);
    let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;

    let client = Client::try_default().await?;
    let mut election = LeaseManagerBuilder::new(client.clone(), LEASE)
        .with_namespace(options.leader_namespace.as_deref().unwrap_or(client.default_namespace()))
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_BEFORE_SECONDS);
    if let Some(identity) = &options.identity {
        election = election.with_identity(identity);
    }
    let (mut leading, elector) = election.build().await?.watch().await;
    tokio::spawn(admin::serve(listener, Arc::new(registry)));

    let settings = Settings {
        release: Release {
            image: options.server_image,
            openvino_image: options.openvino_image,
            cuda_image: options.cuda_image,
            pull_policy: options.server_image_pull_policy,
        },
        namespaces: options.namespaces,
        max_concurrent_upgrades: options.max_concurrent_upgrades.get(),
        identity: options.identity,
    };
    // Every write can be repeated and plans are written by compare-and-swap, so stopping anywhere is safe.
    let lead = async move {
        info!("waiting for the lead");
        if leading.wait_for(|leading| *leading).await.is_ok() {
            info!("leading");
            tokio::select! {
                () = controller::run(client, settings, metrics) => {}
                _ = leading.wait_for(|leading| !leading) => {}
            }
        }
    };
    let outcome = tokio::select! {
        () = lead => Err(Error::Deposed),
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    };
    // With its receiver dropped, the elector hands the Lease back.
    if let Ok(released) = elector.await {
        released?;
    }
    outcome
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}
