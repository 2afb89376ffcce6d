//! Deletes the entries of indexes that are not kept any more.

use kindred_format::index::{IndexCatalog, IndexId};
use kindred_format::space;

use super::{Indexing, MAX_STEP_KEYS};
use crate::Result;
use crate::commit::{IndexChanges, Proposal};
use crate::record::{Direction, KeyBuffer, KeyRange, successor};
use crate::store::Store;
use crate::store::room::Growth;
use crate::tree::Moment;

impl Store {
    pub(super) fn sweep(&self, indexing: &mut Indexing, now: &Moment) -> Result<()> {
        let catalog = &now.view.indexes.catalog;
        let mut rest = KeyRange {
            start: KeyBuffer::from_slice(indexing.swept_below.as_slice().max(&[space::INDEXES])),
            end: KeyBuffer::from_slice(&[space::INDEXES + 1]),
        };
        let walk =
            |rest: &KeyRange| now.merge(rest.clone(), Direction::Forward).past_recorded_losses();
        let (mut deletes, mut merge) = (IndexChanges::default(), walk(&rest));
        let mut is_finished = false;
        for _ in 0..MAX_STEP_KEYS {
            is_finished = !merge.advance()?;
            if is_finished || deletes.size_bytes() >= self.step_bytes() {
                break;
            }
            let id = IndexId::of(merge.key()).filter(|_| merge.key() >= &rest.start[..]);
            let id =
                id.ok_or_else(|| merge.damaged("an index entry is malformed or out of order"))?;
            rest.start = successor(merge.key());
            if catalog.kept(id).is_some() {
                rest.start = rest.start.max(KeyRange::prefixed(&id.root()).end);
                merge = walk(&rest);
            } else if merge.record().body.is_some() {
                deletes.delete(merge.key());
            }
        }
        if deletes.count() > 0 {
            let mut proposal = Proposal::new(2 * deletes.size_bytes());
            proposal.add_index_changes(&mut deletes)?;
            self.commit_own(&mut proposal, &[], Growth::Frees, |_, _| Ok(()), || ())?;
        }
        indexing.swept_below = rest.start;
        if is_finished {
            self.store_catalog(indexing, IndexCatalog { has_leftovers: false, ..catalog.clone() })?;
        }
        Ok(())
    }
}
