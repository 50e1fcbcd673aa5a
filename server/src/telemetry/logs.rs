//! Log output on standard error.

use std::io::{IsTerminal, stderr};

use tracing::field::Field;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

/// A refused certificate also comes back as an error, in better words.
const LEVELS: &str = "error,baton=info,rustls_platform_verifier=off";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Starts logging. `RUST_LOG` sets the levels.
pub fn init(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(LEVELS));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    match format {
        LogFormat::Text => {
            logs.with_ansi(stderr().is_terminal()).fmt_fields(debug_fn(write_field).delimited(" ")).init()
        }
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

/// Escapes control characters, so that a name from a user can neither forge a line nor drive the terminal.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn std::fmt::Debug) -> std::fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&printable(&format!("{value:?}")))
}

/// `text` with its control characters written as escapes.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { out.extend(character.escape_debug()) } else { out.push(character) }
    }
    out
}
