//! The results of a query.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use kindred_format::key::Key;

use super::{Model, model};
use crate::meter::{Call, Timer};
use crate::query::{Cursor, Execution, Explanation, Purpose, Query, Source};
use crate::{Entity, Error, Result};

/// An iterator over a query's results, all from one snapshot. After an error it gives nothing more.
///
/// Results are found as they are asked for, except where they must be sorted first. Like a
/// [`Scan`](crate::Scan), it holds no lock and may outlive its store.
#[must_use = "a query reads nothing until its results are iterated"]
pub struct Results {
    pub(super) execution: Box<Execution>,
    /// Until the first result.
    timer: Option<Timer>,
    /// Where the results stood before an error, after which the execution is in no known state.
    failed_at: Option<Cursor>,
}

impl Results {
    #[inline]
    pub(super) fn new(query: &Query, source: Source, budget_bytes: u64) -> Result<Self> {
        let timer = Some(source.moment.view.meters.start(Call::Query));
        let execution = Execution::new(query, source, budget_bytes, Purpose::Listing)?;
        Ok(Self { execution, timer, failed_at: None })
    }

    /// The place after the last result that has been given or that the offset has passed over.
    /// Before any, it is the place at which the query starts.
    pub fn cursor(&self) -> Cursor {
        self.failed_at.clone().unwrap_or_else(|| self.execution.cursor())
    }

    /// Passes over the results that the offset leaves out, if that has yet to be done, and says how many there were.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn skip_offset(&mut self) -> Result<u64> {
        match self.failed_at {
            Some(_) => Ok(self.execution.skipped()),
            None => self.execution.pass_offset().map_err(|error| self.fail(error)),
        }
    }

    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn has_reached_limit(&self) -> bool {
        self.execution.has_reached_limit()
    }

    /// The plan, and what has been read until now.
    pub fn explain(&self) -> Explanation {
        self.execution.explain()
    }

    /// Keeps the results of `M`'s kind, and loads each as an `M`. It fails if the query is of another kind,
    /// or [selects](crate::Query::select) less than `M` has.
    pub fn models<M: Model>(self) -> Models<M> {
        Models::new(self, Self::check_first::<M>)
    }

    #[doc(hidden)]
    pub fn check_first<M: Model>(&self, first: &Entity) -> Result<()> {
        let saved = || model::encode(&first.key, &first.to_model::<M>().ok()?).ok();
        self.execution.kind().map_or(Ok(()), |_| model::check_kind::<M>(&first.key))?;
        self.execution.check_marks(first, saved)
    }

    /// Gives each result's key. With [`keys_only`](crate::Query::keys_only), less is read.
    pub fn keys(self) -> impl FusedIterator<Item = Result<Key>> {
        self.map(|found| Ok(found?.key))
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        self.failed_at = Some(self.execution.cursor_before_failure());
        error
    }
}

impl Iterator for Results {
    type Item = Result<Entity>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.failed_at.is_some() {
            return None;
        }
        let next = self.execution.next_entity().map_err(|error| self.fail(error));
        if let Some(timer) = self.timer.take().filter(|_| next.is_ok()) {
            self.execution.meters().stop(timer);
        }
        next.transpose()
    }
}

impl FusedIterator for Results {}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("cursor", &self.cursor()).finish_non_exhaustive()
    }
}

/// The entities of `M`'s kind that a query or a [`Scan`](crate::Scan) gives, as that type and each with its key.
/// An entity that does not fit the type gives an error, and the others still follow.
#[derive(Debug)]
#[must_use = "nothing is read until the models are iterated"]
pub struct Models<M, I = Results> {
    entities: I,
    /// What the first entity must pass, until it has come.
    check: Option<fn(&I, &Entity) -> Result<()>>,
    is_refused: bool,
    model: PhantomData<fn() -> M>,
}

impl<M> Models<M> {
    /// See [`Results::cursor`].
    pub fn cursor(&self) -> Cursor {
        self.entities.cursor()
    }
}

impl<M, I> Models<M, I> {
    #[doc(hidden)]
    pub fn entities(&self) -> &I {
        &self.entities
    }
}

impl<M: Model, I> Models<M, I> {
    #[doc(hidden)]
    pub fn new(entities: I, check: fn(&I, &Entity) -> Result<()>) -> Self {
        Self { entities, check: Some(check), is_refused: false, model: PhantomData }
    }

    fn step(
        &mut self,
        next: impl Fn(&mut I) -> Option<Result<Entity>>,
    ) -> Option<Result<(Key, M)>> {
        while !self.is_refused {
            let loaded = next(&mut self.entities)?.and_then(|entity| {
                let checked =
                    self.check.take().map_or(Ok(()), |check| check(&self.entities, &entity));
                checked.inspect_err(|_| self.is_refused = true)?;
                let model =
                    (entity.key.kind() == M::KIND).then(|| entity.to_model()).transpose()?;
                Ok(model.map(|model| (entity.key, model)))
            });
            if let Some(loaded) = loaded.transpose() {
                return Some(loaded);
            }
        }
        None
    }
}

impl<M: Model, I: Iterator<Item = Result<Entity>>> Iterator for Models<M, I> {
    type Item = Result<(Key, M)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(I::next)
    }
}

impl<M: Model, I: DoubleEndedIterator<Item = Result<Entity>>> DoubleEndedIterator for Models<M, I> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(I::next_back)
    }
}

impl<M: Model, I: FusedIterator<Item = Result<Entity>>> FusedIterator for Models<M, I> {}
