//! What commands print: results on standard output, and errors on standard error.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::Error;
use crate::telemetry::logs::printable;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Output {
    /// Print one JSON document instead of text
    #[arg(long, env = "BATON_JSON", help_heading = None, value_parser = clap::builder::FalseyValueParser::new())]
    pub json: bool,
}

impl Output {
    /// Prints a result in the form that was asked for.
    pub fn print(self, json: &Value, lines: &[String]) -> Result<(), Error> {
        if self.json { print(format!("{json:#}\n").as_bytes()) } else { print_lines(lines) }
    }

    /// Says what went wrong, if anything did.
    pub fn finish(self, result: Result<(), Error>) -> ExitCode {
        let Err(error) = result else { return ExitCode::SUCCESS };
        writeln!(io::stderr(), "error: {}", printable(&error.to_string())).ok();
        if self.json && !matches!(error, Error::Unhealthy(_)) {
            let mut document = json!({"error": error.to_string()});
            if let Error::Model(failure) = &error {
                document["reason"] = json!(failure.reason);
            }
            self.print(&document, &[]).ok();
        }
        error.exit_code()
    }
}

/// Names and messages come from files and servers, so control characters are escaped.
pub fn print_lines(lines: &[String]) -> Result<(), Error> {
    print(lines.iter().map(|line| printable(line) + "\n").collect::<String>().as_bytes())
}

/// A reader that has had enough, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> Result<(), Error> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Error::io("cannot print")(error)),
        _ => Ok(()),
    }
}
