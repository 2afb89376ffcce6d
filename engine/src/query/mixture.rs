//! Notices a query that compares numbers or times with plain text that spells them.
//!
//! Such text is ordered as text, so `total > 10` would miss `"25.00"` and say nothing. It comes from imports,
//! and from models that were saved before decimals and times were marked. The query fails instead.

use kindred_format::entity::quantity::{self, DECIMAL, TIME, TIME_PARTS};
use kindred_format::entity::{Property, Value};
use kindred_format::key::{EncodedKey, Key};
use smallvec::SmallVec;

use super::invalid;
use crate::{Error, Result};

const NUMBERS: u8 = 1;
const TIMES: u8 = 1 << 1;
const NUMBER_TEXT: u8 = NUMBERS << 2;
const TIME_TEXT: u8 = TIMES << 2;
/// A filter has text that spells a number, or the start of a time.
const SPELLED_OPERAND: u8 = 1 << 4;
/// A filter has other text, so its author expects text.
const TEXT_OPERAND: u8 = 1 << 5;
const IS_WATCHED: u8 = 1 << 6;

/// The forms that one property has had, in a query's filters and then in its entities.
#[derive(Clone, Copy, Default)]
pub(super) struct Forms(u8);

pub(super) type AllForms = SmallVec<[Forms; 16]>;

impl Forms {
    pub fn add_operand(&mut self, operand: &Property<'_>) {
        self.0 |= match (&operand.value, quantity::of(operand)) {
            (Value::Integer(_) | Value::Double(_), _)
            | (_, Some(quantity::Quantity::Decimal(_))) => NUMBERS,
            (Value::Timestamp(_), _) | (_, Some(_)) => TIMES,
            (Value::String(text), _) if quantity::spells_number(text) => {
                NUMBER_TEXT | SPELLED_OPERAND
            }
            // That matches times and texts alike.
            (Value::String(text), _) if quantity::spelled_time(text).is_some() => 0,
            (Value::String(_), _) => TEXT_OPERAND,
            _ => 0,
        };
    }

    pub fn add_pattern(&mut self, pattern: &str) {
        let start = pattern.trim_start_matches(['%', '_']).as_bytes();
        let spelled = NUMBER_TEXT | TIME_TEXT | SPELLED_OPERAND;
        self.0 |= if quantity::may_spell_one(start) { spelled } else { TEXT_OPERAND };
    }

    /// Decides, after all operands, whether to watch. `is_compared` if the values are compared with each other.
    pub fn settle(&mut self, may_refuse: bool, is_compared: bool) {
        let is_meant = self.0 & TEXT_OPERAND != 0 || self.mixed() != 0;
        self.0 = if may_refuse && !is_meant && (is_compared || self.0 != 0) {
            self.0 | IS_WATCHED
        } else {
            0
        };
    }

    #[inline]
    pub fn is_watched(self) -> bool {
        self.0 & IS_WATCHED != 0
    }

    pub fn has_spelled_operand(self) -> bool {
        self.0 & SPELLED_OPERAND != 0
    }

    /// Whether a text that starts with a digit could be news.
    pub fn awaits_text(self) -> bool {
        self.is_watched()
            && (self.0 & (NUMBER_TEXT | TIME_TEXT) == 0 || self.0 & (NUMBERS | TIMES) != 0)
    }

    /// Whether a timestamp would make a mixture.
    pub fn awaits_timestamp(self) -> bool {
        self.0 & TIME_TEXT != 0
    }

    #[inline(always)]
    pub fn add_value(&mut self, value: &Property<'_>) {
        self.0 |= match (&value.value, value.meaning) {
            _ if !self.is_watched() => return,
            (Value::String(text), None) if quantity::spells_number(text) => NUMBER_TEXT,
            (Value::String(text), None) if self.0 & TIME_TEXT == 0 => {
                quantity::spelled_time(text).map_or(0, |_| TIME_TEXT)
            }
            (Value::String(_), Some(DECIMAL)) => NUMBERS,
            (Value::String(_), Some(TIME | TIME_PARTS)) | (Value::Timestamp(_), _) => TIMES,
            _ => return,
        };
    }

    #[inline]
    fn mixed(self) -> u8 {
        self.0 & self.0 >> 2 & (NUMBERS | TIMES)
    }

    /// Fails if `property` has a mixture, now that the entity under the stored `key` has been added.
    #[inline]
    pub fn check(self, key: &[u8], property: &str) -> Result<()> {
        if self.mixed() == 0 { Ok(()) } else { Err(self.refusal(key, property)) }
    }

    #[cold]
    fn refusal(self, key: &[u8], property: &str) -> Error {
        let (things, function) = match self.mixed() & NUMBERS {
            0 => ("times", "DATETIME"),
            _ => ("numbers", "DECIMAL"),
        };
        if self.has_spelled_operand() {
            return invalid(format!(
                "`{property}` holds {things}, and the filter takes it for text; compare it with {things}, \
                 such as {function}('…') in GQL"
            ));
        }
        let kind = Key::from_encoded(key).map(|key| key.kind().to_owned()).unwrap_or_default();
        invalid(format!(
            "`{property}` has {things} that are stored as plain text, which does not compare as {things} do; \
             convert them with Db::backfill, or with: UPDATE `{kind}` SET `{property}` = {function}(`{property}`); if they are \
             meant as text, give the filter text"
        ))
    }
}
