//! Builds the parts of a query.

use kindred_db::Op;

use crate::filter::FilterType;
use crate::{CompositeFilter, Direction, Filter, Junction, OnProperty, Operator, PropertyFilter};
use crate::{PropertyOrder, PropertyReference, Value};

/// Each of Datastore's operators, with Kindred's for the same.
pub const OPERATORS: [(Operator, Op); 9] = [
    (Operator::LessThan, Op::Lt),
    (Operator::LessThanOrEqual, Op::Le),
    (Operator::GreaterThan, Op::Gt),
    (Operator::GreaterThanOrEqual, Op::Ge),
    (Operator::Equal, Op::Eq),
    (Operator::In, Op::In),
    (Operator::NotEqual, Op::Ne),
    (Operator::HasAncestor, Op::HasAncestor),
    (Operator::NotIn, Op::NotIn),
];

impl Operator {
    pub fn of(op: Op) -> Option<Self> {
        OPERATORS.into_iter().find(|(_, own)| *own == op).map(|(operator, _)| operator)
    }
}

impl From<&str> for PropertyReference {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned() }
    }
}

impl From<&str> for OnProperty {
    fn from(name: &str) -> Self {
        Self { property: Some(name.into()) }
    }
}

impl PropertyOrder {
    pub fn new(name: &str, is_descending: bool) -> Self {
        let direction = if is_descending { Direction::Descending } else { Direction::Ascending };
        Self { property: Some(name.into()), direction: direction.into() }
    }
}

impl Filter {
    pub fn comparing(name: &str, operator: Operator, value: Value) -> Self {
        let (property, op) = (Some(name.into()), operator.into());
        let comparison = PropertyFilter { property, op, value: Some(value) };
        Self { filter_type: Some(FilterType::PropertyFilter(comparison.into())) }
    }

    pub fn joining(junction: Junction, filters: Vec<Self>) -> Self {
        let composite = CompositeFilter { op: junction.into(), filters };
        Self { filter_type: Some(FilterType::CompositeFilter(composite)) }
    }
}

macro_rules! property_names {
    ($($message:ident),*) => {$(
        impl $message {
            /// The name of its property, which is empty if it has none.
            pub fn name(&self) -> &str {
                self.property.as_ref().map_or("", |property| &property.name)
            }
        }
    )*};
}

property_names!(OnProperty, PropertyOrder, PropertyFilter);
