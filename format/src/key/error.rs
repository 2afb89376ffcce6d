//! Why some text or bytes do not make a key.

use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_PARTITION_NAME_BYTES, MAX_PATH_ELEMENTS};

/// A key that cannot be built or parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// A kind, a name or the whole path is empty.
    #[error("a key's {part} cannot be empty")]
    #[non_exhaustive]
    Empty {
        /// `"kind"`, `"name"` or `"path"`.
        part: &'static str,
    },
    /// A kind or a name is too long.
    #[error("a key's {part} has {bytes} bytes, and the limit is {MAX_NAME_BYTES}")]
    #[non_exhaustive]
    TextTooLong {
        /// `"kind"` or `"name"`.
        part: &'static str,
        /// Its length in UTF-8.
        bytes: usize,
    },
    /// A name has the form `__*__`.
    #[error(
        "the name {name:?} is reserved, like all that start and end with two underscores; \
         Key::escape_name makes any text a legal name"
    )]
    #[non_exhaustive]
    ReservedName {
        /// The name.
        name: String,
    },
    /// An id is zero.
    #[error("an id cannot be 0")]
    ZeroId,
    /// A key with neither name nor id was given a child.
    #[error("only the last element of a key may lack both a name and an id")]
    IncompleteParent,
    /// The path has too many elements.
    #[error("a key cannot have more than {MAX_PATH_ELEMENTS} elements")]
    TooDeep,
    /// The path is too large as a whole.
    #[error("a key's kinds, names and ids cannot take more than {MAX_KEY_BYTES} bytes")]
    TooLarge,
    /// A namespace, database id or project id is not legal.
    #[error(
        "{text:?} is not a legal {part}: use up to {MAX_PARTITION_NAME_BYTES} ASCII letters, \
         digits and . - _"
    )]
    #[non_exhaustive]
    InvalidPartition {
        /// `"namespace"`, `"database id"` or `"project id"`.
        part: &'static str,
        /// The start of the refused text.
        text: String,
    },
    /// The text is not a key in its written form.
    #[error("expected {expected} at character {position} of a key like Customer:alice/Order:17")]
    #[non_exhaustive]
    Syntax {
        /// Where the fault is, counting characters from 1.
        position: usize,
        /// What would have been legal there.
        expected: &'static str,
    },
    /// The text is not a URL-safe key string.
    #[error("this is not a URL-safe key string")]
    NotUrlsafe,
}
