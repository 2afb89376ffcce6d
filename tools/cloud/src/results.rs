//! The results of a query, from either place.

use std::fmt;
use std::iter::FusedIterator;

use kindred_db::internals::model::check_kind;
use kindred_db::{Cursor, Entity, Key, Model, Query, Result};

use crate::query::{OwnWrites, Stream};
use crate::remote::Reader;

/// An iterator over a query's results, all from one snapshot. After an error it gives nothing more.
///
/// On Datastore they are fetched as they are asked for: within an hour, or before their transaction ends.
#[must_use = "a query is of no use until its results are iterated"]
pub struct Results(Source);

enum Source {
    Local(kindred_db::Results),
    Remote { stream: Box<Stream>, has_kind: bool, has_failed: bool },
}

impl Results {
    pub(crate) fn local(results: kindred_db::Results) -> Self {
        Self(Source::Local(results))
    }

    pub(crate) fn remote(reader: Reader, query: &Query, own_writes: OwnWrites) -> Result<Self> {
        let stream = Stream::new(reader, query, own_writes)?.into();
        Ok(Self(Source::Remote {
            stream,
            has_kind: query.parts().kind.is_some(),
            has_failed: false,
        }))
    }

    /// The place after the last result that has been given. It suits a local store and Datastore alike.
    pub fn cursor(&self) -> Cursor {
        match &self.0 {
            Source::Local(results) => results.cursor(),
            Source::Remote { stream, .. } => stream.cursor(),
        }
    }

    #[doc(hidden)]
    pub fn has_reached_limit(&self) -> bool {
        match &self.0 {
            Source::Local(results) => results.has_reached_limit(),
            Source::Remote { stream, .. } => stream.has_reached_limit(),
        }
    }

    /// See [`kindred_db::Results::models`].
    pub fn models<M: Model>(self) -> Models<M> {
        Models(kindred_db::Models::new(self, |results, first| match &results.0 {
            Source::Local(results) => results.check_first::<M>(first),
            Source::Remote { has_kind: true, .. } => check_kind::<M>(&first.key),
            Source::Remote { .. } => Ok(()),
        }))
    }

    /// Gives each result's key.
    pub fn keys(self) -> impl FusedIterator<Item = Result<Key>> {
        self.map(|found| Ok(found?.key))
    }
}

impl Iterator for Results {
    type Item = Result<Entity>;

    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Source::Local(results) => results.next(),
            Source::Remote { has_failed: true, .. } => None,
            Source::Remote { stream, has_failed, .. } => {
                stream.next().inspect_err(|_| *has_failed = true).transpose()
            }
        }
    }
}

impl FusedIterator for Results {}

impl fmt::Debug for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").field("cursor", &self.cursor()).finish_non_exhaustive()
    }
}

/// A query's results as the type `M`, each with its key.
#[derive(Debug)]
#[must_use = "nothing is read until the models are iterated"]
pub struct Models<M>(kindred_db::Models<M, Results>);

impl<M> Models<M> {
    /// See [`Results::cursor`].
    pub fn cursor(&self) -> Cursor {
        self.0.entities().cursor()
    }
}

impl<M: Model> Iterator for Models<M> {
    type Item = Result<(Key, M)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl<M: Model> FusedIterator for Models<M> {}
