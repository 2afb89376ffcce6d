//! Zstandard, or in a build without it a stand-in that can do nothing.

pub(super) use self::codec::{Compressor, decompress};

/// Whether this build can read and write compressed segments.
pub const HAS_ZSTD: bool = cfg!(feature = "zstd");

#[cfg(feature = "zstd")]
mod codec {
    use std::cell::RefCell;

    use zstd_safe::{CCtx, DCtx};

    const LEVEL: i32 = 3;

    pub struct Compressor {
        context: CCtx<'static>,
        output: Vec<u8>,
    }

    impl Compressor {
        pub fn new() -> Self {
            Self { context: CCtx::create(), output: Vec::new() }
        }

        /// The compressed form of `bytes`, if that is shorter.
        pub fn compress(&mut self, bytes: &[u8]) -> Option<&[u8]> {
            self.output.clear();
            self.output.reserve(zstd_safe::compress_bound(bytes.len()));
            let len = self.context.compress(&mut self.output, bytes, LEVEL).ok()?;
            (len < bytes.len()).then_some(&self.output)
        }
    }

    /// Fails rather than give more than `len` bytes.
    pub fn decompress(compressed: &[u8], len: usize) -> Option<Vec<u8>> {
        thread_local!(static CONTEXT: RefCell<DCtx<'static>> = DCtx::create().into());
        let mut bytes = Vec::with_capacity(len);
        let mut run = |context: &mut DCtx<'_>| context.decompress(&mut bytes, compressed);
        // A store may be read while its thread's own data is being dropped.
        let outcome = CONTEXT.try_with(|context| run(&mut context.borrow_mut()));
        outcome.unwrap_or_else(|_| run(&mut DCtx::create())).ok()?;
        Some(bytes)
    }
}

#[cfg(not(feature = "zstd"))]
mod codec {
    pub struct Compressor;

    impl Compressor {
        pub fn new() -> Self {
            Self
        }

        pub fn compress(&mut self, _: &[u8]) -> Option<&[u8]> {
            None
        }
    }

    pub fn decompress(_: &[u8], _: usize) -> Option<Vec<u8>> {
        None
    }
}
