//! Loads JSON Lines. The input is read once to check all of it, and only then again to write it.

use std::fs::File;
use std::io::{self, Seek};

use anyhow::{Context, Result, bail};
use kindred_db::{Collation, Db, Durability, Key, Properties, Rules, Value, check_put};
use serde_json::json;

use super::open_if_present;
use crate::args::Import;
use crate::json::{Node, Record};
use crate::output::{Output, counted, message, progress_bar, quoted_start};
use crate::{input, keys};

const BATCH_BYTES: usize = 256 << 10;

struct Source<'a> {
    args: &'a Import,
    name: String,
    file: File,
}

/// What the check has learned of the input.
#[derive(Default)]
struct Survey {
    with_keys: u64,
    needing_ids: u64,
    has_datastore_form: bool,
    first_with_project: Option<Key>,
}

pub fn run(args: &Import, output: &mut Output) -> Result<()> {
    let source = Source::open(args)?;
    // Closing the store makes everything durable at once.
    let options = args.target.options().durability(Durability::Buffered);
    let existing = open_if_present(options.clone(), &args.target.store)?;
    let rules = existing
        .as_ref()
        .map_or(Ok(Rules::Modern), |db| db.settings().map(|settings| settings.rules))?;
    let survey = source.survey(rules)?;

    let db = match existing {
        Some(db) => db,
        None => {
            let collation =
                if survey.has_datastore_form { Collation::Datastore } else { Collation::Natural };
            let db = options.rules(rules).collation(collation).open(&args.target.store)?;
            message(format_args!(
                "Created {:?} with {rules} rules and {collation} collation.",
                args.target.store
            ));
            db
        }
    };
    if let Some(key) = &survey.first_with_project {
        keys::adopt_project(&db, key)?;
    }
    // Entities with keys go first, so that none of them replaces one that was given the same id.
    for (count, is_complete) in [(survey.with_keys, true), (survey.needing_ids, false)] {
        if count > 0 {
            source
                .load(&db, is_complete)
                .context("the import stopped, and the store may hold part of it")?;
        }
    }
    db.close()?;
    if survey.needing_ids > 0 {
        message(format_args!(
            "{}.",
            counted(survey.needing_ids, "entity was given a new id", "entities were given new ids")
        ));
    }
    output.value(&json!({"imported": survey.with_keys + survey.needing_ids}))
}

impl<'a> Source<'a> {
    fn open(args: &'a Import) -> Result<Self> {
        let is_stdin = args.path.as_os_str() == "-";
        let name =
            if is_stdin { "standard input".to_owned() } else { args.path.display().to_string() };
        let spool = |mut stream: &mut dyn io::Read| {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut stream, &mut copy).map(|_| copy)
        };
        // A pipe cannot be read twice, so it is copied into a temporary file.
        let file = match is_stdin {
            true => spool(&mut io::stdin()),
            false if args.path.is_dir() => {
                bail!("{name} is a folder, and import reads a file of JSON Lines")
            }
            false => File::open(&args.path).and_then(|mut file| {
                if file.metadata()?.is_file() { Ok(file) } else { spool(&mut file) }
            }),
        };
        Ok(Self { args, file: file.with_context(|| format!("cannot read {name}"))?, name })
    }

    fn survey(&self, rules: Rules) -> Result<Survey> {
        let mut survey = Survey::default();
        self.for_each("Checking", "", |key, record| {
            check_put(rules, &key, &record.properties)?;
            *if key.is_complete() { &mut survey.with_keys } else { &mut survey.needing_ids } += 1;
            survey.has_datastore_form |= record.is_datastore;
            if survey.first_with_project.is_none() && !key.partition().project().is_empty() {
                survey.first_with_project = Some(key);
            }
            Ok(())
        })?;
        Ok(survey)
    }

    /// Puts the entities whose keys are complete, or those whose keys are not.
    fn load(&self, db: &Db, is_complete: bool) -> Result<()> {
        let (mut batch, mut batch_bytes) = (Vec::<(Key, Properties)>::new(), 0);
        self.for_each("Loading", &db.settings()?.project.unwrap_or_default(), |key, record| {
            if key.is_complete() == is_complete {
                batch_bytes += key.encoded().len() + record.properties.body().size();
                batch.push((key, record.properties));
            }
            if batch_bytes >= BATCH_BYTES {
                batch_bytes = 0;
                db.put_many(batch.drain(..))?;
            }
            Ok(())
        })?;
        Ok(db.put_many(batch).map(drop)?)
    }

    fn for_each(
        &self,
        doing: &'static str,
        own_project: &str,
        mut take: impl FnMut(Key, Record) -> Result<()>,
    ) -> Result<()> {
        (&self.file).rewind()?;
        let progress = progress_bar(doing, self.file.metadata()?.len());
        input::for_each_line(&self.name, progress.wrap_read(&self.file), |line| {
            if line.trim_start().starts_with('[') {
                bail!(
                    "this is a JSON array, and import reads JSON Lines; `jq -c '.[]'` converts it"
                );
            } else if !line.trim_start().starts_with('{') || !line.ends_with('}') {
                bail!(
                    "each line must be one whole JSON object, and this one is {}",
                    quoted_start(line)
                );
            }
            let mut record = Record::read(Node::parse(line)?, own_project)?;
            let key = record.key.take().map_or_else(|| self.make_key(&record.properties), Ok)?;
            take(keys::in_namespace(key, self.args.namespace.name.as_deref())?, record)
        })
    }

    /// The key of a record that has none of its own.
    fn make_key(&self, properties: &Properties) -> Result<Key> {
        let kind = self
            .args
            .kind
            .as_deref()
            .context("the record has no \"__key__\"; name its kind with --kind")?;
        let Some(column) = &self.args.key else { return Ok(Key::incomplete(kind)?) };
        let key = match properties.get(column) {
            Some(Value::String(name)) => Key::name(kind, &name),
            Some(Value::Integer(id)) => Key::id(kind, id),
            Some(other) => bail!(
                "{} must be a string or an integer to be a key, and is of the type {}",
                quoted_start(column),
                other.type_name()
            ),
            None => {
                let names: Vec<String> =
                    properties.iter().take(12).map(|(name, _)| quoted_start(name)).collect();
                bail!(
                    "the record has no property {} for --key; it has {}",
                    quoted_start(column),
                    names.join(", ")
                )
            }
        };
        key.with_context(|| format!("{} cannot be a key", quoted_start(column)))
    }
}
