//! The sizes past which a store refuses a write. A later release may raise one, and lowers none.

pub use kindred_format::limits::{
    MAX_COMMIT_BYTES, MAX_ENTITY_BYTES, MAX_ENTITY_INDEX_BYTES, MAX_ENTITY_INDEX_ENTRIES,
    MAX_INDEX_PROPERTIES, MAX_INDEXES, MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_NESTING,
    MAX_PARTITION_NAME_BYTES, MAX_PATH_ELEMENTS,
};
