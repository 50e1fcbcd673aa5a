//! What can be typed at the command line?

mod error;
pub mod output;
mod push;
pub mod workbench;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use self::error::Error;
use crate::app::{self, ServeOptions};
use crate::telemetry::logs::{self, LogFormat};

/// Serves ONNX models, and swaps their versions without dropping a request.
#[derive(Debug, Parser)]
#[command(name = "baton", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How logs are written to standard error
    #[arg(
        long,
        global = true,
        env = "BATON_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Telemetry"
    )]
    log_format: LogFormat,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Serve the models in a folder or a bucket
    Serve(Box<ServeOptions>),
    /// Check a model, and publish it as the next version
    Push(push::PushOptions),
}

pub fn run() -> ExitCode {
    let cli = Cli::parse();
    logs::init(cli.log_format, tracing::Level::INFO);
    let result = match cli.command {
        Command::Serve(options) => app::serve(*options),
        Command::Push(options) => return options.output.finish(push::run(options)),
    };
    result.map_or_else(
        |error| {
            tracing::error!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
