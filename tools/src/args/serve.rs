//! The arguments of `serve`.

use std::path::PathBuf;

use bytesize::ByteSize;

use super::common::folder;

#[derive(clap::Args)]
pub struct Serve {
    /// The store's folder, which is created if there is none
    #[arg(required_unless_present = "temporary", value_parser = folder())]
    pub store: Option<PathBuf>,
    /// Serve a new store that is deleted at the end; this implies --buffered and --allow-reset
    #[arg(long, conflicts_with = "store")]
    pub temporary: bool,
    /// Where to listen; with the port 0, a free one is chosen
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8081")]
    pub listen: String,
    /// Allow an address that other machines can reach; anyone there can read and delete everything
    #[arg(long)]
    pub allow_remote: bool,
    /// A name by which clients call the server, beside localhost and addresses
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Let POST /reset delete every entity, and POST /shutdown stop the server
    #[arg(long)]
    pub allow_reset: bool,
    /// Answer commits before they are synced; they then survive a kill, and not a power cut
    #[arg(long)]
    pub buffered: bool,
    /// An index.yaml file, whose indexes are built in the background
    #[arg(long, value_name = "FILE")]
    pub indexes: Option<PathBuf>,
    /// The size at which the memory table is flushed, such as 64KiB [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    pub write_buffer: Option<ByteSize>,
}
