//! The `kindred` command.

fn main() -> std::process::ExitCode {
    kindred_tools::main()
}
