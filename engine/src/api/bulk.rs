//! Loads sorted entities with no log. The caller encodes one batch while a thread writes the one before.

use std::thread;
use std::time::Duration;

use crossbeam::channel;
use kindred_format::CommitNumber;

use super::{Batch, Db};
use crate::store::bulk::Load;
use crate::{Error, Result};

/// So many batches may wait for the writing thread, which stops now and then to write or to sync.
const WAITING_BATCHES: usize = 4;
const BATCH_BYTES: usize = 512 << 10;

/// The caller naps while no batch has room. Waking it would cost the writing thread, which is the limit, a sixth of its speed.
const NAP: Duration = Duration::from_micros(500);

impl Db {
    /// Stores any number of entities in key order, faster than commits can and in little memory. It is
    /// atomic, and durable on return. It gives the commit at which they appear, which is their version.
    ///
    /// `add` is called for each of `items`, and adds any number of puts and deletes to the batch. Each key must
    /// be above the one before, in the order in which a `Vec<Key>` sorts. A put replaces an entity that was there before the load.
    ///
    /// The load takes effect at its end, and only then do other writers wait for it. It fails, and stores
    /// nothing, if `add` does, or if one of its kinds has an index. It gives [`Error::Conflict`] rather than
    /// replace an entity that has been put since it began, and may after a delete of one of its keys.
    /// To try again, start the input from its beginning.
    ///
    /// The batch may hold the writes of earlier items. To write it or to replace it is a panic, which stores nothing.
    ///
    /// ```
    /// # use kindred_db::{Db, Key};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// db.bulk_load(1..=10_000, |batch, id| {
    ///     batch.put_values(&Key::id("Reading", id)?, &[("celsius", 21.5.into())])
    /// })?;
    /// assert_eq!(db.scan(..)?.count(), 10_000);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn bulk_load<T, E: From<Error>>(
        &self,
        items: impl IntoIterator<Item = T>,
        mut add: impl FnMut(&mut Batch, T) -> Result<(), E>,
    ) -> Result<CommitNumber, E> {
        let take = |load: &mut Load<'_>, batch: &mut Batch| {
            batch.check_sorted()?;
            // The load itself checks at its end that none of its entities has been written meanwhile.
            batch.with_prepared(self, |proposal, _| load.add_all(proposal)).map(|()| batch.clear())
        };
        let mut items = items.into_iter().fuse();
        let mut next = |mut batch: Batch| {
            while batch.size_bytes() < BATCH_BYTES
                && let Some(item) = items.next()
            {
                batch.add_item(|batch| add(batch, item))?;
            }
            Ok::<_, E>(Some(batch).filter(|it| !it.is_empty()))
        };
        self.store.bulk_load(|load| {
            thread::scope(|scope| {
                let (full, to_write) = channel::bounded::<Batch>(WAITING_BATCHES);
                let (written, empty) = channel::unbounded();
                let write = move || {
                    to_write.into_iter().try_for_each(|mut batch| {
                        take(load, &mut batch).map(|()| _ = written.send(batch))
                    })
                };
                let writer =
                    thread::Builder::new().name("kindred-load".into()).spawn_scoped(scope, write);
                let writer =
                    writer.map_err(|cause| Error::io("start a thread for", self.path(), cause))?;
                // A writer that has failed takes no more, and gives its error below.
                let mut send_all = || {
                    while let Some(batch) = next(empty.try_recv().unwrap_or_default())?
                        && full.send(batch).is_ok()
                    {
                        while full.is_full() && !writer.is_finished() {
                            thread::sleep(NAP);
                        }
                    }
                    Ok::<_, E>(())
                };
                let sent = send_all();
                drop(full);
                let written =
                    writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                sent.and_then(|()| Ok(written?))
            })
        })
    }
}
