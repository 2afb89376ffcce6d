//! Queries: what is asked, how it is planned, and how it is run.
//!
//! Each result has a *position*: the codes of its sort values and its key, inverted where the order
//! descends. Results come in byte order of position, and a cursor is a position. The evaluator
//! defines positions, and a plan only finds candidates for it, so no result depends on the plan.

mod builder;
mod change;
mod compile;
mod cursor;
mod evaluate;
mod explain;
pub(crate) mod figures;
mod filter;
pub(crate) mod gql;
mod intervals;
#[cfg(feature = "internals")]
pub(crate) mod judge;
mod metadata;
mod mixture;
#[cfg(feature = "internals")]
pub(crate) mod parts;
mod pattern;
mod plan;
mod position;
mod recheck;
mod run;
mod source;

pub use self::builder::Query;
pub use self::change::Change;
pub use self::cursor::Cursor;
pub use self::explain::Explanation;
pub use self::figures::Aggregate;
pub(crate) use self::figures::{Summary, aggregate};
pub use self::filter::{Filter, Op};
pub use self::gql::{Gql, Statement};
pub(crate) use self::metadata::{kinds, namespaces};
pub(crate) use self::plan::Choice;
pub(crate) use self::recheck::Asked;
pub(crate) use self::run::{Execution, Purpose, without_lost_indexes};
pub(crate) use self::source::Source;

#[cold]
pub(crate) fn invalid(reason: impl Into<String>) -> crate::Error {
    crate::Error::InvalidQuery { reason: reason.into() }
}
