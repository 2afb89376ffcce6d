//! Where a number lies among all integers, doubles and decimals.
//!
//! A double below 2^53 stands for the shortest decimal that gives it, so `9.99` is one number however it
//! is stored. A larger one stands for the integer that it is.

use std::cmp::Ordering;

use bigdecimal::num_bigint::Sign;
use bigdecimal::{RoundingMode, ToPrimitive};

use crate::entity::quantity::{BigDecimal, shortest};

const EXACT_INTEGERS: u64 = 1 << 53;

/// A decimal of so many digits is the shortest that gives its double.
const SURE_DIGITS: usize = 15;

/// Every excess but none lies above those of format version 1, which counted whole numbers alone.
pub(super) const LEAST_EXCESS: u16 = 0x400;

const EXPONENT_BYTES: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Number {
    /// The greatest double that is not above it.
    pub floor: f64,
    /// Tells apart the numbers of one floor. It is odd if [digits](put_digits) have to follow.
    pub excess: u16,
}

impl Number {
    #[inline]
    pub fn above(floor: f64, whole_excess: u16, needs_digits: bool) -> Self {
        let excess = 2 * whole_excess + u16::from(needs_digits);
        Self { floor, excess: if excess == 0 { 0 } else { LEAST_EXCESS + excess } }
    }

    #[inline]
    pub fn of_integer(value: i64, has_fraction: bool) -> Self {
        let nearest = value as f64;
        if value.unsigned_abs() < EXACT_INTEGERS {
            return Self::above(nearest, 0, has_fraction);
        }
        let floor = if nearest as i128 > i128::from(value) { nearest.next_down() } else { nearest };
        Self::above(floor, (i128::from(value) - floor as i128) as u16, has_fraction)
    }

    /// The place of the decimal `text`, with its value if that needs digits.
    pub fn of_decimal(text: &str) -> (Self, Option<BigDecimal>) {
        let nearest = text.parse::<f64>().unwrap_or_default();
        if text.len() <= SURE_DIGITS && !text.contains(['e', 'E']) {
            return (Self::above(nearest, 0, false), None);
        }
        let value = text.parse::<BigDecimal>().unwrap_or_default();
        let whole = value.with_scale_round(0, RoundingMode::Floor);
        let number = match whole.to_i64().filter(|it| it.unsigned_abs() >= EXACT_INTEGERS) {
            Some(integer) => Self::of_integer(integer, whole != value),
            None => {
                let is_small = nearest.abs() < EXACT_INTEGERS as f64;
                let shown = if is_small { shortest(nearest) } else { format!("{nearest:.0}") };
                let infinite = if nearest > 0.0 { Ordering::Less } else { Ordering::Greater };
                let order = shown.parse().map_or(infinite, |it: BigDecimal| value.cmp(&it));
                let floor = if order.is_lt() { nearest.next_down() } else { nearest };
                Self::above(floor, 0, order.is_ne())
            }
        };
        (number, (number.excess & 1 == 1).then_some(value))
    }
}

/// Appends bytes whose order is that of the values of one sign: the place of the first digit, and the digits.
pub(super) fn put_digits(out: &mut Vec<u8>, value: &BigDecimal) {
    let (integer, scale) = value.normalized().into_bigint_and_exponent();
    let (start, digits) = (out.len(), integer.magnitude().to_string());
    out.extend(((digits.len() as i64 - scale + 0x8000) as u16).to_be_bytes());
    out.extend(digits.bytes().chain([0]));
    if integer.sign() == Sign::Minus {
        out.iter_mut().skip(start).for_each(|byte| *byte = !*byte);
    }
}

/// The length of what [`put_digits`] has put at the start of `bytes`.
pub(super) fn digits_len(bytes: &[u8]) -> Option<usize> {
    let end = bytes.iter().skip(EXPONENT_BYTES).position(|byte| matches!(byte, 0 | 0xff))?;
    Some(EXPONENT_BYTES + end + 1)
}
