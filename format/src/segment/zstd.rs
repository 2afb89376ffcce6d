//! Zstandard, or in a build without it a stand-in that can do nothing.
//!
//! What Zstandard calls a dictionary is a *codebook* here, since a segment has a dictionary of its own.

pub(super) use self::codec::{Codebook, Compressor, decompress, train};

/// Whether this build can read and write compressed segments.
pub const HAS_ZSTD: bool = cfg!(feature = "zstd");

#[cfg(feature = "zstd")]
mod codec {
    use std::cell::RefCell;
    use std::fmt;

    use zstd_safe::{CCtx, CParameter, DCtx, DDict};

    const LEVEL: i32 = 3;
    const CODEBOOK_BYTES: usize = 16 << 10;

    /// A codebook for bytes like `samples`, which are `lens` long, if one can be made of them.
    pub fn train(samples: &[u8], lens: &[usize]) -> Option<Vec<u8>> {
        let mut codebook = Vec::with_capacity(CODEBOOK_BYTES);
        zstd_safe::train_from_buffer(&mut codebook, samples, lens).ok().map(|_| codebook)
    }

    pub struct Compressor {
        context: CCtx<'static>,
        output: Vec<u8>,
    }

    impl Compressor {
        /// One that uses `codebook`, or none if that is empty.
        pub fn new(codebook: &[u8]) -> Option<Self> {
            let mut context = CCtx::try_create()?;
            context.set_parameter(CParameter::CompressionLevel(LEVEL)).ok()?;
            // A frame names its codebook itself.
            context.set_parameter(CParameter::DictIdFlag(false)).ok()?;
            context.load_dictionary(codebook).ok()?;
            Some(Self { context, output: Vec::new() })
        }

        /// The compressed form of `bytes`, if that is shorter.
        pub fn compress(&mut self, bytes: &[u8]) -> Option<&[u8]> {
            self.output.clear();
            self.output.reserve(zstd_safe::compress_bound(bytes.len()));
            let len = self.context.compress2(&mut self.output, bytes);
            (len.ok()? < bytes.len()).then_some(&self.output)
        }
    }

    /// One that is ready for unpacking.
    pub struct Codebook(DDict<'static>);

    impl Codebook {
        pub fn new(bytes: &[u8]) -> Option<Self> {
            DDict::try_create(bytes).map(Self)
        }
    }

    impl fmt::Debug for Codebook {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Codebook")
        }
    }

    /// Fails rather than give more than `len` bytes.
    pub fn decompress(
        compressed: &[u8],
        len: usize,
        codebook: Option<&Codebook>,
    ) -> Option<Vec<u8>> {
        thread_local!(static CONTEXT: RefCell<DCtx<'static>> = DCtx::create().into());
        let mut bytes = Vec::with_capacity(len);
        let mut run = |context: &mut DCtx<'_>| match codebook {
            Some(Codebook(codebook)) => {
                context.decompress_using_ddict(&mut bytes, compressed, codebook)
            }
            None => context.decompress(&mut bytes, compressed),
        };
        // A store may be read while its thread's own data is being dropped.
        let outcome = CONTEXT.try_with(|context| run(&mut context.borrow_mut()));
        outcome.unwrap_or_else(|_| run(&mut DCtx::create())).ok()?;
        Some(bytes)
    }
}

#[cfg(not(feature = "zstd"))]
mod codec {
    pub fn train(_: &[u8], _: &[usize]) -> Option<Vec<u8>> {
        None
    }

    pub struct Compressor;

    impl Compressor {
        pub fn new(_: &[u8]) -> Option<Self> {
            None
        }

        pub fn compress(&mut self, _: &[u8]) -> Option<&[u8]> {
            None
        }
    }

    #[derive(Debug)]
    pub struct Codebook;

    impl Codebook {
        pub fn new(_: &[u8]) -> Option<Self> {
            None
        }
    }

    pub fn decompress(_: &[u8], _: usize, _: Option<&Codebook>) -> Option<Vec<u8>> {
        None
    }
}
