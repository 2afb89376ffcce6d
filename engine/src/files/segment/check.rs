//! Checks every byte of a segment, those that no read uses included.

use kindred_format::segment::{Geometry, PAGE_BYTES, PageGuard};

use super::Segment;
use super::window::Window;
use super::writer::WRITE_BYTES;
use crate::Result;

impl Segment {
    /// It reads through the open segment, whose name may be gone by now.
    pub fn check(&self, geometry: Geometry) -> Result<()> {
        let (mut window, mut guard) = (Window::default(), PageGuard::new(self.salt));
        let data_bytes = geometry.data_bytes();
        for offset in (0..data_bytes).step_by(WRITE_BYTES) {
            let len = (data_bytes - offset).min(WRITE_BYTES as u64) as usize;
            guard.add(self.storage.read(&mut window, offset, len)?);
        }

        // The page checksums and the parity follow from the data, so they come out the same.
        let mut expected = Vec::new();
        guard.finish(&mut expected);
        let stored = self.storage.read(&mut window, data_bytes, expected.len())?;
        if let Some(position) =
            expected.iter().zip(stored).position(|(ours, theirs)| ours != theirs)
        {
            let own_page = data_bytes + (position / PAGE_BYTES * PAGE_BYTES) as u64;
            let offset = geometry.page_checked_at(position).unwrap_or(own_page);
            return Err(self.damaged(offset, "a page and its checksum or parity disagree"));
        }
        Ok(())
    }
}
