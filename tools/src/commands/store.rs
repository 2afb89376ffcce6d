//! Commands on a store as a whole.

use anyhow::{Result, ensure};
use kindred_db::{Partition, Settings};
use serde_json::json;

use super::{open_existing, open_read_only};
use crate::args::{self, Backup, Writable};
use crate::streams::output::Output;

fn show(settings: &Settings, output: &mut Output) -> Result<()> {
    output.value(&json!({
        "rules": settings.rules.as_str(),
        "collation": settings.collation.as_str(),
        "compression": settings.compression.as_str(),
        "project": settings.project,
    }))
}

pub fn init(args: &args::Settings, output: &mut Output) -> Result<()> {
    if let Some(project) = &args.project {
        ensure!(
            !Partition::new(project, "", "")?.project().is_empty(),
            "a project id cannot be empty"
        );
    }
    let options = args.target.options().create_new(true).rules(args.rules.unwrap_or_default());
    let options = options
        .collation(args.collation.unwrap_or_default())
        .compression(args.compression.unwrap_or_default());
    let db = options.open(&args.target.store)?;
    let settings = db.configure(&args.change().unwrap_or_default())?;
    db.close()?;
    show(&settings, output)
}

pub fn configure(args: &args::Settings, output: &mut Output) -> Result<()> {
    let Some(change) = args.change() else {
        return show(&open_read_only(&args.target.store)?.settings()?, output);
    };
    let db = open_existing(&args.target)?;
    let settings = db.configure(&change)?;
    db.wait_for_indexes()?;
    db.close()?;
    show(&settings, output)
}

pub fn compact(target: &Writable, output: &mut Output) -> Result<()> {
    let db = open_existing(target)?;
    let bytes_before = db.stats()?.stored_bytes;
    db.compact()?;
    let bytes_after = db.stats()?.stored_bytes;
    db.close()?;
    output.value(&json!({"bytes_before": bytes_before, "bytes_after": bytes_after}))
}

pub fn backup(args: &Backup, output: &mut Output) -> Result<()> {
    let last_commit = open_read_only(&args.store)?.backup(&args.destination)?;
    output.value(&json!({"last_commit": last_commit.get()}))
}
