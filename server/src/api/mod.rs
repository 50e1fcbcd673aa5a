//! How do bytes on a socket become a request, and an answer become bytes?

pub mod admin;
mod body;
mod call;
mod compression;
mod grpc;
mod http;
pub mod net;
mod reply;
mod tensorflow;
mod tokens;
pub mod v2;

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

pub use call::Call;
pub use tokens::Tokens;

use crate::inference::Inference;
use crate::lifecycle::Lifecycle;
use crate::scheduler::Scheduler;
use crate::telemetry::traces::Tracer;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct ApiOptions {
    /// The largest request, before and after decompression
    #[arg(long, env = "BATON_MAX_BODY_SIZE", value_name = "SIZE", default_value = "256MiB")]
    pub max_body_size: ByteSize,
    /// How long a caller may stall while it sends a request or reads a response
    #[arg(long, env = "BATON_READ_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub read_timeout: Duration,
    /// How long a connection may stay open with no request
    #[arg(long, env = "BATON_IDLE_TIMEOUT", value_name = "DURATION", default_value = "15m", value_parser = humantime::parse_duration)]
    pub idle_timeout: Duration,
    /// Ask clients to reconnect after about this long, so that they spread over new servers
    #[arg(long, env = "BATON_MAX_CONNECTION_AGE", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub max_connection_age: Option<Duration>,
    /// Let callers load and unload models
    #[arg(long, env = "BATON_ALLOW_MODEL_CONTROL", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_model_control: bool,
}

/// What every handler shares. It lives as long as the process, so that requests count no references to it.
pub struct Api {
    pub options: ApiOptions,
    pub inference: Inference,
    pub lifecycle: Lifecycle,
    pub tokens: Option<Arc<Tokens>>,
    pub tracer: Option<Tracer>,
    /// The server turns unready and asks its callers to reconnect elsewhere, but still serves.
    pub draining: CancellationToken,
    /// The server accepts nothing new, and finishes what it has.
    pub stopping: CancellationToken,
}

impl Api {
    pub fn is_ready(&self) -> bool {
        !self.draining.is_cancelled() && self.lifecycle.is_ready()
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.inference.scheduler
    }
}
