//! Deletes the entities that have expired, which it finds at the start of their indexes.
//!
//! Reads leave them out from the very time of their expiry, so this only frees their space.

use std::collections::BTreeSet;

use kindred_format::entity::Timestamp;
use kindred_format::entity::quantity::Quantity;
use kindred_format::index::{Collator, StoredIndex, code};
use kindred_format::key::{EncodedKey, Key};

use super::indexing::MAX_STEP_KEYS;
use super::{Condition, Expectation, Request, Store};
use crate::commit::Proposal;
use crate::error::unless_lost;
use crate::record::{Direction, KeyBuffer, KeyRange, joined, successor};
use crate::tree::{EntryParts, Merge, Moment};
use crate::{Error, Result};

/// A step keeps the groups of what it deletes locked.
const MAX_STEP_DELETES: usize = 256;

/// How far one pass over the indexes has come.
pub(super) struct Expiry {
    done_below: KeyBuffer,
    step_deletes: usize,
}

impl Default for Expiry {
    fn default() -> Self {
        Self { done_below: KeyBuffer::new(), step_deletes: MAX_STEP_DELETES }
    }
}

impl Store {
    /// Makes a whole pass.
    pub fn delete_expired(&self) -> Result<()> {
        if self.ask_owner(&Request::DeleteExpired)?.is_some() {
            return Ok(());
        }
        let mut expiry = Expiry::default();
        while self.expiry_step(&mut expiry)? {}
        Ok(())
    }

    /// Goes on with a pass, and says whether any of it is left. If not, the next step begins another.
    pub(super) fn expiry_step(&self, expiry: &mut Expiry) -> Result<bool> {
        let now = self.acknowledged()?;
        let indexes = now.view.indexes.catalog.indexes.iter();
        let mut indexes = indexes.filter(|index| index.definition.is_expiry() && index.is_kept());
        let is_left =
            |index: &&StoredIndex| KeyRange::prefixed(&index.id.root()).end > expiry.done_below;
        let Some(index) = indexes.find(is_left) else {
            expiry.done_below.clear();
            return Ok(false);
        };
        let (keys, done_below) = next_expired(&now, index, expiry)?;
        drop(now);
        let mut proposal = Proposal::new(0);
        keys.iter()
            .try_for_each(|key| proposal.write(key.encoded(), key.encoded_root().len(), None))?;
        let conditions =
            Vec::from_iter(keys.iter().map(|key| Condition { key, expects: Expectation::Absent }));
        match (!keys.is_empty()).then(|| self.commit_here(&mut proposal, &conditions)).transpose() {
            Ok(_) => {
                *expiry = Expiry {
                    done_below,
                    step_deletes: MAX_STEP_DELETES.min(2 * expiry.step_deletes),
                }
            }
            // One has been put again, and the next look will show that.
            Err(Error::AlreadyExists { .. }) => {}
            Err(error) if error.is_too_large() && keys.len() > 1 => {
                expiry.step_deletes = keys.len() / 2
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}

/// The codes that an expired entity may have. Text may be in any zone, so a day more of it is looked at.
fn due_codes(now: &Moment, index: &StoredIndex) -> Vec<KeyRange> {
    let (mut time, mut text) = (Vec::new(), Vec::new());
    Collator::default()
        .put_quantity(&mut time, &Quantity::Time(1000 * i128::from(now.unix_micros) + 1));
    let latest = Timestamp::from_unix_micros(now.unix_micros.saturating_add(2 * 86_400_000_000));
    Collator::default().put(&mut text, &latest.unwrap_or(Timestamp::MAX).to_string().into());
    let times = KeyRange { start: time[..1].into(), end: time.into() };
    let texts = KeyRange { start: code::SPELLED.start[..].into(), end: text.into() };
    [times].into_iter().chain((index.spelled != 0).then_some(texts)).collect()
}

/// The next few entities of `index` that have expired, and where to go on.
fn next_expired(
    now: &Moment,
    index: &StoredIndex,
    expiry: &Expiry,
) -> Result<(BTreeSet<Key>, KeyBuffer)> {
    let (due, mut keys, mut rest) =
        (due_codes(now, index), BTreeSet::new(), KeyRange::prefixed(&index.id.root()));
    rest.start = rest.start.max(expiry.done_below.clone());
    let walk = |rest: &KeyRange| {
        // An index that has lost entries is built again, and a later pass finds them.
        now.add_live_to(Merge::new(now.view.store, rest.clone(), Direction::Forward)).past_losses()
    };
    let mut merge = walk(&rest);
    for _ in 0..MAX_STEP_KEYS {
        if !merge.advance_to_live()? {
            return Ok((keys, rest.end));
        }
        let malformed = || merge.damaged("an index entry is malformed or out of order");
        let parts = EntryParts::of(index, merge.key()).filter(|_| rest.contains(merge.key()));
        let parts = parts.ok_or_else(malformed)?;
        let next = due.iter().find(|codes| *parts.codes[0] < codes.end[..]);
        if next.is_some_and(|codes| codes.contains(parts.codes[0])) {
            let entity = parts.entity();
            let has_expired = now.get_with(&entity, |_, body| now.has_expired(&entity, body));
            if unless_lost(has_expired)? == Some(true) {
                keys.insert(Key::from_encoded(&entity).ok_or_else(malformed)?);
            }
            rest.start = successor(merge.key());
        } else {
            let partition = joined(&index.id.root(), parts.partition);
            rest.start = next.map_or_else(
                || KeyRange::prefixed(&partition).end,
                |codes| joined(&partition, &codes.start),
            );
            drop(parts);
            merge = walk(&rest);
        }
        if keys.len() >= expiry.step_deletes {
            break;
        }
    }
    Ok((keys, rest.start))
}
