//! Looks through a stretch of a segment for the few entries that a query may want, as fast as it can be read.

use kindred_format::entity::Body;

use super::Segment;
use super::window::Window;
use crate::Result;
use crate::record::{KeyBuffer, KeyRange, joined};

impl Segment {
    /// Adds to `found` the key of each put in `range` that `keeps` keeps, or gives `None` once that has `most`. It may pass
    /// over blocks that lack the escaped `kind`. It says how many entries it has read.
    #[inline]
    pub fn sift(
        &self,
        (range, kind): (&KeyRange, Option<&[u8]>),
        keeps: impl Fn(Body<'_>) -> bool,
        (found, most): (&mut Vec<KeyBuffer>, usize),
    ) -> Result<Option<u64>> {
        let mut blocks = self.blocks()?;
        let (mut first, mut end) =
            (blocks.seek(&range.start)?, blocks.count().min(blocks.seek(&range.end)? + 1));
        if let Some(kind) = kind {
            let set = self.kind_map()?.blocks_of(kind);
            (first, end) = (
                set.first_from(first).unwrap_or(end),
                set.last_below(end).map_or(0, |last| last + 1),
            );
        }
        if first >= end {
            return Ok(Some(0));
        }
        let (mut offset, end) = (blocks.get(first)?.bytes.start, blocks.get(end - 1)?.bytes.end);
        let (mut window, mut count) = (Window::default(), 0);
        while offset < end {
            let resolved;
            (resolved, offset) = self.read_item(&mut window, offset)?;
            count += u64::from(resolved.is_some());
            if let Some(resolved) = resolved.filter(|it| it.body.is_some_and(&keeps)) {
                found.extend(
                    Some(joined(resolved.key_start, resolved.entry.key_rest))
                        .filter(|key| range.contains(key)),
                );
                if found.len() >= most {
                    return Ok(None);
                }
            }
        }
        Ok(Some(count))
    }
}
