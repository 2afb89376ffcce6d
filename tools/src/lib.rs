//! The `kindred` command. This library exists for its tests and fuzzers, and promises no stability.

mod args;
mod commands;
mod draft;
mod exit;
pub mod formats;
pub mod index_file;
pub mod input;
mod keys;
mod output;
mod pipeline;

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let args = args::Args::parse();
    let mut output = output::Output::new(args.json);
    let outcome = commands::run(args.command, &mut output);
    // What was read before a failure is still worth printing. The failure outranks a closed pipe.
    let flushed = output.flush();
    exit::report(outcome.and(flushed))
}
