//! The `kindred` command.
//!
//! **The command line is the interface, and any release may change this library.** Programs embed
//! a store with `kindred-db`.

mod args;
mod commands;
mod exit;
mod formats;
mod keys;
mod streams;

/// The readers that Kindred's own fuzzers call.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing {
    pub use crate::formats::{Form, KeyRule, Source, json, managed, table};
    pub use crate::streams::input::Input;
}

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let args = args::Args::parse();
    streams::events::tell_of_damage();
    let mut output = streams::output::Output::new(args.json);
    let outcome = commands::run(args.command, &mut output);
    // What was read before a failure is still worth printing. The failure outranks a closed pipe.
    let flushed = output.flush();
    exit::report(outcome.and(flushed))
}
