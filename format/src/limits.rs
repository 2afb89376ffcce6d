//! The sizes that writers refuse to pass, and that readers can therefore rely on.

/// The longest kind, name or property name, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 1500;

/// The longest namespace, database id or project id.
pub const MAX_PARTITION_NAME_BYTES: usize = 100;

/// The most elements in a key's path.
pub const MAX_PATH_ELEMENTS: usize = 100;

/// The largest path: the bytes of its kinds and names, plus eight for each id.
pub const MAX_KEY_BYTES: usize = 6 * 1024;

/// The longest encoded key in any key space.
pub const MAX_STORED_KEY_BYTES: usize = u16::MAX as usize;

/// The most levels of embedded entities.
pub const MAX_NESTING: usize = 20;

/// The largest encoded entity: its property names, types and values, without its key.
pub const MAX_ENTITY_BYTES: usize = 16 << 20;

/// The largest encoded commit.
pub const MAX_COMMIT_BYTES: usize = 256 << 20;

/// The most entries that one entity can have in all indexes together.
pub const MAX_ENTITY_INDEX_ENTRIES: usize = 20_000;

/// The most bytes that the keys of those entries can take.
pub const MAX_ENTITY_INDEX_BYTES: usize = 16 << 20;

/// How much of a value an index holds. Values that differ only later are told apart by their entities.
pub const MAX_INDEXED_CODE_BYTES: usize = 256;

/// The most properties in one index.
pub const MAX_INDEX_PROPERTIES: usize = 100;

/// The most indexes in one store.
pub const MAX_INDEXES: usize = 1000;
