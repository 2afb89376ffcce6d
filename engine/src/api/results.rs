//! The results of a query.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use kindred_format::key::Key;

use super::Model;
use crate::query::{Cursor, Execution, Explanation};
use crate::{Entity, Error, Result};

/// An iterator over a query's results, all from one snapshot. After an error it gives nothing more.
///
/// Results are found as they are asked for, except where they must be sorted first. Like a
/// [`Scan`](crate::Scan), it holds no lock and may outlive its store.
#[must_use = "a query reads nothing until its results are iterated"]
pub struct Results {
    execution: Execution,
    /// Where the results stood before an error, after which the execution is in no known state.
    failed_at: Option<Cursor>,
}

impl Results {
    #[inline]
    pub(super) fn new(execution: Execution) -> Self {
        Self { execution, failed_at: None }
    }

    /// The place after the last result that has been given or that the offset has passed over.
    /// Before any, it is the place at which the query starts.
    pub fn cursor(&self) -> Cursor {
        self.failed_at.clone().unwrap_or_else(|| self.execution.cursor())
    }

    /// Passes over the results that the query's offset leaves out, if that has yet to be done, and
    /// says how many there were.
    pub fn skip_offset(&mut self) -> Result<u64> {
        match self.failed_at {
            Some(_) => Ok(self.execution.skipped()),
            None => self.execution.pass_offset().map_err(|error| self.fail(error)),
        }
    }

    /// Whether as many results have been given as the query's limit allows, so that more may follow.
    pub fn has_reached_limit(&self) -> bool {
        self.execution.has_reached_limit()
    }

    /// The plan, and what has been read until now.
    pub fn explain(&self) -> Explanation {
        self.execution.explain()
    }

    /// Loads each result as an `M`. After [`select`](crate::Query::select), optional fields that were
    /// not selected are empty, so saving such a model would erase them.
    pub fn models<M: Model>(self) -> Models<M> {
        Models { results: self, model: PhantomData }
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
        self.execution.next_entity().map_err(|error| self.fail(error)).transpose()
    }
}

impl FusedIterator for Results {}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("cursor", &self.cursor()).finish_non_exhaustive()
    }
}

/// A query's results as the type `M`, each with its key. An entity that does not fit the type gives
/// an error, and the others still follow.
#[derive(Debug)]
#[must_use = "a query reads nothing until its results are iterated"]
pub struct Models<M> {
    results: Results,
    model: PhantomData<fn() -> M>,
}

impl<M> Models<M> {
    /// See [`Results::cursor`].
    pub fn cursor(&self) -> Cursor {
        self.results.cursor()
    }
}

impl<M: Model> Iterator for Models<M> {
    type Item = Result<(Key, M)>;

    fn next(&mut self) -> Option<Self::Item> {
        let found = self.results.next()?;
        Some(found.and_then(|entity| entity.to_model().map(|model| (entity.key, model))))
    }
}

impl<M: Model> FusedIterator for Models<M> {}
