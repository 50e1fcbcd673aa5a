//! The flags that say what to serve, and how to load it.

use std::num::NonZeroU16;
use std::path::PathBuf;

use baton_rollout::{Engine, Span};
use bytesize::ByteSize;

use super::standalone::ConfigFile;
use crate::repository::RepositoryOptions;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Models", group = clap::ArgGroup::new("models").required(true))]
#[group(id = "lifecycle")]
pub struct Options {
    /// A folder of models, one model's folder or one .onnx file: a path, file://, s3://, gs:// or az://
    #[arg(group = "models", help_heading = None)]
    pub uri: Option<String>,
    /// A file that lists the models to serve, read again when it changes
    #[arg(long, group = "models", env = "BATON_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Follow a plan that the operator writes; this is what pods run
    #[arg(long, group = "models", env = "BATON_PLAN", value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// The name that the plan knows this server by
    #[arg(long, env = "BATON_REPLICA", default_value = "this server", hide = true)]
    pub replica: String,
    /// How often to look for new versions; 0 loads once and never looks again
    #[arg(long, env = "BATON_POLL_INTERVAL", default_value = "5s", value_name = "DURATION")]
    pub poll_interval: Span,
    /// The memory that models and requests may take [default: the cgroup's limit, or the machine's memory]
    #[arg(long, env = "BATON_MEMORY_LIMIT", value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,
    /// Versions that may load at once
    #[arg(long, env = "BATON_LOAD_CONCURRENCY", default_value = "1", value_name = "N")]
    pub load_concurrency: NonZeroU16,
    /// Versions that may unload at once
    #[arg(long, env = "BATON_UNLOAD_CONCURRENCY", default_value = "1", value_name = "N")]
    pub unload_concurrency: NonZeroU16,
    /// Retries of a failure that may pass, such as an outage or a full disk [default: no limit]
    #[arg(long, env = "BATON_LOAD_RETRIES", value_name = "N")]
    pub load_retries: Option<u32>,
    /// The wait before the first retry; it doubles, up to 30s
    #[arg(long, env = "BATON_RETRY_BACKOFF", default_value = "1s", value_name = "DURATION")]
    pub retry_backoff: Span,
    #[command(flatten)]
    pub repository: RepositoryOptions,
}

impl Options {
    /// The engines that are known to be needed. A plan names its own later, as an edited config file may.
    pub fn engines(&self) -> Vec<Engine> {
        let Some(path) = &self.config else { return self.uri.iter().map(|_| Engine::default()).collect() };
        // The start reports a file that cannot be used.
        let entries = ConfigFile::new(path.clone(), self.repository.source(String::new())).entries();
        entries.iter().flatten().map(|entry| entry.intent.runtime.engine).collect()
    }
}
