//! The unique index and the expiry that a store has from its start, if its script asks for them.
//!
//! An entity either never expires or has expired as it is put, so to the model that put is a delete.

use kindred_db::{Db, Error, Index, IndexState, Key, Properties, Result, Timestamp, Value};

use crate::oracle::State;

const KIND: &str = "Item";

fn unique() -> Index {
    Index::new(KIND, ["serial"]).unique()
}

/// Gives them to a store that has just been opened, unless it has them.
pub(crate) fn ensure(db: &Db) -> Result<()> {
    let (wanted, found) = ([unique(), Index::expiry(KIND, "until")], db.indexes()?);
    let is_ready = |index: &Index| {
        found.iter().any(|status| status.index == *index && status.state == IndexState::Ready)
    };
    if wanted.iter().all(is_ready) { Ok(()) } else { db.create_indexes(wanted) }
}

/// `properties`, with what the constraints look at.
pub(crate) fn constrained(properties: Properties, stamp: i64) -> Properties {
    let until =
        [Timestamp::MIN.into(), Timestamp::MAX.into(), Value::Null, Value::Null, Value::Null];
    properties.with("serial", stamp).with("until", until[stamp as usize % until.len()].clone())
}

pub(crate) fn has_expired(key: &Key, properties: &Properties) -> bool {
    key.kind() == KIND && properties.get("until") == Some(Timestamp::MIN.into())
}

/// Checks that a new entity is refused the serial number of one in `state`, which `choice` picks.
pub(crate) fn check_duplicate_refused(
    db: &Db,
    state: &State,
    choice: usize,
    may_be_guest: bool,
) -> Result<()> {
    let holders = state.iter().filter(|(key, _)| key.kind() == KIND && key.namespace().is_empty());
    let Some((holder, properties)) = holders.cycle().nth(choice) else { return Ok(()) };
    match db.put(&Key::name(KIND, "duplicate")?, properties) {
        Err(Error::Duplicate { .. }) => Ok(()),
        // A guest may get no answer. If the entity was stored all the same, the next opening shows it.
        Err(unknown @ Error::OutcomeUnknown { .. }) if may_be_guest => Err(unknown),
        Ok(_) | Err(Error::OutcomeUnknown { .. }) => {
            panic!("the serial number of {holder} was taken")
        }
        Err(other) => Err(other),
    }
}
