//! Writes sorted entities straight into segments, past the log and the memory table.
//!
//! They all get the number of one commit that is made and flushed first, and appear together when
//! their run is published. Until then its files are strays, like those of an unfinished merge.

use kindred_format::entity::Body;
use kindred_format::key::{EncodedKey, Key};

use super::Store;
use crate::record::{KeyBuffer, Record};
use crate::tree::Output;
use crate::{Error, Result};

/// What takes the entities of a bulk load, in rising order of key.
pub type BulkPut<'a> = &'a mut dyn FnMut(&Key, Body<'_>) -> Result<()>;

impl Store {
    /// Stores all that `fill` puts, durably, or none of it.
    pub(crate) fn bulk_load<E: From<Error>>(
        &self,
        fill: impl FnOnce(BulkPut<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.commit_ledger()?;
        self.flush()?;
        self.keep_reserve(self.factory.segment_bytes())?;
        let before = self.applied()?;
        let mut output = Output::new(&self.factory, &before.view.runs, 0);
        let mut last_key = KeyBuffer::new();
        fill(&mut |key, body| {
            if before.view.indexes.kept_for(key.encoded()).len() > 0 {
                return Err(Error::unusable(
                    key,
                    "its kind has indexes, which a bulk load does not keep",
                ));
            }
            let is_taken = |candidate: &Key| before.has_subtree(candidate);
            let completed =
                (!key.is_complete()).then(|| self.complete_key(key, is_taken)).transpose()?;
            let encoded = completed.as_ref().unwrap_or(key).encoded();
            if *encoded <= *last_key {
                return Err(Error::unusable(key, "a bulk load takes keys in rising order"));
            }
            last_key.clear();
            last_key.extend_from_slice(encoded);
            output.append(Record { key: encoded, commit: before.view.flushed, body: Some(body) })
        })?;
        let run = self.factory.run(output.finish()?);
        let bytes = run.as_ref().map_or(0, |run| run.file_bytes());
        self.publish(|layout| drop(layout.runs.splice(..0, run)))
            .map_err(|fault| self.stop(fault))?;
        before.view.dead_ranges.forget(before.at);
        self.tallies.segment_bytes_written.add(bytes);
        Ok(())
    }
}
