//! The numbers of a store's logs and segments, none of which is used twice.

use kindred_format::FileNumber;

use crate::sync::Counter;

#[derive(Default)]
pub(crate) struct FileNumbers(Counter);

impl FileNumbers {
    pub fn starting_at(least: FileNumber) -> Self {
        let numbers = Self::default();
        numbers.skip_to(least);
        numbers
    }

    /// A number above all that have been taken.
    pub fn peek(&self) -> FileNumber {
        FileNumber(self.0.get())
    }

    /// Gives no number below `least` from now on.
    pub fn skip_to(&self, least: FileNumber) {
        self.0.raise(least.0);
    }

    pub fn take(&self) -> FileNumber {
        FileNumber(self.0.add(1) - 1)
    }
}
