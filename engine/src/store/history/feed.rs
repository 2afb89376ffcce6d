//! Follows a store's commits as they are made.
//!
//! A feed raises a flag that says how far it has read, which needs no permission to write and ends with its process.
//! The owner then keeps the rest for it, within bounds, and never waits.
//!
//! The flag is a lock on the byte of the folder that its last commit numbers, so one call tells the owner whether
//! anyone is behind. A feed sleeps on the word in `LIVE`. It cannot say so, so the owner wakes that word once in
//! each millisecond that has a commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kindred_format::manifest::{Loss, SegmentRef};
use kindred_format::{CommitNumber, space};

use super::reader::{Next, Reader};
use crate::files::live::{LiveFile, Marks, Word};
use crate::files::manifest;
use crate::files::tail::LogTail;
use crate::fs::LockGuard;
use crate::store::Store;
use crate::tree::{Losses, Moment};
use crate::{Error, Result};

/// The owner wakes a feed for the first commit of each millisecond, so it looks for the others itself. Its pauses then
/// double up to the longest, which serves for an owner that cannot wake it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

const BATCH_TIME: Duration = Duration::from_micros(500);

/// A flag that lags only has a log kept for a little longer.
const FLAG_INTERVAL: Duration = Duration::from_millis(20);

const REPLACEMENT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Feed {
    pub store: Arc<Store>,
    reader: Reader,
    /// The last commit that is known to have been acknowledged.
    target: CommitNumber,
    flag: Flag,
    live: Option<LiveFile>,
    /// As they were when the manifest was last looked at for losses.
    marks: Option<Marks>,
    /// The damaged segments that the follower knows of.
    losses: Vec<SegmentRef>,
    pause: Duration,
    found_at: Instant,
    looked_for_replacement: Instant,
}

struct Flag {
    _raised: LockGuard,
    position: CommitNumber,
    since: Instant,
}

/// Where a commit's writes are.
pub(crate) enum Writes<'a> {
    /// The caller has to take its record.
    Logged(&'a mut LogTail),
    /// In the first run of the store as it was just afterwards.
    FirstRun(Moment),
}

impl Flag {
    fn raise(store: &Store, position: CommitNumber) -> Result<Self> {
        Ok(Self {
            _raised: store.folder.raise_follower(position)?,
            position,
            since: Instant::now(),
        })
    }
}

impl Feed {
    /// Starts after the commit `since`, or fails if the store cannot go on from there.
    pub fn new(store: &Arc<Store>, since: CommitNumber) -> Result<Self> {
        store.check_process()?;
        // A loss has no place among the commits, so nothing says that this follower has heard of one.
        Self::under(Flag::raise(store, since)?, store, since, &[])
    }

    /// The store as it is now, and a feed from there.
    pub fn with_moment(store: &Arc<Store>) -> Result<(Moment, Self)> {
        loop {
            let flag = Flag::raise(store, store.last_announced()?)?;
            let now = store.acknowledged()?.clone();
            match Self::under(flag, store, now.at, now.view.losses.all()) {
                // The owner had looked for flags just before.
                Err(Error::NotInHistory { .. }) if store.last_commit()? != now.at => {}
                feed => return Ok((now, feed?)),
            }
        }
    }

    fn under(flag: Flag, store: &Arc<Store>, since: CommitNumber, known: &[Loss]) -> Result<Self> {
        let mut reader = Reader::new(since);
        // The owner may be flushing a log already, having found no flag.
        reader.open_ahead(store)?;
        let target = store.last_announced()?;
        if since > target {
            return Err(store.never_had(since));
        } else if since < target {
            reader.peek(store, target)?;
        }
        Ok(Self {
            store: Arc::clone(store),
            reader,
            // So it looks for losses first.
            target: since,
            flag,
            live: None,
            marks: None,
            losses: known.iter().map(|loss| loss.segment.clone()).collect(),
            pause: SHORTEST_PAUSE,
            found_at: Instant::now(),
            looked_for_replacement: Instant::now(),
        })
    }

    /// The last commit that it has given.
    pub fn position(&self) -> CommitNumber {
        self.reader.position
    }

    /// The next commit, of those that the last [wait](Self::wait) has found.
    pub fn next(&mut self) -> Result<Option<(CommitNumber, Writes<'_>)>> {
        if self.position() == self.target {
            return Ok(None);
        }
        self.move_flag(FLAG_INTERVAL)?;
        let store = &self.store;
        Ok(Some(match self.reader.peek(store, self.target)? {
            Next::Logged(number) => (number, Writes::Logged(self.reader.step_onto(number))),
            Next::Unlogged(base) => {
                let view = store.read_base(&base).and_then(|base| store.view_of(&base));
                let mut view = view.map_err(|fault| match fault.is_missing_file() {
                    true => store.not_in_history(format!(
                        "no longer has commit {}; start again from a snapshot",
                        base.last
                    )),
                    false => fault,
                })?;
                store.read_catalog(&mut view, base.last)?;
                self.reader = Reader::new(base.last);
                let (view, at) = (Arc::new(view).into(), base.last);
                (at, Writes::FirstRun(Moment { view, at, unix_micros: i64::MIN }))
            }
        }))
    }

    /// Waits until there is a commit to give, and says whether one has come in `time`.
    pub fn wait(&mut self, time: Duration) -> Result<bool> {
        self.store.check_process()?;
        if self.position() < self.target {
            return Ok(true);
        }
        // A busy store is read in batches, which leaves the cores and the shared word to its writers.
        let start = Instant::now();
        std::thread::sleep((self.found_at + BATCH_TIME).saturating_duration_since(start).min(time));
        loop {
            // Read first, so that a commit which the look below misses cuts the sleep short.
            let seen = self.live.as_ref().map(|live| live.get(Word::Acknowledged)).transpose()?;
            if self.look_for_commits()? {
                return Ok(true);
            }
            self.move_flag(if self.pause > SHORTEST_PAUSE {
                Duration::ZERO
            } else {
                FLAG_INTERVAL
            })?;
            let pause = self.pause.min(time.saturating_sub(start.elapsed()));
            match self.live.as_ref().zip(seen) {
                _ if pause.is_zero() => return Ok(false),
                Some((live, seen)) => live.await_commit(seen, pause),
                None => std::thread::sleep(pause),
            }
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
    }

    fn look_for_commits(&mut self) -> Result<bool> {
        self.look_for_losses()?;
        let last = self.store.last_announced()?;
        if last < self.position() {
            return Err(self.store.never_had(self.position()));
        } else if last > self.position() {
            (self.target, self.pause, self.found_at) = (last, SHORTEST_PAUSE, Instant::now());
        } else if self.looked_for_replacement.elapsed() >= REPLACEMENT_INTERVAL {
            self.look_for_replacement()?;
        }
        Ok(self.position() < self.target)
    }

    fn move_flag(&mut self, interval: Duration) -> Result<()> {
        if self.flag.position < self.position() && self.flag.since.elapsed() >= interval {
            self.flag = Flag::raise(&self.store, self.position())?;
        }
        Ok(())
    }

    /// Fails once for each loss of entities, since the commits no longer add up to the store.
    fn look_for_losses(&mut self) -> Result<()> {
        let (store, folder) = (&self.store, &self.store.folder);
        if self.live.is_none() {
            self.live = LiveFile::open(folder, store.options.read_mode)?;
        }
        let marks = self.live.as_ref().map_or(Ok(Marks::default()), LiveFile::marks)?;
        if self.marks.is_some_and(|known| known.has_layout_of(marks)) {
            return Ok(());
        }
        let losses = store
            .with_manifest(|it, _| Ok(Losses::new(it.damage.losses.clone(), folder.path())))?;
        for loss in losses.all() {
            let range = loss.ranges.iter().find(|range| range.space() == space::ENTITIES);
            if let Some(range) = range.filter(|_| !self.losses.contains(&loss.segment)) {
                self.losses.push(loss.segment.clone());
                return Err(Error::lost(losses.file_of(loss), range, &[]));
            }
        }
        self.marks = Some(marks);
        Ok(())
    }

    /// Fails if the store has been removed, or another has taken its path. No commit would ever come then.
    fn look_for_replacement(&mut self) -> Result<()> {
        let held = &self.store.folder;
        let [before, by_path, after] = [held, &held.by_path(), held].map(manifest::header);
        let is_removed = self.live.as_ref().is_some_and(|live| live.check_present().is_err());
        if is_removed || before == after && by_path.is_some() && by_path != before {
            return Err(self.store.not_in_history(
                "has been removed or replaced since it was opened; open it again".into(),
            ));
        }
        self.looked_for_replacement = Instant::now();
        Ok(())
    }
}
