//! Deletes and rewrites of any size, in bounded memory.

use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key, stored};
use kindred_format::typed;

use super::transaction::retry;
use super::writes::{self, Write};
use super::{Db, Model, model};
use crate::interrupt;
use crate::record::{Direction, KeyRange, successor};
use crate::tree::Merge;
use crate::{CommitNumber, Error, Result};

const MAX_BATCH_KEYS: usize = 4096;
const MAX_BATCH_BYTES: usize = 4 << 20;

impl Db {
    /// Deletes the entity under `ancestor` and all its descendants, atomically, and says how many
    /// there were, less any that were [lost](crate::Error::Damaged). While it commits a tree of over some 65,000, other writers wait.
    pub fn delete_tree(&self, ancestor: &Key) -> Result<u64> {
        retry::as_one_commit(&self.store, &self.confinement, |tx| tx.delete_tree(ancestor))
    }

    /// Deletes every entity of `kind` in `namespace`, and says how many there were. Their descendants
    /// stay. The default namespace is `""`.
    ///
    /// It takes many commits, in key order, so other writers go on and a full disk does not stop it.
    /// After an error or a crash the first entities are gone, and another call deletes the rest.
    pub fn delete_kind(&self, namespace: &str, kind: &str) -> Result<u64> {
        Key::incomplete(kind)?;
        self.delete_in_batches(namespace, Some(&stored::escape(kind)))
    }

    /// Deletes every entity in `namespace`, as [`delete_kind`](Self::delete_kind) does those of a kind.
    pub fn delete_namespace(&self, namespace: &str) -> Result<u64> {
        self.delete_in_batches(namespace, None)
    }

    /// Loads every entity of `M`'s kind, in every namespace that the handle reaches, and saves it again. It
    /// skips those that would not change, and says how many did. So defaults, renamed fields and typed values reach
    /// the store, and queries.
    ///
    /// `edit` gets each model, and the properties that `M` does not know, to which it may do anything. It can run
    /// more than once for an entity, so it must leave a finished one as it is.
    ///
    /// It takes many commits, and never undoes another writer's. After an error or a crash, another call reads
    /// past what is finished and does the rest.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Model, Op, Properties, Query};
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Order { #[serde(default)] is_gift: bool }
    /// impl Model for Order { const KIND: &str = "Order"; }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// db.put(&Key::id("Order", 1)?, &Properties::new().with("fax", "555"))?;
    /// assert_eq!(db.backfill(|_: &mut Order, unknown| _ = unknown.remove("fax"))?, 1);
    /// assert_eq!(db.count(Query::kind("Order").filter("is_gift", Op::Eq, false))?, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backfill<M: Model>(&self, mut edit: impl FnMut(&mut M, &mut Properties)) -> Result<u64> {
        self.in_batches(self.confinement.all_keys()?, Some(&stored::escape(M::KIND)), |keys| {
            let mut changed = Vec::new();
            for key in keys {
                if let (expects, Some(stored)) = writes::read_for_save(&self.store, key)? {
                    let new = rewritten(key, &stored, &mut edit)?;
                    changed.extend((new != stored).then_some((key, new, expects)));
                }
            }
            let writes =
                changed.iter().map(|(key, new, expects)| Write::put(key, new).expecting(*expects));
            self.write_all(&Vec::from_iter(writes)).map(|keys| keys.len())
        })
    }

    fn delete_in_batches(&self, namespace: &str, kind: Option<&[u8]>) -> Result<u64> {
        let delete = |keys: &[Key]| self.delete_many(keys).map(|()| keys.len());
        self.in_batches(self.confinement.keys_of(namespace)?, kind, delete)
    }

    /// Gives `commit` all the keys, a few at a time, and adds up what it gives. A loss is an error only once the rest is done.
    fn in_batches(
        &self,
        mut rest: KeyRange,
        kind: Option<&[u8]>,
        mut commit: impl FnMut(&[Key]) -> Result<usize>,
    ) -> Result<u64> {
        self.store.check_process()?;
        let (mut total, mut batch_keys, mut first_loss) = (0, MAX_BATCH_KEYS, None);
        loop {
            interrupt::check()?;
            let (keys, loss) = self.first_keys(&rest, kind, batch_keys)?;
            first_loss = first_loss.or(loss);
            let (count, last) = match (commit(&keys), keys.last()) {
                (Ok(count), Some(last)) => (count, last),
                (Ok(_), None) => return first_loss.map_or(Ok(total), Err),
                (Err(error), _)
                    if error.is_conflict() || error.is_too_large() && keys.len() > 1 =>
                {
                    batch_keys = keys.len().div_ceil(2);
                    continue;
                }
                (Err(error), _) => return Err(error),
            };
            (rest.start, total) = (successor(last.encoded()), total + count as u64);
            batch_keys = MAX_BATCH_KEYS.min(batch_keys + batch_keys.div_ceil(16));
        }
    }

    /// Each batch has a snapshot of its own, so that the space of earlier ones can be freed.
    fn first_keys(
        &self,
        range: &KeyRange,
        kind: Option<&[u8]>,
        count: usize,
    ) -> Result<(Vec<Key>, Option<Error>)> {
        let now = self.store.acknowledged()?;
        let merge = Merge::new(now.view.store, range.clone(), Direction::Forward).of_kind(kind);
        let (mut merge, mut keys, mut size_bytes) =
            (now.add_to(merge).past_losses(), Vec::new(), 0);
        while keys.len() < count && size_bytes < MAX_BATCH_BYTES && merge.advance_to_live()? {
            let key = Key::from_encoded(merge.key()).filter(|key| range.contains(key.encoded()));
            keys.push(key.ok_or_else(|| merge.damaged("an entry's key is malformed"))?);
            size_bytes += merge.record().body.map_or(0, |body| body.size());
        }
        Ok((keys, merge.passed_loss()))
    }
}

fn rewritten<M: Model>(
    key: &Key,
    stored: &Properties,
    edit: impl FnOnce(&mut M, &mut Properties),
) -> Result<Properties> {
    let saved = |model: &M| {
        let known = model::encode(key, model)?;
        let all = typed::keep_unknown::<M>(stored, &known).unwrap_or_else(|| known.clone());
        let (own, unknown) =
            all.iter().partition::<Vec<_>, _>(|(name, _)| known.get(name).is_some());
        Ok::<_, Error>([own, unknown].map(Properties::from_iter))
    };
    let mut model = model::decode(key, CommitNumber::ZERO, stored.body())?;
    let [_, mut unknown] = saved(&model)?;
    edit(&mut model, &mut unknown);
    let [own, _] = saved(&model)?;
    Ok(unknown.iter().chain(&own).collect())
}
