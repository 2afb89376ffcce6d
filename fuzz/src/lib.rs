//! What each fuzz target checks. A finding is a panic.
//!
//! The checks are ordinary functions, so `cargo test` runs them on the seed corpus. In a `cargo fuzz`
//! build, an odd first byte makes a decoder read as if every checksum had been recomputed.
//!
//! A decoder's target fails if any allocation exceeds 128 times its input and 16 KiB, and a store's target at 1
//! MiB.

mod allocation;
mod decoders;
mod guests;
mod imports;
mod queries;
mod server;
mod stores;
mod text;

pub use self::decoders::{entity, entry, head, key, log, manifest, segment};
pub use self::guests::{granted_requests, guest};
pub use self::imports::{managed_export, text_file};
pub use self::queries::{cursor, gql};
pub use self::server::request;
pub use self::stores::{damaged_store, operations, repair};
pub use self::text::json;

/// A check of any bytes.
pub type Check = fn(&[u8]);

/// Every target, by the name of its folder of seeds.
pub const TARGETS: &[(&str, Check)] = &[
    ("key", key),
    ("entity", entity),
    ("log", log),
    ("segment", segment),
    ("manifest", manifest),
    ("head", head),
    ("entry", entry),
    ("json", json),
    ("managed_export", managed_export),
    ("text_file", text_file),
    ("gql", gql),
    ("cursor", cursor),
    ("request", request),
    ("guest", guest),
    ("damaged_store", damaged_store),
    ("repair", repair),
    ("operations", operations),
];

/// Makes a program of a check: a fuzzer under `cargo fuzz`, and otherwise one that runs it on files.
#[macro_export]
macro_rules! target {
    ($check:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|data: &[u8]| $crate::$check(data));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args_os()
                .skip(1)
                .try_for_each(|path| std::fs::read(path).map(|data| $crate::$check(&data)))
        }
    };
}

/// Gives `check` the input after its first byte, and whether checksums are in force meanwhile.
fn with_checksum_mode(data: &[u8], check: impl FnOnce(&[u8], bool)) {
    let Some((mode, rest)) = data.split_first() else { return };
    let recomputed = cfg!(fuzzing) && mode % 2 == 1;
    #[cfg(fuzzing)]
    kindred_format::checksum::fuzzing::RECOMPUTED.set(recomputed);
    check(rest, !recomputed);
    #[cfg(fuzzing)]
    kindred_format::checksum::fuzzing::RECOMPUTED.set(false);
}
