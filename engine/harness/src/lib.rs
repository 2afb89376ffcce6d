//! Runs the real engine on a simulated disk, beside a model of what it must hold.
//!
//! Everything here follows from a seed or from a fuzzer's bytes, so every failure can be replayed.
//! A broken promise is a panic.

mod constraints;
mod disk;
mod history;
mod indexes;
mod oracle;
mod script;
mod sweep;
mod timeline;
mod world;

pub use self::disk::{Call, Fault, SimDisk};
pub use self::history::History;
pub use self::script::{Op, Script};
pub use self::sweep::{Trouble, sweep};
pub use self::timeline::follow;
pub use self::world::{World, contents};

/// What runs the present program again: itself, after the emulator that `KINDRED_EMULATOR` names, if any.
pub fn own_command_line() -> Vec<std::ffi::OsString> {
    let own = std::env::current_exe().expect("the program is a file").into();
    std::env::var_os("KINDRED_EMULATOR").into_iter().chain([own]).collect()
}
