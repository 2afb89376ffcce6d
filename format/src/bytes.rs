//! Bounds-checked reading, and the matching writing, of the format's primitive fields.

use byteorder::{ByteOrder, LittleEndian};

/// Consumes a slice from the front. A read past the end gives `None`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(taken)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        let (&byte, rest) = self.rest.split_first()?;
        self.rest = rest;
        Some(byte)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.take(4).map(LittleEndian::read_u32)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.take(8).map(LittleEndian::read_u64)
    }

    pub fn u128(&mut self) -> Option<u128> {
        self.take(16).map(LittleEndian::read_u128)
    }

    /// Reads a varint. Only the shortest spelling is valid, so equal values have equal bytes.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<u64> {
        let first = self.u8()?;
        if first < 0x80 {
            return Some(u64::from(first));
        }
        let mut value = u64::from(first & 0x7f);
        let mut shift = 7;
        loop {
            let byte = self.u8()?;
            if shift == 63 && byte > 1 {
                return None;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return (byte != 0).then_some(value);
            }
            shift += 7;
        }
    }

    /// Like [`varint`](Self::varint), for one whose width is hard to predict. It takes no branch on that.
    #[inline(always)]
    pub fn wide_varint(&mut self) -> Option<u64> {
        const MORE: u64 = u64::MAX / 0xff * 0x80;
        let word = self.rest.first_chunk().map_or(MORE, |word| u64::from_le_bytes(*word));
        let ends = !word & MORE;
        if ends == 0 {
            return self.varint();
        }
        let (len, digits) = (ends.trailing_zeros() / 8 + 1, word & !MORE & (ends ^ (ends - 1)));
        if (len > 1) & (digits >> (8 * len - 8) == 0) {
            return None;
        }
        self.take(len as usize)?;
        let pairs = digits & 0x007f_007f_007f_007f | (digits & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        Some(fours & 0x0fff_ffff | fours >> 32 << 28)
    }

    #[inline(always)]
    pub fn length(&mut self) -> Option<usize> {
        usize::try_from(self.varint()?).ok()
    }

    /// Reads a varint length and then that many bytes.
    #[inline(always)]
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.length()?;
        self.take(len)
    }

    /// Reads a count and then that many items. Memory grows with the items found, not with the count.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.varint()?).map(|_| read(self)).collect()
    }
}

/// Appends what [`Reader`] reads.
pub(crate) trait Writer {
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    fn put_varint(&mut self, value: u64);
    fn put_sized(&mut self, bytes: &[u8]);
    /// Turns everything from `start` on into a sized field, once its length is known.
    fn size_from(&mut self, start: usize);
    /// Appends a sized field whose content `put` appends, and gives the content's length. The content is
    /// moved only if its length takes more or fewer bytes than `likely_len` does.
    fn put_sized_with(&mut self, likely_len: usize, put: impl FnOnce(&mut Self)) -> usize;
}

impl Writer for Vec<u8> {
    #[inline]
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_sized(&mut self, bytes: &[u8]) {
        self.put_varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn size_from(&mut self, start: usize) {
        let end = self.len();
        self.put_varint((end - start) as u64);
        let prefix_len = self.len() - end;
        if let Some(field) = self.get_mut(start..) {
            field.rotate_right(prefix_len);
        }
    }

    #[inline(always)]
    fn put_sized_with(&mut self, likely_len: usize, put: impl FnOnce(&mut Self)) -> usize {
        let start = self.len();
        self.put_varint(likely_len as u64);
        let content_start = self.len();
        put(self);
        let len = self.len() - content_start;
        if varint_len(len as u64) != content_start - start {
            self.drain(start..content_start);
            self.size_from(start);
        } else if let Some([more @ .., last]) = self.get_mut(start..content_start) {
            *last = (len >> (7 * more.len())) as u8;
            (0..)
                .step_by(7)
                .zip(more)
                .for_each(|(shift, byte)| *byte = (len >> shift) as u8 | 0x80);
        }
        len
    }
}

/// `bytes` as text, if they are UTF-8. Most texts are ASCII, which is quicker to tell.
#[inline(always)]
pub(crate) fn text(bytes: &[u8]) -> Option<&str> {
    match ascii::AsciiStr::from_ascii(bytes) {
        Ok(ascii) => Some(ascii.as_str()),
        Err(_) => str::from_utf8(bytes).ok(),
    }
}

/// Like `is_ascii`, with few branches on the length, which is hard to predict.
#[inline(always)]
pub(crate) fn is_ascii(bytes: &[u8]) -> bool {
    let word = |word: &[u8; 8]| u64::from_ne_bytes(*word);
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().fold(0, |bits, byte| bits | byte) < 0x80;
    };
    bytes.as_chunks().0.iter().fold(word(last), |bits, next| bits | word(next))
        & (u64::MAX / 0xff) << 7
        == 0
}

/// Whether two names, keys or shapes are equal. Most are so short that a few loads beat a call.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk())
            & (one.last_chunk::<N>() == other.last_chunk())
    }
    match one.len() {
        len if len != other.len() => false,
        4..=8 => ends_agree::<4>(one, other),
        9..=16 => ends_agree::<8>(one, other),
        17..=32 => ends_agree::<16>(one, other),
        _ => one == other,
    }
}

/// The position of the first zero byte. Texts are short, so this beats a call that is made for long ones.
#[inline(always)]
pub(crate) fn find_zero(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    let (words, rest) = bytes.as_chunks();
    for (number, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        // A borrow can set later bits wrongly, and never the first.
        let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
        if zeros != 0 {
            return Some(8 * number + zeros.trailing_zeros() as usize / 8);
        }
    }
    Some(8 * words.len() + rest.iter().position(|&byte| byte == 0)?)
}

#[inline]
pub(crate) fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// Gives a number near zero a short varint, whatever its sign.
#[inline(always)]
pub(crate) fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline(always)]
pub(crate) fn unzigzag(code: u64) -> i64 {
    (code >> 1) as i64 ^ -((code & 1) as i64)
}

#[inline]
pub(crate) fn sized_len(len: usize) -> usize {
    varint_len(len as u64) + len
}

/// Overwrites a field that was left blank at `at`.
#[inline]
pub(crate) fn patch<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    if let Some(blank) = bytes.get_mut(at..at + N) {
        blank.copy_from_slice(&field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for value in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut bytes = Vec::new();
            bytes.put_varint(value);
            assert_eq!(bytes.len(), varint_len(value));
            assert_eq!(Reader::new(&bytes).varint(), Some(value));
        }
    }

    #[test]
    fn both_ways_to_read_a_varint_agree_on_any_bytes() {
        for mut pattern in 0..4usize.pow(9) {
            let bytes: [u8; 11] = std::array::from_fn(|_| {
                let byte = [0x00, 0x5b, 0x80, 0xe7].into_iter().cycle().nth(pattern % 4);
                pattern /= 4;
                byte.unwrap_or_default()
            });
            for bytes in [&bytes[..], &bytes[..7]] {
                let (mut plain, mut wide) = (Reader::new(bytes), Reader::new(bytes));
                let expected = plain.varint().map(|value| (value, plain.rest()));
                assert_eq!(wide.wide_varint().map(|value| (value, wide.rest())), expected);
            }
        }
    }

    #[test]
    fn bytes_are_the_same_only_if_every_one_is() {
        for len in 0..40 {
            let bytes = Vec::from_iter(0..len);
            assert!(is_same(&bytes, &bytes.clone()) && !is_same(&bytes, &Vec::from_iter(0..=len)));
            for changed in 0..len {
                let other =
                    Vec::from_iter((0..len).map(|byte| if byte == changed { 99 } else { byte }));
                assert!(!is_same(&bytes, &other), "{changed} of {len}");
            }
        }
    }

    #[test]
    fn the_first_zero_is_found_among_any_bytes() {
        for (filler, len) in [0x01, 0x7f, 0x80, 0xff]
            .into_iter()
            .flat_map(|byte| (0..20).map(move |len| (byte, len)))
        {
            assert_eq!(find_zero(&vec![filler; len]), None);
            for after in 0..10 {
                assert_eq!(
                    find_zero(&[vec![filler; len], vec![0], vec![1; after], vec![0]].concat()),
                    Some(len)
                );
            }
        }
    }

    #[test]
    fn padded_cut_and_overflowing_varints_are_refused() {
        let overflowing = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02];
        for bytes in [&[0x80, 0x00][..], &[0x80], &overflowing, &[0x80; 11]] {
            assert_eq!(Reader::new(bytes).varint(), None, "{bytes:x?}");
        }
    }
}
