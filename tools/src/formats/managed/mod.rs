//! Cloud Datastore's managed export: a folder of shards, each a log of App Engine `EntityProto`s.

pub mod decode;
pub mod encode;
pub mod framing;
mod messages;
mod reader;
mod writer;

#[cfg(feature = "testing")]
pub use self::reader::shard_list;
pub use self::reader::{ManagedSource, is_shard, leads_to_shards};
pub use self::writer::ManagedWriter;

/// The meaning of an embedded entity that is an App Engine user.
pub const USER_MEANING: u32 = messages::meaning::USER;

/// Google's tools need a project id in every key. This one is read back as none.
pub const NO_PROJECT: &str = "kindred-no-project";

const OVERALL_SUFFIX: &str = ".overall_export_metadata";
const KIND_SUFFIX: &str = ".export_metadata";
const SHARD_PREFIX: &str = "output-";

/// The first record of an overall file.
const OVERALL_VERSION: &[u8] = b"3";
