//! The arguments that several commands share.

use std::path::PathBuf;

use bytesize::ByteSize;
use kindred_db::Options;

#[derive(clap::Args)]
pub struct Writable {
    /// The store's folder
    pub store: PathBuf,
    /// The size at which the memory table is flushed, such as 64KiB [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    pub write_buffer: Option<ByteSize>,
}

impl Writable {
    pub fn options(&self) -> Options {
        self.write_buffer
            .map_or_else(Options::new, |size| Options::new().write_buffer_bytes(size.as_u64()))
    }
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace, for keys that do not carry one
    #[arg(long = "namespace", value_name = "NAME")]
    pub name: Option<String>,
}

/// Which entities to read.
#[derive(clap::Args)]
pub struct Selection {
    /// The store's folder
    pub store: PathBuf,
    /// Only this entity and its descendants
    pub ancestor: Option<String>,
    /// Only this namespace; the default one is ""
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
}
