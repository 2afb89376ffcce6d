//! The protocol buffer messages of an export, with the fields that matter here.
//!
//! Properties and embedded entities stay bytes, and are decoded one at a time.

use prost::Message;
use prost::bytes::Bytes;

/// App Engine's type codes that say how a value is stored, rather than what it is for.
pub mod meaning {
    pub const TIMESTAMP: u32 = 7;
    pub const POINT: u32 = 9;
    pub const BLOB: u32 = 14;
    pub const TEXT: u32 = 15;
    pub const SHORT_BLOB: u32 = 16;
    pub const INDEX_VALUE: u32 = 18;
    pub const ENTITY: u32 = 19;
    pub const USER: u32 = 20;
    pub const ZLIB: u32 = 22;
    pub const POINT_WITHOUT_MEANING: u32 = 23;
    pub const EMPTY_LIST: u32 = 24;

    pub const ZLIB_URI: &str = "ZLIB";
}

#[derive(Message)]
pub struct Entity {
    #[prost(message, required, tag = "13")]
    pub key: Reference,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub indexed: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "15")]
    pub unindexed: Vec<Bytes>,
    #[prost(message, required, tag = "16")]
    pub group: Path,
}

#[derive(Message)]
pub struct Reference {
    #[prost(string, required, tag = "13")]
    pub app: String,
    #[prost(message, required, tag = "14")]
    pub path: Path,
    #[prost(string, tag = "20")]
    pub namespace: String,
    #[prost(string, tag = "23")]
    pub database: String,
}

#[derive(Message)]
pub struct Path {
    #[prost(group, repeated, tag = "1")]
    pub elements: Vec<PathElement>,
}

#[derive(Clone, Message)]
pub struct PathElement {
    #[prost(string, required, tag = "2")]
    pub kind: String,
    #[prost(int64, tag = "3")]
    pub id: i64,
    #[prost(string, tag = "4")]
    pub name: String,
}

#[derive(Message)]
pub struct Property {
    #[prost(uint32, tag = "1")]
    pub meaning: u32,
    #[prost(string, tag = "2")]
    pub meaning_uri: String,
    #[prost(string, required, tag = "3")]
    pub name: String,
    #[prost(bool, required, tag = "4")]
    pub multiple: bool,
    #[prost(message, required, tag = "5")]
    pub value: PropertyValue,
}

/// With no field set, it is null.
#[derive(Message)]
pub struct PropertyValue {
    #[prost(int64, optional, tag = "1")]
    pub integer: Option<i64>,
    #[prost(bool, optional, tag = "2")]
    pub boolean: Option<bool>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub bytes: Option<Bytes>,
    #[prost(double, optional, tag = "4")]
    pub double: Option<f64>,
    #[prost(group, optional, tag = "5")]
    pub point: Option<Point>,
    #[prost(group, optional, tag = "8")]
    pub user: Option<User>,
    #[prost(group, optional, tag = "12")]
    pub key: Option<KeyValue>,
}

#[derive(Message)]
pub struct Point {
    #[prost(double, required, tag = "6")]
    pub latitude: f64,
    #[prost(double, required, tag = "7")]
    pub longitude: f64,
}

#[derive(Message)]
pub struct User {
    #[prost(string, required, tag = "9")]
    pub email: String,
    #[prost(string, required, tag = "10")]
    pub auth_domain: String,
    #[prost(int64, required, tag = "18")]
    pub internal_id: i64,
    #[prost(string, optional, tag = "19")]
    pub user_id: Option<String>,
    #[prost(string, optional, tag = "21")]
    pub federated_identity: Option<String>,
    #[prost(string, optional, tag = "22")]
    pub federated_provider: Option<String>,
}

/// A [`Reference`] under other field numbers.
#[derive(Message)]
pub struct KeyValue {
    #[prost(string, required, tag = "13")]
    pub app: String,
    #[prost(group, repeated, tag = "14")]
    pub elements: Vec<KeyValueElement>,
    #[prost(string, tag = "20")]
    pub namespace: String,
    #[prost(string, tag = "23")]
    pub database: String,
}

#[derive(Message)]
pub struct KeyValueElement {
    #[prost(string, required, tag = "15")]
    pub kind: String,
    #[prost(int64, tag = "16")]
    pub id: i64,
    #[prost(string, tag = "17")]
    pub name: String,
}

impl From<KeyValue> for Reference {
    fn from(KeyValue { app, elements, namespace, database }: KeyValue) -> Self {
        let element = |KeyValueElement { kind, id, name }| PathElement { kind, id, name };
        let path = Path { elements: elements.into_iter().map(element).collect() };
        Self { app, path, namespace, database }
    }
}

impl From<Reference> for KeyValue {
    fn from(Reference { app, path, namespace, database }: Reference) -> Self {
        let element = |PathElement { kind, id, name }| KeyValueElement { kind, id, name };
        Self {
            app,
            elements: path.elements.into_iter().map(element).collect(),
            namespace,
            database,
        }
    }
}

/// The second record of the overall file.
#[derive(Message)]
pub struct Overall {
    #[prost(message, repeated, tag = "1")]
    pub parts: Vec<Part>,
}

/// One folder of shards.
#[derive(Message)]
pub struct Part {
    #[prost(message, required, tag = "1")]
    pub filter: Filter,
    /// Of its [`KindFile`], from the overall file's folder.
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(uint64, optional, tag = "3")]
    pub entities: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub bytes: Option<u64>,
}

#[derive(Message)]
pub struct Filter {
    #[prost(uint32, tag = "1")]
    pub kinds: u32,
    #[prost(uint32, tag = "3")]
    pub namespaces: u32,
}

impl Filter {
    pub const EVERYTHING: Self = Self { kinds: 2, namespaces: 3 };
}

/// All of an `.export_metadata` file.
#[derive(Message)]
pub struct KindFile {
    #[prost(message, required, tag = "1")]
    pub operation: Operation,
    #[prost(message, repeated, tag = "2")]
    pub kinds: Vec<Shards>,
}

#[derive(Message)]
pub struct Operation {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int64, tag = "2")]
    pub start_micros: i64,
    #[prost(int64, tag = "3")]
    pub end_micros: i64,
}

#[derive(Message)]
pub struct Shards {
    #[prost(string, required, tag = "1")]
    pub kind: String,
    #[prost(string, repeated, tag = "2")]
    pub names: Vec<String>,
}
