//! Reads the store as it was: the last base before that point, and the commits from there on.

use std::fmt;
use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::catalog::SETTINGS_KEY;
use kindred_format::entity::Timestamp;
use kindred_format::manifest::{LogRef, Manifest};

use super::reader::{Next, Reader};
use crate::store::Store;
use crate::store::load::Opened;
use crate::tree::{Losses, Moment, View};
use crate::{Error, Result};

/// A point in the history of a store. A [`CommitNumber`] and a [`Timestamp`] each convert into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Point {
    /// Just after this commit, which the store must have made.
    Commit(CommitNumber),
    /// After the last commit that had been made by this time.
    Time(Timestamp),
}

impl Point {
    /// No commit that it includes has a higher number.
    #[doc(hidden)]
    pub fn bound(self) -> CommitNumber {
        match self {
            Self::Commit(number) => number,
            Self::Time(time) => CommitNumber::new(time.unix_micros().try_into().unwrap_or(0)),
        }
    }
}

impl From<CommitNumber> for Point {
    fn from(number: CommitNumber) -> Self {
        Self::Commit(number)
    }
}

impl From<Timestamp> for Point {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(time) => time.fmt(f),
            Self::Commit(number) => match number.time() {
                Some(time) => write!(f, "commit {number} ({time})"),
                None => write!(f, "commit {number}"),
            },
        }
    }
}

impl Store {
    pub fn moment_at(&self, point: Point) -> Result<Moment> {
        let (last, bound) = (self.last_announced()?, point.bound());
        let unix_micros = match point {
            Point::Commit(number) if number > last => return Err(self.never_had(number)),
            Point::Time(time) if bound > last.max(CommitNumber::new(self.folder.unix_micros())) => {
                return Err(
                    self.not_in_history(format!("has no state at {time}, which is in the future"))
                );
            }
            _ => bound.get().cast_signed(),
        };
        let (view, at) = self.with_manifest(|manifest, _| {
            let last = last.max(manifest.flushed);
            let mut bases = manifest.history.steps.iter().filter(|step| step.is_base());
            let found = match bases.rfind(|base| base.last <= bound) {
                _ if manifest.flushed <= bound => self.replay_until(manifest, point, last),
                Some(base) => match self
                    .read_base(base)
                    .and_then(|base| self.replay_until(&base, point, last))
                {
                    Err(gone) if gone.is_missing_file() => Ok(None),
                    other => other,
                },
                None => Ok(None),
            };
            found?.ok_or_else(|| self.not_kept(manifest, point))
        })?;
        Ok(Moment { view: Arc::new(view).into(), at, unix_micros })
    }

    /// The store at `point`, and its last commit then, unless the history does not lead there from `base`.
    fn replay_until(
        &self,
        base: &Manifest,
        point: Point,
        last: CommitNumber,
    ) -> Result<Option<(View, CommitNumber)>> {
        let (mut view, mut reader, bound) =
            (self.view_of(base)?, Reader::new(base.flushed), point.bound());
        // The commits of many small logs share a table.
        let mut first_log = None::<LogRef>;
        while reader.position < bound.min(last) {
            let number = match reader.peek(self, last) {
                Ok(Next::Logged(number)) if number <= bound => number,
                Ok(Next::Unlogged(base)) if base.last <= bound => return Ok(None),
                Ok(_) => break,
                Err(Error::NotInHistory { .. }) => return Ok(None),
                Err(other) => return Err(other),
            };
            let log = reader.step_onto(number);
            let (id, commit) = (*first_log.get_or_insert(log.id), log.take()?);
            self.make_table(&mut view, id, commit)?;
            view.tables[0].apply(number, commit);
        }
        match (point, reader.position) {
            (Point::Commit(number), at) if at != number => Err(self.not_in_history(format!(
                "has no commit {number}; the last before that is {}",
                Point::Commit(at)
            ))),
            // Before the first commit there was no store, and those of release 1.0 have no times.
            (_, CommitNumber::ZERO) => Ok(None),
            (Point::Time(_), at) if at.time().is_none() => Ok(None),
            (_, at) => self.read_catalog(&mut view, at).map(|_| Some((view, at))),
        }
    }

    /// A view of the segments of `manifest` alone. They are opened afresh, since more of each may be live than is now.
    pub(super) fn view_of(&self, manifest: &Manifest) -> Result<View> {
        let now = View::clone(&*self.view()?);
        Ok(View {
            tables: Vec::new(),
            runs: self.open_runs(manifest, &mut Opened::new())?,
            flushed: manifest.flushed,
            losses: Losses::new(manifest.damage.losses.clone(), &now.folder),
            dead_ranges: Arc::default(),
            ..now
        })
    }

    fn not_kept(&self, manifest: &Manifest, point: Point) -> Error {
        let keeps_any = !self.view.load().settings.history.is_zero();
        let way_out = match manifest.history.oldest(manifest.flushed) {
            _ if !keeps_any => "it keeps no history, which `kindred configure STORE --history 7d` changes from now on".into(),
            oldest if oldest > point.bound() && oldest.time().is_some() => {
                format!("its history reaches back to {}", Point::Commit(oldest))
            }
            _ => "`kindred stats` shows how far back its history reaches".into(),
        };
        self.not_in_history(format!("does not have its state at {point}; {way_out}"))
    }

    pub(in crate::store) fn history_since(&self) -> Option<Timestamp> {
        let view = self.view().ok().filter(|view| !view.settings.history.is_zero())?;
        // A history that is as old as its store starts with no commit, and this one was among its first.
        let configured = || self.acknowledged().ok()?.version(SETTINGS_KEY).ok()??.time();
        view.past.oldest.time().or_else(configured)
    }

    /// The commit from which on the store can give all later ones.
    #[cfg(feature = "internals")]
    pub fn start_of_changes(&self) -> Result<CommitNumber> {
        self.with_manifest(|Manifest { history, flushed, .. }, _| {
            Ok(history.leading_to(*flushed).first().map_or(*flushed, |step| step.follows))
        })
    }
}
