//! Sums that are exact until their last rounding, so that no plan changes them.

use bigdecimal::num_bigint::{BigInt, Sign};
use bigdecimal::{BigDecimal, ToPrimitive};
use kindred_format::entity::quantity::{self, DECIMAL, Quantity};
use kindred_format::entity::{Property, Value};
use smallvec::SmallVec;

/// Every double is a whole multiple of two to this power.
const LEAST_EXPONENT: i64 = -1074;
const BAND_BITS: u64 = 32;

#[derive(Default)]
pub(super) struct Sum {
    count: u64,
    integers: i128,
    /// The finite doubles, added up as integers in bands of exponents. Each band has room for 2⁴² of them.
    bands: SmallVec<[(u64, i128); 2]>,
    /// The sum of the infinities and NaNs.
    others: f64,
    decimals: Option<Box<BigDecimal>>,
}

impl Sum {
    /// Adds `property`, and says whether it is a number.
    #[inline]
    pub fn add(&mut self, property: &Property<'_>) -> bool {
        match property.value {
            Value::Integer(integer) => self.integers += i128::from(integer),
            Value::Double(double) if double.is_finite() => self.add_double(double),
            Value::Double(double) => self.others += double,
            _ => {
                let Some(Quantity::Decimal(text)) = quantity::of(property) else { return false };
                **self.decimals.get_or_insert_default() +=
                    text.parse::<BigDecimal>().unwrap_or_default();
            }
        }
        self.count += 1;
        true
    }

    #[inline]
    fn add_double(&mut self, double: f64) {
        let (exponent, fraction) =
            (double.to_bits() >> 52 & 0x7ff, double.to_bits() & ((1 << 52) - 1));
        let (shift, whole) =
            exponent.checked_sub(1).map_or((0, fraction), |it| (it, fraction | 1 << 52));
        let (band, size) = (shift / BAND_BITS, i128::from(whole) << (shift % BAND_BITS));
        let term = if double < 0.0 { -size } else { size };
        match self.bands.iter_mut().find(|(own, _)| *own == band) {
            Some((_, sum)) => *sum += term,
            None => self.bands.push((band, term)),
        }
    }

    /// The memory that it takes beside its own.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let bands = if self.bands.spilled() { self.bands.capacity() } else { 0 };
        bands * size_of::<(u64, i128)>()
            + self.decimals.as_ref().map_or(0, |_| 2 * size_of::<BigDecimal>())
    }

    fn has_doubles(&self) -> bool {
        !self.bands.is_empty() || self.others != 0.0
    }

    fn exact(&self) -> BigDecimal {
        self.decimals.as_deref().cloned().unwrap_or_default() + self.integers
    }

    /// A double if any term was, else a decimal if any was, and else an integer if it fits.
    pub fn total(&self) -> Property<'static> {
        match i64::try_from(self.integers) {
            _ if self.has_doubles() => self.as_double().into(),
            _ if self.decimals.is_some() => {
                quantity::marked(self.exact().to_plain_string(), DECIMAL)
            }
            Ok(sum) => sum.into(),
            Err(_) => self.as_double().into(),
        }
    }

    pub fn mean(&self) -> Option<f64> {
        match self.decimals {
            _ if self.count == 0 => None,
            Some(_) if !self.has_doubles() => (self.exact() / self.count).to_f64(),
            _ => Some(self.as_double() / self.count as f64),
        }
    }

    fn as_double(&self) -> f64 {
        if self.others != 0.0 {
            return self.others;
        }
        let bands = self.bands.iter().map(|&(band, sum)| BigInt::from(sum) << (band * BAND_BITS));
        let units = bands.sum::<BigInt>() + (BigInt::from(self.integers) << -LEAST_EXPONENT);
        nearest_double(&units) + self.decimals.as_ref().and_then(|sum| sum.to_f64()).unwrap_or(0.0)
    }
}

/// The double nearest to so many of the least one.
fn nearest_double(units: &BigInt) -> f64 {
    let dropped_bits = units.bits().saturating_sub(u64::BITS.into());
    let is_inexact = units.trailing_zeros().is_some_and(|zeros| zeros < dropped_bits);
    let leading =
        (units.magnitude() >> dropped_bits).to_u64().unwrap_or_default() | u64::from(is_inexact);
    // The conversion is the one rounding. In two halves, the power of two is a normal double.
    let exponent = dropped_bits.cast_signed() + LEAST_EXPONENT;
    let power = |exponent: i64| f64::from_bits((exponent + 1023).cast_unsigned() << 52);
    let size = leading as f64 * power(exponent / 2) * power(exponent - exponent / 2);
    if units.sign() == Sign::Minus { -size } else { size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum_of(terms: impl IntoIterator<Item: Into<Property<'static>>>) -> f64 {
        let mut sum = Sum::default();
        terms.into_iter().for_each(|term| assert!(sum.add(&term.into())));
        sum.as_double()
    }

    #[test]
    fn a_sum_of_either_sign_is_the_double_nearest_to_the_true_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (mut terms, mut exact) = (Vec::<Value<'static>>::new(), 0i128);
            for _ in 0..rng.usize(1..5) {
                let integer = rng.i64(..) >> rng.u32(..64);
                let is_double = rng.bool();
                terms.push(if is_double { (integer as f64).into() } else { integer.into() });
                exact += if is_double { integer as f64 as i128 } else { integer.into() };
            }
            assert_eq!(sum_of(terms), exact as f64, "{exact}");
        }
    }

    #[test]
    fn two_doubles_of_any_size_add_up_as_the_processor_has_it() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let one = rng.u64(..) >> [0, 0, 11, 40][rng.usize(..4)];
            let [one, other] =
                [one, one ^ rng.u64(..) >> rng.u32(..14) ^ rng.u64(..2) << 63].map(f64::from_bits);
            assert!(
                sum_of([one, other]) == one + other || (one + other).is_nan(),
                "{one:e} + {other:e}"
            );
        }
        assert_eq!(sum_of([f64::MAX, f64::MAX, 1.0, -f64::MAX, -f64::MAX]), 1.0);
        assert_eq!(sum_of([f64::MAX, f64::MAX]), f64::INFINITY);
    }
}
