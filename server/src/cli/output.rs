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
    pub const TEXT: Self = Self { json: false };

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

/// Rows as lines, in aligned columns.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt().lines().map(String::from).collect()
}

pub fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

/// `count` and a noun that agrees with it.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
