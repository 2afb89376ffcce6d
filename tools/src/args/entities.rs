//! The arguments of the commands on entities and subtrees.

use std::path::PathBuf;

use clap::ArgGroup;

use super::common::{folder, or_datastore};
use super::{At, Namespace, Selection, Writable};

#[derive(clap::Args)]
#[command(mut_args(or_datastore))]
pub struct Put {
    #[command(flatten)]
    pub target: Writable,
    /// The key; one that ends in a bare kind, such as Customer:alice/Order, gets an id
    pub key: String,
    /// The properties as a JSON object, or - to read them from standard input
    #[arg(value_name = "JSON")]
    pub properties: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
#[command(mut_args(or_datastore))]
pub struct Get {
    #[command(flatten)]
    pub entity: OneKey,
    #[command(flatten)]
    pub at: At,
}

#[derive(clap::Args)]
pub struct OneKey {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    /// The entity's key
    pub key: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).args(["key", "kind", "all"]))]
#[command(override_usage = "kindred delete [OPTIONS] <STORE> <KEY|--kind <KIND>|--all>")]
#[command(mut_args(or_datastore))]
pub struct Delete {
    #[command(flatten)]
    pub target: Writable,
    /// The entity's key
    pub key: Option<String>,
    /// Delete the descendants too, in the same commit
    #[arg(long, conflicts_with_all = ["kind", "all"])]
    pub tree: bool,
    /// Delete every entity of this kind in the namespace, in many commits; their descendants stay. After a kill, run it again
    #[arg(long)]
    pub kind: Option<String>,
    /// Delete every entity in the namespace that --namespace names ('' is the default one), in many commits
    #[arg(long, requires = "name")]
    pub all: bool,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    pub selection: Selection,
    /// Start from the last key
    #[arg(long)]
    pub reverse: bool,
    /// Stop after this many entities
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub target: Writable,
    #[command(flatten)]
    pub namespace: Namespace,
}
