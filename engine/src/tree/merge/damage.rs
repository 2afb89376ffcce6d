//! Takes a walk round damage that can be healed, and ends it with an error where entries are lost.
//!
//! A loss cuts the walk's range short, so all before it is still given, and no step pays for the chance of one.

use std::path::PathBuf;

use kindred_format::key::stored;
use kindred_format::manifest::Loss;
use kindred_format::segment::salvage::LostRange;

use super::{Merge, Scope, Source};
use crate::record::{Direction, KeyBuffer, KeyRange};
use crate::tree::Losses;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Obstacles {
    /// Until the walk starts.
    recorded: Losses,
    /// The loss at which the range has been cut short, or one that has been passed.
    met: Option<Box<Error>>,
    passes: bool,
}

impl Obstacles {
    /// Fails if the end that the walk has come to is not the true one.
    #[inline]
    pub fn check_end(&self) -> Result<()> {
        match &self.met {
            Some(loss) if !self.passes => Err(Error::clone(loss)),
            _ => Ok(()),
        }
    }
}

impl Merge {
    pub(in crate::tree) fn add_losses(&mut self, losses: &Losses) {
        self.obstacles.recorded = losses.clone();
    }

    /// Has it walk through the ranges that the store has set aside, and give whatever versions it finds there.
    /// A loss that has not been recorded is still an error.
    #[must_use]
    pub fn past_recorded_losses(mut self) -> Self {
        self.obstacles.recorded = Losses::default();
        self.skipping.stop_teaching();
        self
    }

    /// The same for every loss. [`passed_loss`](Self::passed_loss) then tells of one.
    #[must_use]
    pub fn past_losses(mut self) -> Self {
        self.obstacles.passes = true;
        self.skipping.stop_teaching();
        self
    }

    /// A loss that the walk has passed, or would if it went on.
    pub fn passed_loss(&self) -> Option<Error> {
        self.obstacles.met.as_deref().cloned()
    }

    #[inline]
    pub(super) fn stop_before_recorded_losses(&mut self) {
        if !self.obstacles.recorded.is_empty() {
            let losses = std::mem::take(&mut self.obstacles.recorded);
            for loss in losses.all() {
                self.stop_before(loss, &KeyRange::all(), losses.file_of(loss));
            }
        }
    }

    /// Has the run at `source`, whose step has failed, take that step through a stand-in.
    #[cold]
    #[inline(never)]
    pub(super) fn go_round(&mut self, source: usize, mut fault: Error) -> Result<bool> {
        loop {
            let Source::Run(cursor) = &mut self.sources[source] else { return Err(fault) };
            let (stand_in, rest) = cursor.take_stand_in(&self.scope, fault)?;
            // The step may go on to another part, and fail there.
            let stepped = cursor.resume(&self.scope);
            if let Some(loss) = &stand_in.loss {
                self.stop_before(loss, &rest, stand_in.path().into());
            }
            match stepped {
                Err(next) => fault = next,
                stepped => return stepped,
            }
        }
    }

    /// Cuts the range short at the first of the keys of `loss` that lie `within` and that the walk is for.
    #[cold]
    fn stop_before(&mut self, loss: &Loss, within: &KeyRange, file: PathBuf) {
        let (Scope { range, direction, kind, .. }, group) = (&self.scope, self.scope.group());
        let matters = |lost: &&LostRange| {
            kind.as_ref().is_none_or(|kind| lost.may_hold_kind(kind))
                && group.is_none_or(|root| lost.may_hold_group(root.bytes, root.hash))
        };
        let within = range.intersection(within);
        let mut ranges = loss.overlapping(&within.start, &within.end).iter().filter(matters);
        let first =
            if *direction == Direction::Forward { ranges.next() } else { ranges.next_back() };
        let Some(lost) = first else { return };
        let partition = stored::split(&range.start).map(|(partition, _)| partition);
        let partition = partition.filter(|partition| range.end.starts_with(partition));
        self.obstacles.met = Some(Error::lost(file, lost, partition.unwrap_or_default()).into());
        if self.obstacles.passes {
            return;
        }
        let KeyRange { start, end } = &mut self.scope.range;
        match self.scope.direction {
            Direction::Forward => *end = within.start.max(KeyBuffer::from_slice(&lost.start)),
            Direction::Backward => *start = within.end.min(KeyBuffer::from_slice(&lost.end)),
        }
        for source in &mut self.sources {
            if let Source::Run(cursor) = source {
                cursor.outlasts_range = true;
            }
        }
    }
}
