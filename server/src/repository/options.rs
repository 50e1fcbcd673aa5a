//! The flags for storage and the cache.

use std::path::PathBuf;

use baton_rollout::{Auth, Source, Span};
use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};

/// How to reach a store.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageOptions {
    /// The store's address, if it is not the cloud's own, such as https://minio:9000
    #[arg(long, env = "BATON_ENDPOINT", value_name = "URL")]
    pub endpoint: Option<String>,
    /// The S3 bucket's region [default: AWS_REGION, or us-east-1]
    #[arg(long, env = "BATON_REGION")]
    pub region: Option<String>,
    /// Allow a plain HTTP endpoint
    #[arg(long, env = "BATON_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,
    /// How to sign in: environment (keys or web identity), anonymous, or instance (the metadata service)
    #[arg(long, env = "BATON_AUTH", default_value = "environment", ignore_case = true, hide_possible_values = true, value_parser = auth())]
    pub auth: Auth,
    /// A folder with one file for each credential variable, read again when it changes
    #[arg(long, env = "BATON_CREDENTIALS_DIR", value_name = "DIR")]
    pub credentials_dir: Option<PathBuf>,
    /// How long a store may stay silent before a request to it fails
    #[arg(long, env = "BATON_STORAGE_TIMEOUT", default_value = "10s", value_name = "DURATION")]
    pub storage_timeout: Span,
}

fn auth() -> impl TypedValueParser<Value = Auth> {
    PossibleValuesParser::new(["environment", "anonymous", "instance"]).try_map(|typed| typed.parse::<Auth>())
}

impl StorageOptions {
    /// `uri`, reached as these flags say.
    pub fn source(&self, uri: impl Into<String>) -> Source {
        Source {
            endpoint: self.endpoint.clone(),
            region: self.region.clone(),
            insecure: self.insecure,
            auth: self.auth,
            ..Source::new(uri)
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct RepositoryOptions {
    #[command(flatten)]
    pub storage: StorageOptions,
    /// How long an upload without a manifest must stay unchanged to count as complete
    #[arg(long, env = "BATON_SETTLE", default_value_t = Source::default_settle(), value_name = "DURATION")]
    pub settle: Span,
    /// Where private copies of models are kept [default: baton/models in the user's cache folder]
    #[arg(long, env = "BATON_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// The most that the cache may hold, loaded versions included
    #[arg(long, env = "BATON_CACHE_SIZE", default_value = "50GiB", value_name = "SIZE")]
    pub cache_size: ByteSize,
}

impl RepositoryOptions {
    /// `uri`, reached and settled as these flags say.
    pub fn source(&self, uri: impl Into<String>) -> Source {
        Source { settle: self.settle, ..self.storage.source(uri) }
    }

    pub(super) fn cache_folder(&self) -> PathBuf {
        let default = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("baton/models");
        self.cache_dir.clone().unwrap_or_else(default)
    }
}
