//! What can be wrong with the bytes of a file.

/// Bytes that fail their checksum, or that no writer could have produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at offset {offset}")]
pub struct Damage {
    /// Where in the file the faulty structure starts.
    pub offset: u64,
    /// What is wrong with it.
    pub problem: &'static str,
}

impl Damage {
    /// Reports `problem` in the structure that starts at `offset`.
    #[cold]
    pub fn at(offset: u64, problem: &'static str) -> Self {
        Self { offset, problem }
    }
}

/// Why a file cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    /// The file is damaged.
    #[error(transparent)]
    Damaged(#[from] Damage),
    /// The header is intact, and asks for a later release.
    #[error("format version {version} with required features {required_features:#x} is too new")]
    TooNew {
        /// The format version that the file states.
        version: u32,
        /// The features that it requires.
        required_features: u32,
    },
}
