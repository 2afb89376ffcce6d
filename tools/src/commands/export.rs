//! Writes entities out, one at a time, from a store that no one else can change meanwhile.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use kindred_db::internals::{Permissions, copy_permissions};
use kindred_db::{Db, Entity, Scan};
use kindred_offline::Salvaged;

use super::sample::note_on_absent_kind;
use super::{offline, open_read_only, repair, select};
use crate::args::{Export, ExportFormat};
use crate::exit::WrongUsage;
use crate::formats::json::{datastore, plain};
use crate::formats::managed::ManagedWriter;
use crate::formats::table::{Header, TableWriter};
use crate::streams::draft;
use crate::streams::output::{Output, counted, entity_bar, message, write_json_line};

struct Exporter<'a> {
    args: &'a Export,
    db: Db,
    project: String,
    is_for_terminal: bool,
}

pub fn run(args: &Export, output: &mut Output) -> Result<()> {
    let path = args.output.as_deref().filter(|path| path.as_os_str() != "-");
    let format = check_arguments(args, path)?;
    let mut salvaged = None;
    let (db, scan) = select(&args.selection, |store| match args.skip_damaged {
        true => Ok(salvaged.insert(offline(store)?.salvaged()?).db.clone()),
        false => open_read_only(store),
    })?;
    let project = db.settings()?.project.unwrap_or_default();
    let is_for_terminal = path.is_none() && io::stdout().is_terminal();
    let permissions =
        salvaged.as_ref().map_or_else(|| copy_permissions(&db), |it| Ok(it.permissions))?;
    let exporter = Exporter { args, db, project, is_for_terminal };
    let written = match path {
        None => exporter.write_text(format, scan, output.raw()),
        Some(path) => match format {
            ExportFormat::Datastore => exporter.write_managed(scan, path, permissions),
            _ => draft::write_file(path, permissions, |out| exporter.write_text(format, scan, out)),
        }
        .with_context(|| format!("{} was not written", path.display())),
    };
    let Some(Salvaged { report, .. }) = &salvaged else { return written };
    repair::losses(report).iter().for_each(message);
    repair::fail_if_damaged_or(written, report, &args.selection.store)
}

fn check_arguments(args: &Export, path: Option<&Path>) -> Result<ExportFormat> {
    let is_named =
        |wanted| path.and_then(Path::extension).is_some_and(|end| end.eq_ignore_ascii_case(wanted));
    let format = args.format.unwrap_or(if is_named("csv") {
        ExportFormat::Csv
    } else {
        ExportFormat::Jsonl
    });
    let mistakes = [
        (
            args.format.is_none() && (is_named("tsv") || is_named("xlsx")),
            "the only table that can be written is CSV; end the name in .csv, or give --format",
        ),
        (args.plain && format != ExportFormat::Jsonl, "--plain is only for --format jsonl"),
        (args.bom && format != ExportFormat::Csv, "--bom is only for --format csv"),
        (
            path.is_none() && format == ExportFormat::Datastore,
            "a Datastore export is a folder; name it with --output",
        ),
    ];
    if let Some((_, mistake)) = mistakes.into_iter().find(|(is_made, _)| *is_made) {
        bail!(WrongUsage(mistake.into()));
    }
    if let Some((path, Ok(store))) = path.map(|path| (path, draft::resolve(&args.selection.store)))
    {
        let is_in_store = draft::resolve(path).is_ok_and(|path| path.parent() == Some(&store));
        ensure!(
            !is_in_store,
            "{} is in the store's own folder; write it somewhere else",
            path.display()
        );
    }
    Ok(format)
}

impl Exporter<'_> {
    /// Passes on the entities of the kind that was asked for.
    fn for_each(
        &self,
        doing: &'static str,
        scan: Scan,
        mut take: impl FnMut(&Entity) -> Result<()>,
    ) -> Result<u64> {
        let progress = if self.is_for_terminal {
            ProgressBar::hidden()
        } else {
            entity_bar(doing, scan.estimated_len())
        };
        let mut count = 0;
        for (position, entity) in (0..).zip(scan) {
            let entity = entity?;
            if self.args.kind.as_deref().is_none_or(|kind| kind == entity.key.kind()) {
                take(&entity)?;
                count += 1;
            }
            if position % 64 == 0 {
                progress.set_position(position);
            }
        }
        Ok(count)
    }

    fn write_each(&self, scan: Scan, write: impl FnMut(&Entity) -> Result<()>) -> Result<()> {
        if let (0, Some(kind)) = (self.for_each("Writing", scan, write)?, &self.args.kind) {
            message(note_on_absent_kind(kind));
        }
        Ok(())
    }

    fn write_text(&self, format: ExportFormat, scan: Scan, out: &mut dyn Write) -> Result<()> {
        let (lossy_values, form) = match format {
            ExportFormat::Csv => (self.write_table(scan, out)?, "CSV"),
            _ => (self.write_lines(scan, out)?, "plain JSON"),
        };
        if lossy_values > 0 {
            let values =
                counted(lossy_values, "value has a type or a mark", "values have types or marks");
            message(format_args!(
                "{values} that {form} does not keep; the default format loses nothing."
            ));
        }
        Ok(())
    }

    fn write_lines(&self, scan: Scan, out: &mut dyn Write) -> Result<u64> {
        let mut plain = plain::Writer::default();
        self.write_each(scan, |entity| {
            let line = match self.args.plain {
                true => plain.entity(&entity.key, entity),
                false => datastore::write_entity(&entity.key, entity, &self.project),
            };
            Ok(write_json_line(out, &line?)?)
        })?;
        Ok(plain.lossy_values)
    }

    fn write_table(&self, scan: Scan, out: &mut dyn Write) -> Result<u64> {
        let mut header = Header::default();
        self.for_each("Finding columns", scan, |entity| header.add(entity))?;
        if self.args.bom {
            out.write_all("\u{feff}".as_bytes())?;
        }
        let mut writer = TableWriter::new(out, &header, self.is_for_terminal)?;
        let (_, scan) = select(&self.args.selection, |_| Ok(self.db.clone()))?;
        self.write_each(scan, |entity| writer.write(&entity.key, entity))?;
        Ok(writer.lossy_values)
    }

    fn write_managed(&self, scan: Scan, path: &Path, permissions: Permissions) -> Result<()> {
        let notes = draft::write_folder(path, permissions, |folder, name| {
            let mut writer = ManagedWriter::new(folder, &self.project)?;
            self.write_each(scan, |entity| writer.write(&entity.key, entity))?;
            writer.finish(name)
        })?;
        notes.iter().for_each(message);
        Ok(())
    }
}
