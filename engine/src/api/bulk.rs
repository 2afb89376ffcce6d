//! Loads sorted entities past the log. The caller encodes one batch while a thread writes the one before.

use std::thread;

use crossbeam::channel;
use kindred_format::CommitNumber;

use super::{Batch, Db};
use crate::store::bulk::Load;
use crate::{Error, Result};

/// So many batches may wait for the writing thread, which stops now and then to write or to sync.
const WAITING_BATCHES: usize = 4;

impl Db {
    /// Stores any number of entities in key order, faster than commits can and in little memory. It is
    /// atomic, and durable on return. It gives their version.
    ///
    /// `fill` is called with an empty batch again and again, until it leaves one empty, so one that skips
    /// records must read on until it has some. A batch may have deletes, and keys in any order, but they
    /// must all be above those of the one before. About a thousand entities are a good size.
    ///
    /// The load takes effect at its end, and only then do other writers wait for it. It fails, and stores
    /// nothing, if `fill` does, or if one of its kinds has an index. It gives [`Error::Conflict`] rather than
    /// replace an entity that has been put since it began, and may after a delete of one of its keys.
    /// To try again, start the input from its beginning.
    ///
    /// ```
    /// # use kindred_db::{Db, Key};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let mut ids = 1..=10_000;
    /// db.bulk_load(|batch| {
    ///     ids.by_ref().take(1000).try_for_each(|id| {
    ///         batch.put_values(&Key::id("Reading", id)?, &[("celsius", 21.5.into())])
    ///     })
    /// })?;
    /// assert_eq!(db.scan(..)?.count(), 10_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn bulk_load<E: From<Error>>(
        &self,
        mut fill: impl FnMut(&mut Batch) -> Result<(), E>,
    ) -> Result<CommitNumber, E> {
        let add = |load: &mut Load<'_>, batch: &mut Batch| {
            // The load itself checks at its end that none of its entities has been written meanwhile.
            batch.with_prepared(self, |proposal, _| load.add_all(proposal)).map(|()| batch.clear())
        };
        let mut next =
            |mut batch: Batch| fill(&mut batch).map(|()| Some(batch).filter(|it| !it.is_empty()));
        self.store.bulk_load(|load| {
            thread::scope(|scope| {
                let (full, to_write) = channel::bounded::<Batch>(WAITING_BATCHES);
                let (written, empty) = channel::unbounded();
                let write = move || {
                    to_write.into_iter().try_for_each(|mut batch| {
                        add(load, &mut batch).map(|()| _ = written.send(batch))
                    })
                };
                let writer =
                    thread::Builder::new().name("kindred-load".into()).spawn_scoped(scope, write);
                let writer =
                    writer.map_err(|cause| Error::io("start a thread for", self.path(), cause))?;
                // A writer that has failed takes no more, and gives its error below.
                while let Some(batch) = next(empty.try_recv().unwrap_or_default())?
                    && full.send(batch).is_ok()
                {}
                drop(full);
                Ok(writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
            })
        })
    }
}
