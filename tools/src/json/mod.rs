//! Entities as JSON, in two forms: plain JSON for people, and Datastore's, which loses nothing.

pub mod datastore;
mod node;
pub mod plain;

use anyhow::{Context, Result};
use kindred_db::{Error, Key, Properties, Timestamp};

pub use self::node::{Members, Node};

/// The member of a plain object that holds its key.
pub const KEY: &str = "__key__";

/// An entity as a file gives it.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Its key, unless it is plain and has none.
    pub key: Option<Key>,
    /// Its properties.
    pub properties: Properties,
    /// Whether it was in Datastore's form.
    pub is_datastore: bool,
}

impl Record {
    /// Reads an object in either form. Key values of the project `own_project` lose their project
    /// id, as the keys of its entities do in the store.
    pub fn read(node: Node<'_>, own_project: &str) -> Result<Self> {
        let members = node.object()?;
        let is_datastore = datastore::is_entity(&members);
        let embedded = match is_datastore {
            true => datastore::read_entity(members, own_project)?,
            false => plain::read_entity(members)?,
        };
        Ok(Self { key: embedded.key, properties: embedded.properties, is_datastore })
    }
}

/// Makes sure that an entity decodes completely and is not nested without end, before it is walked.
fn check_stored(key: &Key, properties: &Properties) -> Result<()> {
    properties.body().check().with_context(|| format!("the stored entity {key} breaks the format"))
}

/// RFC 3339 in UTC, with no, three or six digits of a second.
pub(crate) fn time_text(time: Timestamp) -> String {
    let micros = time.unix_micros();
    let digits = [(1_000_000, 0), (1000, 3)]
        .into_iter()
        .find(|(unit, _)| micros % unit == 0)
        .map_or(6, |(_, n)| n);
    // A civil time, since the library's instants end a day before the year 9999 does.
    let civil = EPOCH.saturating_add(jiff::SignedDuration::from_micros(micros));
    format!("{civil:.digits$}Z")
}

fn parse_time(text: &str) -> Result<Timestamp> {
    let not_a_time =
        || format!("{} is not a time like 2024-05-01T12:00:00Z", crate::output::quoted_start(text));
    let pieces = jiff::fmt::temporal::Pieces::parse(text).ok().with_context(not_a_time)?;
    let (time, offset) = pieces.time().zip(pieces.to_numeric_offset()).with_context(not_a_time)?;
    let since_epoch = pieces.date().to_datetime(time).duration_since(EPOCH)
        - offset.duration_since(jiff::tz::Offset::UTC);
    let micros = i64::try_from(since_epoch.as_nanos().div_euclid(1000))?;
    Ok(Timestamp::from_unix_micros(micros).map_err(Error::from)?)
}

const EPOCH: jiff::civil::DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);

/// A double as JSON, which has no numbers for the three that are not finite.
fn double(value: f64) -> serde_json::Value {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}
