//! Tells what an input is, and opens it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kindred_db::Db;
use kindred_db::internals::FileName;

use crate::args::{Import, ImportFormat};
use crate::exit::WrongUsage;
use crate::formats::json::JsonSource;
use crate::formats::managed::{self, ManagedSource, framing};
use crate::formats::table::{TableOptions, TableSource};
use crate::formats::{FieldOptions, KeyRule, Precedent, Source};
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
    let namespace = args.namespace.name.as_deref().unwrap_or_default();
    let precedent =
        store.map(|db| Precedent::of(db, namespace, &args.keys)).transpose()?.unwrap_or_default();
    Ok(match format {
        ImportFormat::Datastore => Box::new(ManagedSource::of_shard(input)),
        ImportFormat::Json | ImportFormat::Jsonl => {
            let (is_lines, options) =
                (format == ImportFormat::Jsonl, (args.records.as_deref(), &args.fields));
            Box::new(JsonSource::new(input, is_lines, options, &args.keys, &precedent))
        }
        ImportFormat::Csv | ImportFormat::Tsv => {
            let (is_tsv, options) = (format == ImportFormat::Tsv, (&args.table, &args.fields));
            let table = TableSource::open(input, is_tsv, options, &args.keys, &precedent)?;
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
        Some("json") => ImportFormat::Json,
        Some("jsonl" | "ndjson") => ImportFormat::Jsonl,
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
            "{path} is not a table, and flags such as --decimal are only for CSV and TSV"
        ))
    );
    ensure!(
        matches!(format, ImportFormat::Json | ImportFormat::Jsonl) || args.records.is_none(),
        WrongUsage(format!("{path} is not JSON, and --records is only for that"))
    );
    ensure!(
        format != ImportFormat::Datastore || args.fields == FieldOptions::default(),
        WrongUsage("a Datastore export has its own types and names, and takes no --type, --skip or --rename".into())
    );
    ensure!(
        format != ImportFormat::Datastore || args.keys == KeyRule::default(),
        WrongUsage("a Datastore export has its own keys, and takes no --kind; give one kind's folder instead".into())
    );
    Ok(())
}
