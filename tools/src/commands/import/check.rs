//! Reads a whole input, and refuses whatever the store would refuse.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kindred_db::internals::{check_index_entries, check_put};
use kindred_db::{Db, Key, Properties};
use kindred_format::entity::Body;
use kindred_format::key::EncodedKey;

use super::marks::Marks;
use super::staging::{Entry, Staged, Staging, Wave};
use crate::args::{Import, Repeated};
use crate::formats::{Place, Source};
use crate::keys;
use crate::streams::output::{counted, entity_bar, message};
use crate::streams::pipeline;

/// How many repeated keys are named.
const SHOWN_REPEATS: u64 = 3;

/// An input that is fit to be loaded.
pub struct Checked {
    pub staged: Staged,
    keeps_first: bool,
    pub entities: u64,
    pub needing_ids: u64,
    /// The most bytes of index entries that any one entity makes, if any is of a kind with indexes.
    pub max_index_bytes: Option<usize>,
    /// A key whose project id the store is to adopt. No staged key or value has that id.
    pub adopted: Option<Key>,
}

/// Ends a reading, since the keys so far were read without knowing the store's project id.
#[derive(Debug, thiserror::Error)]
#[error("the store adopts the project id of {0}")]
struct Adopts(Key);

pub fn run(
    args: &Import,
    source: &mut dyn Source,
    store: Option<&Db>,
    scratch: &Path,
) -> Result<Checked> {
    let mut checked = match stage(args, source, store, scratch, None) {
        Ok(checked) => checked,
        Err(error) => stage(args, source, store, scratch, Some(error.downcast::<Adopts>()?.0))?,
    };
    if checked.staged.may_repeat_keys {
        checked.entities -= report_repeats(&checked, args.repeated, source)?;
    } else if checked.entities == 0 {
        message("The input has no entities.");
    }
    Ok(checked)
}

fn stage(
    args: &Import,
    source: &mut dyn Source,
    store: Option<&Db>,
    scratch: &Path,
    adopted: Option<Key>,
) -> Result<Checked> {
    let settings = store.map(Db::settings).transpose()?;
    let rules = settings.as_ref().map(|settings| settings.rules).unwrap_or_default();
    let project = adopted.as_ref().map(|key| key.partition().project().to_owned());
    let project = project.or(settings.and_then(|settings| settings.project)).unwrap_or_default();
    let mut may_adopt = project.is_empty();

    let (mut staging, mut marks) = (Staging::new(scratch)?, Marks::new(args.searchable.as_deref()));
    let indexes = store.map(Db::indexes).transpose()?.unwrap_or_default();
    let indexed_kinds: BTreeSet<&str> = indexes.iter().map(|status| status.index.kind()).collect();
    let (mut entities, mut needing_ids, mut max_index_bytes) = (0, 0, None);
    read_ahead(source, &project, |place, key, properties| {
        if may_adopt && !key.partition().project().is_empty() {
            may_adopt = false;
            if !store.map_or(Ok(false), |db| db.has_keys_of_project(key.partition().project()))? {
                bail!(Adopts(key));
            }
        }
        let local = (!project.is_empty()).then(|| key.relative_to(&project)).flatten();
        let key = keys::in_namespace(local.unwrap_or(key), args.namespace.name.as_deref())?;
        check_put(rules, &key, properties)?;
        marks.apply(properties);
        if let Some(db) = store.filter(|_| indexed_kinds.contains(key.kind())) {
            max_index_bytes = max_index_bytes.max(Some(check_index_entries(db, &key, properties)?));
        }
        entities += 1;
        needing_ids += u64::from(!key.is_complete());
        staging.push(place, &key, properties)
    })?;
    marks.finish()?;
    let keeps_first = args.repeated == Some(Repeated::First);
    Ok(Checked {
        staged: staging.finish()?,
        keeps_first,
        entities,
        needing_ids,
        max_index_bytes,
        adopted,
    })
}

/// Does what [`Source::read`] does, with the reading on another thread.
fn read_ahead(
    source: &mut dyn Source,
    own_project: &str,
    mut take: impl FnMut(Place, Key, &mut Properties) -> Result<()>,
) -> Result<()> {
    let mut failed_at = None;
    let outcome = pipeline::run::<(Place, Option<Key>, Properties)>(
        |feed| {
            source.read(own_project, &mut |place, key, properties| {
                let size_bytes = key.encoded().len() + properties.size_bytes();
                *feed.next_item() = (place, Some(key), properties);
                feed.send(size_bytes)
            })
        },
        |(place, key, properties)| {
            let key = key.take().expect("each item is sent with its key");
            take(*place, key, properties).inspect_err(|_| failed_at = Some(*place))
        },
    );
    match failed_at {
        Some(place) => outcome.with_context(|| source.describe(place)),
        None => outcome,
    }
}

/// Gives the number of records that repeat a key. Unless `choice` says which to keep, they must be
/// copies, so that nothing is lost without the user's consent.
fn report_repeats(checked: &Checked, choice: Option<Repeated>, source: &dyn Source) -> Result<u64> {
    let progress = entity_bar("Looking for repeated keys", checked.entities);
    let (mut copies, mut conflicts, mut seen) = (0, 0, 0);
    let mut lines = [Vec::new(), Vec::new()];
    checked.staged.for_each_pair(|earlier: &Entry, later: Option<&Entry>| {
        seen += 1;
        if seen % 1024 == 0 {
            progress.set_position(seen);
        }
        if let Some(later) = later.filter(|later| earlier.has_key_of(later)) {
            let differs = earlier.body()? != later.body()?;
            let count = if differs { &mut conflicts } else { &mut copies };
            *count += 1;
            if *count <= SHOWN_REPEATS {
                let [first, second] = [earlier, later].map(|entry| source.describe(entry.place));
                lines[usize::from(differs)]
                    .push(format!("{second}: the key {} is repeated from {first}.", later.key()?));
            }
        }
        Ok(())
    })?;
    drop(progress);
    let [about_copies, about_conflicts] = lines;
    about_copies.iter().for_each(message);
    if copies > 0 {
        message(format_args!("{} left out.", counted(copies, "exact copy is", "exact copies are")));
    }
    about_conflicts.iter().for_each(message);
    let records = counted(conflicts, "record repeats", "records repeat");
    match choice {
        _ if conflicts == 0 => {}
        None => bail!(
            "{records} a key with other values; give --repeated first or --repeated last to keep one of each"
        ),
        Some(Repeated::First) => {
            message(format_args!("{records} a key with other values; the first of each is kept."))
        }
        Some(Repeated::Last) => {
            message(format_args!("{records} a key with other values; the last of each is kept."))
        }
    }
    Ok(copies + conflicts)
}

impl Checked {
    /// Passes on the entities of `wave` in order, one for each key.
    pub fn for_each(
        &self,
        wave: Wave,
        mut take: impl FnMut(&Key, Body<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut is_first = true;
        let merge = |feed: &mut pipeline::Feed<Entry>| {
            self.staged.for_each_pair(|entry, next| {
                let is_last = !next.is_some_and(|next| entry.has_key_of(next));
                let is_kept = if self.keeps_first { is_first } else { is_last };
                is_first = is_last;
                if !is_kept || entry.wave() != wave {
                    return Ok(());
                }
                feed.next_item().copy_from(entry);
                feed.send(entry.size_bytes())
            })
        };
        pipeline::run(merge, |entry| take(&entry.key()?, entry.body()?))
    }
}
