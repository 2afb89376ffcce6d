//! A large stretch of memory that takes no pages until it is touched. Windows counts it all against its limit at once.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

/// At least `len` bytes of zeros, in ordinary pages. In a virtual machine a huge one can take milliseconds to get,
/// and meanwhile no thread of the process can map memory or grow its heap.
pub(crate) fn zeroed_memory(len: usize) -> io::Result<MmapRaw> {
    Ok(MmapOptions::new().len(len.max(1)).no_reserve_swap().map_anon()?.into())
}

/// Hints that `bytes` are about to be written, so that the system sets up their pages all at once.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn populate(memory: &MmapRaw, bytes: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let end = bytes.end.min(memory.len() as u64)
        && bytes.start < end
    {
        let _ = memory.advise_range(
            memmap2::Advice::PopulateWrite,
            bytes.start as usize,
            (end - bytes.start) as usize,
        );
    }
}
