//! The change feed: whole commits, in order.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kindred_format::entity::{Body, EncodedProperties, Properties, Timestamp};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::{CommitNumber, log};

use super::scope::ScopedKeys;
use super::{Db, Scope, Snapshot};
use crate::interrupt;
use crate::record::{Direction, KeyBuffer, Record, joined};
use crate::store::history::{Feed, Point, Writes};
use crate::tree::{Merge, Moment};
use crate::{Entity, Result};

impl Db {
    /// The commits after `since` that put or delete an entity in `scope`, whichever process has made them.
    ///
    /// While the feed lives, the store keeps what it has yet to read, within [bounds](crate::SettingsChange::history_bytes).
    /// To go on later from its [last commit](Changes::last_commit), the store has to keep a [history](crate::SettingsChange::history).
    /// If it cannot give the very next commit, the error is [`NotInHistory`](crate::Error::NotInHistory).
    pub fn changes(&self, since: impl Into<Point>, scope: &Scope) -> Result<Changes> {
        let keys = scope.keys(&*self.store.current_view()?, &self.confinement)?;
        let since = match since.into() {
            Point::Commit(number) => number,
            time => self.store.moment_at(time)?.at,
        };
        Ok(Changes::new(Feed::new(&self.store, since)?, keys))
    }

    /// The whole store as it is now, and the [`changes`](Self::changes) from there on, with no gap or overlap.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Mutation, Properties, Scope};
    /// # use std::time::Duration;
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let (snapshot, mut changes) = db.snapshot_and_changes(&Scope::all())?;
    /// let mut mirror = std::collections::BTreeMap::new();
    /// for entity in snapshot.scan(..)? {
    ///     let entity = entity?;
    ///     mirror.insert(entity.key, entity.properties);
    /// }
    /// drop(snapshot);
    /// db.put(&Key::id("Order", 1)?, &Properties::new().with("total", 19.5))?;
    /// while let Some(commit) = changes.next_within(Duration::from_millis(10))? {
    ///     for mutation in commit.mutations() {
    ///         match mutation? {
    ///             Mutation::Put(entity) => mirror.insert(entity.key, entity.properties),
    ///             Mutation::Delete(key) => mirror.remove(&key),
    ///         };
    ///     }
    /// }
    /// assert_eq!(mirror.len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn snapshot_and_changes(&self, scope: &Scope) -> Result<(Snapshot, Changes)> {
        let (moment, feed) = Feed::with_moment(&self.store)?;
        let keys = scope.keys(&moment.view, &self.confinement)?;
        Ok((Snapshot::at(moment, &self.store, &self.confinement), Changes::new(feed, keys)))
    }
}

/// A store's commits, in order. As an iterator it gives those that have been made, and ends after an error or once it has
/// caught up. It can then be asked again.
///
/// It delays no writer. If the store has [lost entities](crate::Error::Damaged), it gives that error once, unless its
/// snapshot shows them, and can go on.
///
/// On Linux a commit wakes it. If the owner uses [`ReadMode::Unmapped`](crate::ReadMode::Unmapped), it looks instead, at
/// least every 100 ms. It notices within a second that its folder has been removed or replaced.
#[must_use = "a feed reads nothing until it is asked"]
pub struct Changes {
    pub(crate) feed: Feed,
    keys: Arc<ScopedKeys>,
    has_failed: bool,
}

impl Changes {
    fn new(feed: Feed, keys: ScopedKeys) -> Self {
        Self { feed, keys: keys.into(), has_failed: false }
    }

    /// The last commit that it has given or passed over. A feed from there goes on where this one is.
    pub fn last_commit(&self) -> CommitNumber {
        self.feed.position()
    }

    /// The next commit, for which it sleeps if need be, unless none is made within `timeout`.
    pub fn next_within(&mut self, timeout: Duration) -> Result<Option<Commit>> {
        let (start, mut has_waited) = (Instant::now(), false);
        loop {
            if let Some(commit) = self.next_found()? {
                return Ok(Some(commit));
            }
            let rest = timeout.saturating_sub(start.elapsed());
            if std::mem::replace(&mut has_waited, true) && rest.is_zero()
                || !self.feed.wait(rest)?
            {
                return Ok(None);
            }
        }
    }

    fn next_found(&mut self) -> Result<Option<Commit>> {
        self.feed.store.check_process()?;
        while let Some((number, writes)) = interrupt::check().and_then(|()| self.feed.next())? {
            let keys = Arc::clone(&self.keys);
            let writes = match writes {
                Writes::FirstRun(moment) => Stored::FirstRun(moment),
                Writes::Logged(log) => match log.take()? {
                    commit if writes_of(commit, &keys).next().is_none() => continue,
                    commit => Stored::Logged(commit.bytes().into()),
                },
            };
            let commit = Commit { number, writes, keys };
            if matches!(commit.writes, Stored::Logged(_)) || commit.mutations().next().is_some() {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }
}

impl Iterator for Changes {
    type Item = Result<Commit>;

    fn next(&mut self) -> Option<Result<Commit>> {
        if std::mem::take(&mut self.has_failed) {
            return None;
        }
        self.next_within(Duration::ZERO).inspect_err(|_| self.has_failed = true).transpose()
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("last_commit", &self.last_commit()).finish_non_exhaustive()
    }
}

/// One commit from a feed, with its writes in that feed's scope.
///
/// A bulk load or the deletion of a large tree is one commit too. Its writes stay in the store's files, which it keeps
/// from being freed, like a [`Snapshot`].
#[derive(Clone)]
pub struct Commit {
    number: CommitNumber,
    writes: Stored,
    keys: Arc<ScopedKeys>,
}

#[derive(Clone)]
enum Stored {
    /// A payload that has been checked.
    Logged(Box<[u8]>),
    FirstRun(Moment),
}

/// What a commit does to one entity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mutation {
    /// It creates or replaces this one.
    Put(Entity),
    /// It leaves none under this key, whether or not there was one.
    Delete(Key),
}

impl Mutation {
    /// The entity's key.
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(entity) => &entity.key,
            Self::Delete(key) => key,
        }
    }

    /// Gives `None` if the key is malformed.
    pub(super) fn of(Record { key, commit, body }: Record<'_>) -> Option<Self> {
        let key = Key::from_encoded(key).filter(Key::is_complete)?;
        Some(match body.map(Properties::from_body) {
            Some(properties) => {
                Self::Put(Entity { key, version: commit, properties, selected: None })
            }
            None => Self::Delete(key),
        })
    }
}

impl Commit {
    /// Its number.
    pub fn number(&self) -> CommitNumber {
        self.number
    }

    /// When it was made, unless release 1.0 made it.
    pub fn time(&self) -> Option<Timestamp> {
        self.number.time()
    }

    /// Its puts and deletes, in key order. There is at least one, and no key has two.
    pub fn mutations(&self) -> impl Iterator<Item = Result<Mutation>> {
        let (mut logged, mut unlogged) = (None, None);
        match &self.writes {
            Stored::Logged(payload) => logged = log::Commit::decode(payload),
            Stored::FirstRun(Moment { view, .. }) => {
                let merge = Merge::new(view.store, self.keys.range.clone(), Direction::Forward);
                let merge = unlogged.insert(merge.of_kind(self.keys.kind.as_deref()));
                view.runs.first().inspect(|run| merge.add_run(run));
            }
        }
        let logged = logged.into_iter().flat_map(|commit| writes_of(commit, &self.keys));
        let logged = logged.map(|(key, body)| {
            let record = Record { key: &key, commit: self.number, body };
            Ok(Mutation::of(record).expect("a log's keys are checked as it is read"))
        });
        logged.chain(std::iter::from_fn(move || {
            let next = next_in(unlogged.as_mut()?, &self.keys).transpose();
            unlogged.take_if(|_| !matches!(next, Some(Ok(_))));
            next
        }))
    }
}

impl fmt::Debug for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commit").field("number", &self.number).finish_non_exhaustive()
    }
}

fn writes_of<'a>(
    commit: log::Commit<'a>,
    keys: &'a ScopedKeys,
) -> impl Iterator<Item = (KeyBuffer, Option<Body<'a>>)> {
    let all = commit
        .groups()
        .flat_map(|group| group.writes().map(move |it| (joined(group.root, it.suffix), it.body)));
    all.filter(|(key, _)| keys.contains(key))
}

fn next_in(merge: &mut Merge, keys: &ScopedKeys) -> Result<Option<Mutation>> {
    while merge.advance()? {
        if keys.contains(merge.key()) {
            let malformed = || merge.damaged("an entry's key is malformed");
            return Mutation::of(merge.record()).ok_or_else(malformed).map(Some);
        }
    }
    Ok(None)
}
