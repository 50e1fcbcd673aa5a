use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Runs InferenceModels on the cluster of the current kubeconfig or service account.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Option<Options>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print the CustomResourceDefinition.
    Crd,
    /// Print the resource's reference as Markdown.
    Reference,
}

#[derive(Debug, Args)]
pub struct Options {
    /// Image of the serving pods of models that pin none.
    #[arg(long, env = "BATON_SERVER_IMAGE")]
    pub server_image: String,
    /// The same for models with engine: OpenVino [default: the server image, then -openvino]
    #[arg(long, env = "BATON_OPENVINO_IMAGE")]
    pub openvino_image: Option<String>,
    /// The same for models with device: CUDA [default: the server image, then -cuda]
    #[arg(long, env = "BATON_CUDA_IMAGE")]
    pub cuda_image: Option<String>,
    /// Pull policy of the serving pods.
    #[arg(long, env = "BATON_SERVER_IMAGE_PULL_POLICY", default_value = "IfNotPresent",
          value_parser = ["Always", "IfNotPresent", "Never"])]
    pub server_image_pull_policy: String,
    /// Namespaces to manage, separated by commas [default: all]
    #[arg(long, env = "BATON_NAMESPACES", value_delimiter = ',')]
    pub namespaces: Vec<String>,
    /// How many models restart at a time after the operator or its server image changes.
    #[arg(long, env = "BATON_MAX_CONCURRENT_UPGRADES", default_value = "3")]
    pub max_concurrent_upgrades: NonZeroUsize,
    /// Address of the admin port.
    #[arg(long, env = "BATON_ADMIN_HOST", default_value_t = Ipv4Addr::UNSPECIFIED.into())]
    pub admin_host: IpAddr,
    /// Port of /livez, /readyz and /metrics.
    #[arg(long, env = "BATON_ADMIN_PORT", default_value_t = 8080)]
    pub admin_port: u16,
    /// Namespace of the Lease that elects the leader [default: the client's namespace]
    #[arg(long, env = "BATON_LEADER_NAMESPACE")]
    pub leader_namespace: Option<String>,
    /// This replica's name in the Lease and in Events [default: a random one]
    #[arg(long, env = "POD_NAME")]
    pub identity: Option<String>,
    /// Format of the log. RUST_LOG sets its level.
    #[arg(long, env = "BATON_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_needs_an_image() {
        assert!(Cli::try_parse_from(["baton-operator"]).is_err());
        assert!(Cli::try_parse_from(["baton-operator", "crd"]).is_ok());
        let cli = Cli::parse_from(["baton-operator", "--server-image=baton", "--namespaces=a,b"]);
        assert_eq!(cli.options.unwrap().namespaces, ["a", "b"]);
    }
}
