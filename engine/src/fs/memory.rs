//! A large stretch of memory that takes no pages until it is touched. Windows counts it all against its limit at once.

use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// At least `len` bytes of zeros. All but their start may come in huge pages, which are far cheaper to
/// fault in, and would be wasted on a store that is hardly written.
pub(crate) fn zeroed_memory(len: usize) -> io::Result<MmapRaw> {
    let is_large = len > 2 * HUGE_PAGE_BYTES;
    let len = if is_large { len.next_multiple_of(HUGE_PAGE_BYTES) } else { len.max(1) };
    let memory = MmapRaw::from(MmapOptions::new().len(len).no_reserve_swap().map_anon()?);
    #[cfg(target_os = "linux")]
    if is_large {
        let _ =
            memory.advise_range(memmap2::Advice::HugePage, HUGE_PAGE_BYTES, len - HUGE_PAGE_BYTES);
    }
    Ok(memory)
}

/// Like [`populate`], for [`zeroed_memory`]. A huge page can take milliseconds to get. For all that time the system
/// call would keep every thread of the process from mapping or growing its heap, and a page fault does not.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
pub(crate) fn populate_zeroed(memory: &MmapRaw, bytes: Range<u64>) {
    const PAGE_BYTES: usize = 4096;
    for offset in (bytes.start as usize..memory.len().min(bytes.end as usize)).step_by(PAGE_BYTES) {
        let byte = memory.as_mut_ptr().wrapping_add(offset);
        // SAFETY: the byte is mapped for writing. The instruction is atomic and changes no bit, so whatever other
        // threads read or write there meanwhile, to them it does nothing.
        unsafe { std::arch::asm!("lock or byte ptr [{}], 0", in(reg) byte, options(nostack)) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) use self::populate as populate_zeroed;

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
