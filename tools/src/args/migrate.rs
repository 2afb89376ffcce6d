//! The arguments of `migrate`.

use std::path::PathBuf;

use super::common::or_datastore;

#[derive(clap::Args)]
#[command(mut_args(or_datastore))]
pub struct Migrate {
    pub source: PathBuf,
    #[arg(value_name = "DEST")]
    pub destination: PathBuf,
    /// Go on copying a local source's commits, until Ctrl-C or SIGTERM
    #[arg(long)]
    pub follow: bool,
    /// Only this namespace; the default one is "". It can be given several times
    #[arg(long, value_name = "NAME")]
    pub namespace: Vec<String>,
    /// Go on although DEST has entities, and delete those that SOURCE lacks
    #[arg(long)]
    pub replace: bool,
    /// Go on although SOURCE has a unique index or an expiry, which DEST will lack
    #[arg(long)]
    pub force: bool,
    /// Writes a second to start at; it grows by half every five minutes [default: 500 on Cloud Datastore, and no limit elsewhere]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
}
