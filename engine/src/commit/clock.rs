//! Commit numbers and ids come from the clock, in microseconds.
//!
//! Files cannot tell that they have been copied back, or have lost their end. A counter kept in them
//! would then repeat itself, and the clock does not.

use std::ops::RangeInclusive;

use crate::Result;
use crate::files::Folder;

/// A leap is small beside the lead, so that the clock can still catch up.
const LEAD_PER_LEAP: u64 = 1 << 10;
const LEAP_MICROS: RangeInclusive<u64> = 1 << 7..=1 << 24;

/// Where numbers that must be at least `least` start in this opening of the store. While the clock is
/// behind them they are counted, and only a random leap keeps two lives of one store apart.
pub(crate) fn first_number(folder: &Folder, least: u64) -> Result<u64> {
    let (shortest, longest) = LEAP_MICROS.into_inner();
    match least.saturating_sub(folder.unix_micros()) {
        0 => Ok(least),
        lead => Ok(least + folder.random()? % (lead / LEAD_PER_LEAP).clamp(shortest, longest)),
    }
}
