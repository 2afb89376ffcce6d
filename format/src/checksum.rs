//! CRC-32, bound to a file and an offset so that intact bytes in the wrong place do not pass.

use crate::bytes::Writer;

/// The bytes that a stored checksum takes.
pub(crate) const CHECKSUM_BYTES: usize = 4;

/// The random number that identifies one file and enters each of its checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

impl Salt {
    /// For the checksums that must hold before a salt is known, or that a salted one covers.
    pub(crate) const NONE: Self = Self(0);

    /// The checksum of `bytes`, for a structure that starts at `offset` in this file.
    #[inline]
    pub fn checksum(self, offset: u64, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0.wrapping_add(offset) as u32);
        hasher.update(bytes);
        hasher.finalize()
    }

    /// Whether `stored` is the checksum of `bytes` at `offset`.
    #[inline]
    pub fn confirms(self, offset: u64, bytes: &[u8], stored: u32) -> bool {
        #[cfg(fuzzing)]
        if fuzzing::RECOMPUTED.get() {
            return true;
        }
        self.checksum(offset, bytes) == stored
    }

    /// Appends the checksum of `out[start..]`, a structure that will lie at `offset`.
    #[inline]
    pub(crate) fn seal(self, offset: u64, out: &mut Vec<u8>, start: usize) {
        let checksum = self.checksum(offset, out.get(start..).unwrap_or_default());
        out.put_u32(checksum);
    }

    /// Checks a structure that ends in its checksum, and gives what precedes that.
    #[inline]
    pub(crate) fn unseal(self, offset: u64, sealed: &[u8]) -> Option<&[u8]> {
        let (content, stored) = sealed.split_last_chunk::<CHECKSUM_BYTES>()?;
        self.confirms(offset, content, u32::from_le_bytes(*stored)).then_some(content)
    }
}

/// Lets a fuzzer reach the code behind the checksums. It exists only in `cargo fuzz` builds.
#[cfg(fuzzing)]
pub mod fuzzing {
    thread_local! {
        /// While set, this thread reads as if every stored checksum had been recomputed.
        pub static RECOMPUTED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
}
