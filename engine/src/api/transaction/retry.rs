//! Runs a closure as a transaction until it commits.
//!
//! Optimism alone lets a transaction lose again and again. So after a few conflicts it takes the
//! turns of its groups before its snapshot, and other committers keep off them until it is applied.
//! If it then goes to other groups and loses there, it takes a turn on them all.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{State, Transaction};
use crate::api::{Confinement, Db};
use crate::commit::{GroupHash, Priority};
use crate::store::Store;
use crate::{CommitNumber, Durability, Error, Result};

const CONFLICTS_BEFORE_TURNS: u32 = 2;

/// A turn on some groups yields to one on all, so a transaction that keeps meeting those takes one too.
const CONFLICTS_BEFORE_TURN_ON_ALL: u32 = 8;

/// A turn lasts at least this long, which outlasts most delays in scheduling a thread.
const MIN_TURN: Duration = Duration::from_millis(100);

/// A turn that proved too short is doubled, up to this. The closure may be waiting for a writer that
/// waits for the turn, and then only its expiry lets either go on.
const MAX_GROWN_TURN: Duration = Duration::from_secs(2);

/// A thread that loses again within so many transactions steps aside for a while. Threads that fight over
/// a few groups do less together than one does alone, since they keep taking its memory from each other.
const WINS_TO_BE_CALM: u32 = 16;

thread_local!(static WINS: Cell<u32> = const { Cell::new(WINS_TO_BE_CALM) });

impl Db {
    /// Runs `work` in a transaction and commits it, running it again after each conflict.
    ///
    /// If `work` returns an error or panics, the transaction is rolled back. The error can be of
    /// the caller's own type, if Kindred's converts into it. Since `work` may run several times, it
    /// should do nothing outside the transaction that cannot be repeated, and should not write
    /// through the `Db`: that is another commit, with which it may conflict each time.
    ///
    /// A transaction that keeps losing gets its groups to itself for a while, so contention slows it
    /// down and does not make it fail. [`Options::max_retries`](crate::Options::max_retries) is the
    /// limit behind that. Other writers of those groups wait meanwhile, so `work` should not wait for one. If `work` itself commits or rolls back, its result is given as it is.
    ///
    /// With [transactions switched off](crate::Options::transactions), `work` runs once, and each of its
    /// writes stays whatever follows.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Properties};
    /// #[derive(Debug, thiserror::Error)]
    /// enum Refusal {
    ///     #[error("only {0} seats are left")]
    ///     SoldOut(i64),
    ///     #[error(transparent)]
    ///     Store(#[from] kindred_db::Error),
    /// }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let show = db.put(&Key::name("Show", "tosca")?, &Properties::new().with("seats", 3))?;
    /// let book = |wanted: i64| {
    ///     db.transact(|tx| {
    ///         let seats = tx.get(&show)?.and_then(|show| show.get_i64("seats")).unwrap_or(0);
    ///         if seats < wanted {
    ///             return Err(Refusal::SoldOut(seats));
    ///         }
    ///         tx.put(&show, &Properties::new().with("seats", seats - wanted))?;
    ///         Ok(seats - wanted)
    ///     })
    /// };
    /// assert_eq!(book(2)?, 1);
    /// assert!(matches!(book(2), Err(Refusal::SoldOut(1))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn transact<T, E: From<Error>>(
        &self,
        mut work: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.store.options.transactions {
            run(
                &self.store,
                || Transaction::begin_real(self.lend_store(), &self.confinement, false),
                work,
            )
            .map(|(value, _)| value)
        } else {
            work(&mut self.begin()?)
        }
    }
}

/// Runs one of the store's own calls as a transaction, whatever the rules and the options allow users.
pub fn as_one_commit<T>(
    store: &Arc<Store>,
    confinement: &Confinement,
    work: impl FnMut(&mut Transaction) -> Result<T>,
) -> Result<T> {
    let begin = || {
        let mut tx = Transaction::begin_real(Arc::clone(store).into(), confinement, false)?;
        if let State::Open(work) = &mut tx.state {
            work.is_classic = false;
        }
        Ok(tx)
    };
    run(store, begin, work).map(|(value, _)| value)
}

/// Like [`Db::transact`], and gives the commit's number too. With `reads_everything`, a change to any entity
/// is a conflict, so what `work` reads through the `Db` is part of the transaction.
#[cfg(feature = "internals")]
pub fn transact_numbered<T, E: From<Error>>(
    db: &Db,
    reads_everything: bool,
    work: impl FnMut(&mut Transaction) -> Result<T, E>,
) -> Result<(T, CommitNumber), E> {
    let begin = || {
        let mut tx = Transaction::begin_real(db.lend_store(), &db.confinement, false)?;
        if let State::Open(work) = &mut tx.state {
            work.reads_everything = reads_everything;
            if reads_everything {
                // The `Db` shows only what is acknowledged, and must not be behind the snapshot.
                db.store.confirm(work.ended().seen)?;
            }
        }
        Ok(tx)
    };
    run(&db.store, begin, work)
}

/// The number is zero if `work` has ended the transaction itself.
fn run<T, E: From<Error>>(
    store: &Store,
    begin: impl Fn() -> Result<Transaction>,
    mut work: impl FnMut(&mut Transaction) -> Result<T, E>,
) -> Result<(T, CommitNumber), E> {
    // `None` stands for all groups.
    let mut contested = Some(SmallVec::<[GroupHash; 4]>::new());
    let mut turn_length = MIN_TURN;
    let (mut conflicts, mut may_retry_for_space) = (0, store.options.max_retries > 0);
    loop {
        let turns = (conflicts >= CONFLICTS_BEFORE_TURNS)
            .then(|| store.take_turns(contested.as_deref(), turn_length))
            .transpose()?;
        let priority = if turns.is_some() { Priority::HasTurn } else { Priority::Ordinary };
        let start = (conflicts > 0).then(Instant::now);
        let mut tx = begin()?;
        let value = match work(&mut tx) {
            Ok(value) => value,
            Err(error) => {
                drop(turns);
                tx.rollback()?;
                return Err(error);
            }
        };
        let Some((attempt, applied, timer)) = tx.apply(priority) else {
            return Ok((value, CommitNumber::ZERO));
        };
        drop(turns);
        // Its own snapshot has kept space from being freed, which the next attempt does before it has one.
        if applied.as_ref().is_err_and(Error::is_disk_full)
            && store.is_space_held_up()
            && std::mem::take(&mut may_retry_for_space)
        {
            tx.end();
            continue;
        }
        // Nothing of a lost attempt reaches the caller, so it need not wait for any sync.
        if !applied.as_ref().is_err_and(Error::is_overtaken)
            || conflicts == store.options.max_retries
        {
            WINS.set(WINS.get().saturating_add(1));
            return Ok((value, tx.conclude(applied, timer)?));
        }
        conflicts += 1;
        let touched = attempt.group_hashes();
        let has_strayed =
            |own: &[GroupHash]| touched.iter().any(|hash| own.binary_search(hash).is_err());
        let was_covered =
            priority == Priority::HasTurn && !contested.as_deref().is_some_and(has_strayed);
        let needs_all = priority == Priority::HasTurn && !was_covered
            || conflicts >= CONFLICTS_BEFORE_TURN_ON_ALL
            || attempt.reads_beyond_groups();
        contested = contested.filter(|_| !needs_all).and(Some(touched));
        turn_length = turn_length.max(match start {
            Some(_) if was_covered => MAX_GROWN_TURN.min(2 * turn_length),
            Some(start) => 4 * start.elapsed(),
            None => MIN_TURN,
        });
        tx.end();
        // Those who wait for syncs keep out of each other's way as it is.
        if WINS.replace(0) < WINS_TO_BE_CALM
            && conflicts == 1
            && store.options.durability == Durability::Buffered
        {
            store.groups.turns.step_aside();
        }
    }
}
