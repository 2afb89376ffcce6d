//! One figure, and what is kept of the values while it is worked out.

use std::cmp::Ordering;
use std::fmt;

use kindred_format::entity::{Properties, Property, Value};

use super::sum::Sum;

/// One figure about a query's results, for [`Db::aggregate`](crate::Db::aggregate) or
/// [`Query::figure`](crate::Query::figure).
///
/// A figure of a property takes every value under it, in arrays too, except null.
///
/// Sums and averages fail at a value that is no number. Under Datastore's collation they pass over it.
/// A duration counts as its seconds, and a NaN makes them NaN.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// The number of results.
    Count,
    /// The same, except that counting stops at this number.
    CountUpTo(u64),
    /// An integer if all the values are and it fits. With decimals among them it is the exact text, which
    /// [`Value::to_serde`] reads. With a double it is a double. Of no values it is 0.
    Sum(String),
    /// A double, or null if there are no values.
    Average(String),
    /// The least value, or null if there are none.
    Min(String),
    /// The greatest value, or null if there are none.
    Max(String),
    /// The number of values.
    CountOf(String),
    /// The number of different values.
    CountDistinct(String),
}

impl Aggregate {
    /// The property that it is about.
    pub fn property(&self) -> Option<&str> {
        match self {
            Self::Count | Self::CountUpTo(_) => None,
            Self::Sum(name) | Self::Average(name) | Self::Min(name) | Self::Max(name) => Some(name),
            Self::CountOf(name) | Self::CountDistinct(name) => Some(name),
        }
    }
}

/// As in GQL.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count => f.write_str("COUNT(*)"),
            Self::CountUpTo(most) => write!(f, "COUNT_UP_TO({most})"),
            Self::Sum(name) => write!(f, "SUM({name})"),
            Self::Average(name) => write!(f, "AVG({name})"),
            Self::Min(name) => write!(f, "MIN({name})"),
            Self::Max(name) => write!(f, "MAX({name})"),
            Self::CountOf(name) => write!(f, "COUNT({name})"),
            Self::CountDistinct(name) => write!(f, "COUNT(DISTINCT {name})"),
        }
    }
}

pub(super) enum Tally {
    Count(u64),
    Sum(Sum),
    Extreme(Extreme),
}

/// The least or the greatest value so far.
pub(super) struct Extreme {
    /// How a value that replaces it compares with it.
    wanted: Ordering,
    /// Empty while there is none.
    code: Vec<u8>,
    /// The value, under no name.
    held: Properties,
}

impl Extreme {
    #[inline]
    pub fn add(&mut self, code: &[u8], value: Property<'_>) {
        if self.code.is_empty() || code.cmp(&self.code) == self.wanted {
            code.clone_into(&mut self.code);
            self.held = Properties::from([("", value)]);
        }
    }
}

impl Tally {
    pub fn new(aggregate: &Aggregate) -> Self {
        let extreme =
            |wanted| Self::Extreme(Extreme { wanted, code: Vec::new(), held: Properties::new() });
        match aggregate {
            Aggregate::Sum(_) | Aggregate::Average(_) => Self::Sum(Sum::default()),
            Aggregate::Min(_) => extreme(Ordering::Less),
            Aggregate::Max(_) => extreme(Ordering::Greater),
            _ => Self::Count(0),
        }
    }

    /// The memory that it takes beside its own.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Count(_) => 0,
            Self::Sum(sum) => sum.heap_bytes(),
            Self::Extreme(extreme) => extreme.code.capacity() + extreme.held.size_bytes(),
        }
    }

    pub fn figure(&self, aggregate: &Aggregate) -> Property<'static> {
        match (self, aggregate) {
            (Self::Count(count), Aggregate::CountUpTo(most)) => {
                count.min(most).cast_signed().into()
            }
            (Self::Count(count), _) => count.cast_signed().into(),
            (Self::Sum(sum), Aggregate::Average(_)) => sum.mean().into(),
            (Self::Sum(sum), _) => sum.total(),
            (Self::Extreme(extreme), _) => {
                extreme.held.property("").map_or(Value::Null.into(), Property::into_owned)
            }
        }
    }
}
