//! The arguments of the commands on entities and subtrees.

use std::path::PathBuf;

use super::{Namespace, Selection, Writable};

#[derive(clap::Args)]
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
pub struct Get {
    /// The store's folder
    pub store: PathBuf,
    /// The entity's key
    pub key: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    pub target: Writable,
    /// The entity's key
    pub key: String,
    /// Delete the descendants too, in the same commit
    #[arg(long)]
    pub tree: bool,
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
