//! Queries on Datastore, with Kindred's meaning.
//!
//! As in the engine, a plan only finds candidates, and the engine's own evaluator decides which of them match and
//! where they stand. The plan leaves to Datastore each filter that loses no result there, and the order where it is the same.

mod aggregate;
mod candidates;
mod operands;
mod plan;
mod profile;
mod stream;

pub use self::aggregate::aggregate;
pub use self::stream::{OwnWrites, Stream};
