//! Walks all spans of a plan as one, in order of rank.

use super::Context;
use super::walk::Walk;
use crate::Result;
use crate::query::cursor::Gap;

pub(super) struct Candidates {
    pub walks: Vec<Walk>,
    /// The walks that stand on a candidate, with the lowest rank last.
    standing: Vec<usize>,
    is_started: bool,
}

impl Candidates {
    pub fn new(context: &Context, start: &Gap) -> Self {
        let accesses = context.plan.accesses.iter().enumerate();
        let spans = accesses
            .flat_map(|(number, access)| (0..access.spans.len()).map(move |span| (number, span)));
        let walks = spans.map(|(access, span)| Walk::new(context, access, span)).collect();
        let mut candidates = Self { walks, standing: Vec::new(), is_started: false };
        candidates.seek(context, start);
        candidates
    }

    /// Starts again from about `gap`.
    pub fn seek(&mut self, context: &Context, gap: &Gap) {
        let values = context.query.order.split(&gap.position).unwrap_or_default();
        let is_after = gap.is_after && (gap.position.is_empty() || !values.is_empty());
        self.walks.iter_mut().for_each(|walk| walk.seek(context, &values, is_after));
        self.standing.clear();
        self.is_started = false;
    }

    #[inline]
    pub fn current(&self) -> &Walk {
        &self.walks[self.standing[self.standing.len() - 1]]
    }

    /// Steps onto the next candidate, if there is one.
    #[inline]
    pub fn advance(&mut self, context: &Context) -> Result<bool> {
        if !std::mem::replace(&mut self.is_started, true) {
            (0..self.walks.len()).rev().try_for_each(|walk| self.step(context, walk))?;
        } else if let ([only], [_]) = (&mut self.walks[..], &self.standing[..]) {
            if !only.advance(context)? {
                self.standing.clear();
            }
        } else if let Some(walk) = self.standing.pop() {
            self.step(context, walk)?;
        }
        Ok(!self.standing.is_empty())
    }

    #[inline]
    fn step(&mut self, context: &Context, walk: usize) -> Result<()> {
        if self.walks[walk].advance(context)? {
            let rank = |walk: usize| &self.walks[walk].candidate.rank;
            let place = self.standing.partition_point(|&other| rank(other) >= rank(walk));
            self.standing.insert(place, walk);
        }
        Ok(())
    }
}
