//! Prints the script with which a shell completes commands and flags.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Args;
use crate::streams::output::Output;

pub fn run(shell: Shell, output: &mut Output) -> Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "kindred", &mut script);
    Ok(output.raw().write_all(&script)?)
}
