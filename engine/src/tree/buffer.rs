//! A copy of a transaction's own writes, which a scan can keep while the transaction goes on.

use kindred_format::CommitNumber;
use kindred_format::entity::Body;

use crate::record::Record;

#[derive(Default)]
pub(crate) struct RecordBuffer {
    bytes: Vec<u8>,
    places: Vec<Place>,
    /// How many records have been stepped onto.
    visited: usize,
}

struct Place {
    start: usize,
    key_len: usize,
    /// The lengths of the shape and the values, or `None` for a tombstone.
    body_lens: Option<(usize, usize)>,
}

impl RecordBuffer {
    #[inline]
    pub fn push(&mut self, key: &[u8], body: Option<Body<'_>>) {
        let (start, key_len) = (self.bytes.len(), key.len());
        let Body { shape, values } = body.unwrap_or_default();
        self.bytes
            .reserve((key_len + shape.len() + values.len()).max(1024usize.saturating_sub(start)));
        [key, shape, values].iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.places.reserve(16usize.saturating_sub(self.places.len()));
        let body_lens = body.map(|_| (shape.len(), values.len()));
        self.places.push(Place { start, key_len, body_lens });
    }

    /// Steps onto the next record, in the order that they were added, if there is one.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let more = self.visited < self.places.len();
        self.visited += usize::from(more);
        more
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let place = &self.places[self.visited - 1];
        &self.bytes[place.start..][..place.key_len]
    }

    #[inline]
    pub fn record(&self) -> Record<'_> {
        let place = &self.places[self.visited - 1];
        let (key, rest) = self.bytes[place.start..].split_at(place.key_len);
        let body = place.body_lens.map(|(shape_len, values_len)| {
            let (shape, rest) = rest.split_at(shape_len);
            Body { shape, values: &rest[..values_len] }
        });
        Record { key, commit: CommitNumber::ZERO, body }
    }
}
