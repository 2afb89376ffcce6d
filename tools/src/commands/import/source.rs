//! Tells what an input is, and opens it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kindred_db::internals::FileName;
use kindred_db::{Db, Property, Query, Value};

use crate::args::{Import, ImportFormat};
use crate::commands::sample::SAMPLED_ENTITIES;
use crate::exit::WrongUsage;
use crate::formats::json::JsonSource;
use crate::formats::managed::{self, ManagedSource, framing};
use crate::formats::table::{Precedent, TableOptions, TableSource};
use crate::formats::{KeyRule, Source};
use crate::streams::input::Input;
use crate::streams::output::message;

const UNREADABLE: [(&[u8], &str); 3] = [
    (b"PK\x03\x04", "a workbook or a zip archive; save the sheet as CSV, or unpack it"),
    (b"\xd0\xcf\x11\xe0", "a workbook; save the sheet as CSV"),
    (b"\x1f\x8b", "compressed; pipe it through zcat, and give - as the path"),
];

pub fn open(args: &Import, store: Option<&Db>, scratch: &Path) -> Result<Box<dyn Source>> {
    ensure!(
        !args.path.join(FileName::Manifest.to_string()).exists(),
        WrongUsage(format!(
            "{} is a store, and the store comes before the file to load. A backup opens as it is, and \
             `kindred export FROM | kindred import TO -` copies entities between stores",
            args.path.display()
        ))
    );
    if managed::leads_to_shards(&args.path) {
        check_flags(args, ImportFormat::Datastore)?;
        return Ok(Box::new(ManagedSource::open(&args.path)?));
    }
    let input = Input::open(&args.path, args.encoding, scratch)?;
    let format = args.format.map_or_else(|| recognize(&args.path, &input), Ok)?;
    check_flags(args, format)?;
    Ok(match format {
        ImportFormat::Datastore => Box::new(ManagedSource::of_shard(input)),
        ImportFormat::Json => Box::new(JsonSource::new(input, args.keys.clone())),
        ImportFormat::Csv | ImportFormat::Tsv => {
            let is_tsv = format == ImportFormat::Tsv;
            let table = TableSource::open(
                input,
                is_tsv,
                &args.table,
                &args.keys,
                &precedent(args, store)?,
            )?;
            table.report.iter().for_each(message);
            Box::new(table)
        }
    })
}

fn recognize(path: &Path, input: &Input) -> Result<ImportFormat> {
    let cannot_read = || format!("cannot read {}", input.name);
    let mut start = Vec::new();
    input
        .bytes()?
        .take(framing::BLOCK_BYTES as u64)
        .read_to_end(&mut start)
        .with_context(cannot_read)?;
    if framing::starts_a_log(&start) {
        return Ok(ImportFormat::Datastore);
    } else if let Some((_, what)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("{} is {what}", input.name);
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    Ok(match extension.to_str() {
        Some("json" | "jsonl" | "ndjson") => ImportFormat::Json,
        Some("csv") => ImportFormat::Csv,
        Some("tsv" | "tab") => ImportFormat::Tsv,
        _ => {
            let mut text = input.text(None)?.bytes().take(start.len()).flatten();
            match text.find(|byte| !byte.is_ascii_whitespace()) {
                Some(b'{' | b'[') => ImportFormat::Json,
                // Its first record is damaged, or it is empty.
                _ if managed::is_shard(path) => ImportFormat::Datastore,
                Some(_) => ImportFormat::Csv,
                None => ImportFormat::Json,
            }
        }
    })
}

/// A flag that would have no effect shows a misunderstanding.
fn check_flags(args: &Import, format: ImportFormat) -> Result<()> {
    let path = args.path.display();
    ensure!(
        args.format.is_none_or(|given| given == format),
        WrongUsage(format!(
            "{path} can only be read as a Datastore export; to import a file, give its name"
        ))
    );
    ensure!(
        matches!(format, ImportFormat::Csv | ImportFormat::Tsv)
            || args.table == TableOptions::default(),
        WrongUsage(format!(
            "{path} is not a table, and flags such as --type are only for CSV and TSV"
        ))
    );
    ensure!(
        format != ImportFormat::Datastore || args.keys == KeyRule::default(),
        WrongUsage("a Datastore export has its own keys, and takes no --kind; give one kind's folder instead".into())
    );
    Ok(())
}

/// A refusal rests on this, so unlike a `Sample` it does not stop early among large entities.
fn precedent(args: &Import, store: Option<&Db>) -> Result<Precedent> {
    let mut precedent = Precedent::default();
    let Some((db, kind)) = store.zip(args.keys.kind.as_deref()) else { return Ok(precedent) };
    let namespace = args.namespace.name.as_deref().unwrap_or_default();
    for entity in db.query(Query::kind(kind).namespace(namespace).limit(SAMPLED_ENTITIES as u64))? {
        let entity = entity?;
        for (name, Property { value, .. }) in entity.iter() {
            let types = precedent.types.entry(name.to_owned()).or_default();
            types.extend((value != Value::Null).then(|| value.type_name()));
        }
        precedent.has_ids |= entity.key.as_id().is_some();
        precedent.has_numeric_names |=
            entity.key.as_name().is_some_and(|name| name.parse::<i64>().is_ok());
    }
    Ok(precedent)
}
