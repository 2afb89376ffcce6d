//! A key as storage sees it.

use super::encoding::{self, KeyBytes, RawId};
use super::{Key, Partition, is_reserved};
use crate::bytes::Reader;
use crate::limits::MAX_NAME_BYTES;

/// The methods of [`Key`] that only Kindred's own crates call. `kindred-db` does not export this
/// trait, which keeps them out of its API.
pub trait EncodedKey: Sized {
    /// Checks and adopts a stored key.
    fn from_encoded(bytes: &[u8]) -> Option<Self>;

    /// The stored key: the space tag, the partition and the path.
    fn encoded(&self) -> &[u8];

    /// The stored key of this key's root.
    fn encoded_root(&self) -> &[u8];

    /// Whether some part may be reserved or start with a digit. If not, no part need be looked at.
    fn may_break_a_naming_rule(&self) -> bool;

    /// This key as a store of `own_project` holds it, if that differs: without the project id.
    fn relative_to(&self, own_project: &str) -> Option<Self>;
}

#[doc(hidden)]
impl EncodedKey for Key {
    #[inline]
    fn from_encoded(bytes: &[u8]) -> Option<Self> {
        match encoding::plain_path(bytes) {
            Some(encoding::PlainPath { root_len, last_element_start, depth }) => Some(Self {
                root_len,
                last_element_start,
                depth,
                ..Self::without_path(KeyBytes::from_slice(bytes))
            }),
            None => Self::from_any_encoded(bytes),
        }
    }

    #[inline]
    fn encoded(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn encoded_root(&self) -> &[u8] {
        self.bytes.get(..usize::from(self.root_len)).unwrap_or_default()
    }

    #[inline]
    fn may_break_a_naming_rule(&self) -> bool {
        !self.is_plainly_named && encoding::has_suspect_pair(&self.bytes)
    }

    fn relative_to(&self, own_project: &str) -> Option<Self> {
        let partition = self.partition();
        (!own_project.is_empty() && partition.project() == own_project)
            .then(|| self.in_partition(partition.without_project()))
    }
}

impl Key {
    fn from_any_encoded(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes);
        let partition = encoding::partition(&mut reader)?;
        if partition.iter().any(|text| !text.is_empty()) {
            let [project, database, namespace] = partition.map(|raw| str::from_utf8(raw).ok());
            Partition::new(project?, database?, namespace?).ok()?;
        }
        let mut key = Self::without_path(KeyBytes::from_slice(bytes));
        loop {
            let start = bytes.len() - reader.rest().len();
            let (kind, id) = encoding::element(&mut reader)?;
            key.admit_raw_text(kind)?;
            if let RawId::Name(name) = id {
                key.admit_raw_text(name).filter(|()| !is_reserved(name))?;
            }
            let end = bytes.len() - reader.rest().len();
            key.note_element(start..end, !matches!(id, RawId::Incomplete)).ok()?;
            if reader.is_empty() {
                return key.check_size().ok().map(|()| key);
            }
        }
    }

    #[inline]
    fn admit_raw_text(&mut self, raw: &[u8]) -> Option<()> {
        if encoding::is_plain(raw) {
            return (1..=MAX_NAME_BYTES).contains(&raw.len()).then_some(());
        }
        self.admit_unusual_text(raw)
    }

    #[cold]
    fn admit_unusual_text(&mut self, raw: &[u8]) -> Option<()> {
        self.admit_text("text", &encoding::unescape(raw)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_check_of_a_key_agrees_with_the_full_one() {
        let parts = |key: Key| {
            (key.root_len, key.last_element_start, key.depth, key.complete, key.to_string())
        };
        for text in ["A:1", "Customer:c0123456789abcdef/Order:300/Line:-2", "A:x_a__/B:b"] {
            let key: Key = text.parse().unwrap();
            assert!(encoding::plain_path(key.encoded()).is_some(), "{text}");
            for (position, byte) in
                (0..key.encoded().len()).flat_map(|at| (0..=255).map(move |byte| (at, byte)))
            {
                let mut changed = key.encoded().to_vec();
                changed[position] = byte;
                for bytes in [&changed[..], &changed[..=position]] {
                    assert_eq!(
                        Key::from_encoded(bytes).map(parts),
                        Key::from_any_encoded(bytes).map(parts)
                    );
                }
            }
        }
    }
}
