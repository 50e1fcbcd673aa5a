//! What can be typed at the command line?

mod check;
mod client;
mod error;
mod infer;
mod inputs;
mod output;
mod push;
mod scratch;
mod status;
mod workbench;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::error::Error;
use self::output::Output;
use crate::app::{self, ServeOptions};
use crate::telemetry::logs::{self, LogFormat};

const OVERVIEW: &str = "\
To start:
  baton check model.onnx
  baton serve model.onnx
  baton infer model input.npy

Exit status: 0 success, 1 failure, 2 unusable arguments, 3 no server answered.";

const SERVE_EXAMPLES: &str = "\
Examples:
  baton serve model.onnx
  baton serve s3://bucket/models --host 0.0.0.0
  baton serve --config models.yaml";

const PUSH_EXAMPLES: &str = "\
Examples:
  baton push model.onnx models/resnet
  baton push export/ s3://models/resnet";

const COMPLETION_EXAMPLES: &str = "\
Examples:
  source <(baton completions bash)
  baton completions fish > ~/.config/fish/completions/baton.fish";

/// Serves ONNX models, and swaps their versions without dropping a request.
#[derive(Debug, Parser)]
#[command(name = "baton", version, max_term_width = 120, after_help = OVERVIEW)]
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
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(Box<ServeOptions>),
    /// Load a model as the server would, and describe it or say why it cannot be served
    Check(check::CheckOptions),
    /// Check a model, and publish it as the next version
    #[command(after_help = PUSH_EXAMPLES)]
    Push(push::PushOptions),
    /// Send a request to a server, and print the outputs or the top classes
    Infer(Box<infer::InferOptions>),
    /// Show a server's versions, traffic and failures
    Status(status::StatusOptions),
    /// Print a script that completes baton's commands in a shell
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

pub fn run() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    logs::init(log_format);
    match command {
        Command::Serve(options) => serve(*options, log_format),
        Command::Check(options) => options.output.finish(check::run(options)),
        Command::Push(options) => options.output.finish(push::run(options)),
        Command::Infer(options) => options.output.finish(infer::run(*options)),
        Command::Status(options) => options.output.finish(status::run(options)),
        Command::Completions { shell } => Output::TEXT.finish(print_completions(shell)),
    }
}

fn serve(options: ServeOptions, log_format: LogFormat) -> ExitCode {
    match (app::serve(options, log_format), log_format) {
        (Err(error), LogFormat::Json) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
        (result, _) => Output::TEXT.finish(result.map_err(Error::from)),
    }
}

fn print_completions(shell: Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "baton", &mut script);
    output::print(&script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_argument_is_sound_and_explained() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {argument:?}");
            }
        }
    }
}
