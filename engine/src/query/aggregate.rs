//! Counts, sums and averages. Sums are exact until their last rounding, so no plan changes them.

use kindred_format::entity::{EncodedProperties, Value};
use kindred_format::index::visit_values;
use xsum::{Xsum, XsumSmall};

use super::{Execution, Explanation, Purpose, Query, Source};
use crate::Result;

/// One figure about a query's results, for [`Db::aggregate`](crate::Db::aggregate).
///
/// Sums and averages take every integer and double under their property, in arrays too, and ignore
/// other values and unindexed ones. A NaN makes them NaN.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// The number of results.
    Count,
    /// The same, except that counting stops at this number.
    CountUpTo(u64),
    /// An integer if all the values are and it fits, and otherwise a double. Of no values it is 0.
    Sum(String),
    /// A double, or null if there are no values.
    Average(String),
}

/// `xsum` rounds negative sums wrongly, so the negated terms are summed too, and the positive sum counts.
#[derive(Default)]
struct ExactSum {
    terms: XsumSmall,
    negated_terms: XsumSmall,
}

impl ExactSum {
    fn add(&mut self, term: f64) {
        self.terms.add(term);
        self.negated_terms.add(-term);
    }

    fn sum(&mut self) -> f64 {
        let sum = self.terms.sum();
        if sum < 0.0 { -self.negated_terms.sum() } else { sum }
    }
}

#[derive(Default)]
struct Total {
    count: u64,
    integers: i128,
    /// The finite doubles, if there has been any double.
    doubles: Option<Box<ExactSum>>,
    /// The sum of the infinities and NaNs.
    others: f64,
}

impl Total {
    fn add(&mut self, value: &Value<'_>) {
        match *value {
            Value::Integer(integer) => self.integers += i128::from(integer),
            Value::Double(double) => {
                let doubles = self.doubles.get_or_insert_default();
                if double.is_finite() { doubles.add(double) } else { self.others += double }
            }
            _ => return,
        }
        self.count += 1;
    }

    fn as_double(&mut self) -> f64 {
        let (doubles, mut rest) = (self.doubles.get_or_insert_default(), self.integers);
        while rest != 0 {
            doubles.add(rest as f64);
            rest -= rest as f64 as i128;
        }
        if self.others == 0.0 { doubles.sum() + 0.0 } else { self.others }
    }
}

/// The value of each of `aggregates` over the results of `query`, and how they were found.
pub(crate) fn aggregate(
    query: &Query,
    aggregates: &[Aggregate],
    source: Source,
    sort_budget_bytes: u64,
) -> Result<(Vec<Value<'static>>, Explanation)> {
    let property = |aggregate: &'_ Aggregate| match aggregate {
        Aggregate::Sum(name) | Aggregate::Average(name) => Some(name.clone()),
        Aggregate::Count | Aggregate::CountUpTo(_) => None,
    };
    let mut totals: Vec<_> =
        aggregates.iter().map(|own| (property(own), Total::default())).collect();
    let is_summing = totals.iter().any(|(property, _)| property.is_some());
    let enough =
        |own: &Aggregate| if let Aggregate::CountUpTo(most) = own { *most } else { u64::MAX };
    let enough = aggregates.iter().map(enough).max().filter(|&enough| enough < u64::MAX);

    let mut query = query.clone();
    query.limit = query.limit.into_iter().chain(enough).min();
    query.selection.take_if(|selection| {
        selection.iter().all(|name| name == kindred_format::index::KEY_PROPERTY)
    });
    let purpose = if is_summing { Purpose::Summing } else { Purpose::Counting };
    let (mut execution, mut count) =
        (Execution::new(&query, source, sort_budget_bytes, purpose)?, 0u64);
    while execution.advance()? {
        count += 1;
        if is_summing {
            let properties = execution.take()?.properties;
            for (name, total) in &mut totals {
                if let Some(name) = name {
                    visit_values(properties.body(), name, &mut |found| match found.value {
                        Value::Timestamp(time) if query.sums_timestamps => {
                            total.add(&time.unix_micros().into())
                        }
                        ref other => total.add(other),
                    });
                }
            }
        }
    }

    let value = |(aggregate, (_, mut total)): (&Aggregate, (_, Total))| match aggregate {
        Aggregate::Count => count.cast_signed().into(),
        Aggregate::CountUpTo(most) => count.min(*most).cast_signed().into(),
        Aggregate::Sum(_) => match i64::try_from(total.integers) {
            Ok(sum) if total.doubles.is_none() => sum.into(),
            _ => total.as_double().into(),
        },
        Aggregate::Average(_) => {
            (total.count > 0).then(|| total.as_double() / total.count as f64).into()
        }
    };
    Ok((aggregates.iter().zip(totals).map(value).collect(), execution.explain()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_either_sign_is_the_double_nearest_to_the_true_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (mut total, mut exact) = (Total::default(), 0i128);
            for _ in 0..rng.usize(1..5) {
                let integer = rng.i64(..) >> rng.u32(..64);
                let is_double = rng.bool();
                total.add(&if is_double { (integer as f64).into() } else { integer.into() });
                exact += if is_double { integer as f64 as i128 } else { integer.into() };
            }
            assert_eq!(total.as_double(), exact as f64, "{exact}");
        }
    }
}
