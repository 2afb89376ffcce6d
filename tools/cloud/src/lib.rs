//! One handle for a Kindred store and for Cloud Datastore.
//!
//! A [`Store`] has the entity calls of [`kindred_db::Db`], under the same names. A path opens a store on this
//! machine, and `datastore://PROJECT` or `datastore://PROJECT/DATABASE` opens Cloud Datastore. With
//! `DATASTORE_EMULATOR_HOST` set, that URL reaches an emulator or `kindred serve`.
//!
//! ```
//! use kindred_cloud::Store;
//! use kindred_db::{Key, Op, Properties, Query};
//!
//! # let folder = tempfile::tempdir()?;
//! # let place = folder.path();
//! let store = Store::open(place)?;
//! let show = store.put(&Key::name("Show", "tosca")?, &Properties::new().with("seats", 3))?;
//! store.transact(|tx| {
//!     let seats = tx.get(&show)?.and_then(|show| show.get_i64("seats")).unwrap_or(0);
//!     tx.put(&show, &Properties::new().with("seats", seats - 1))
//! })?;
//! assert_eq!(store.count(Query::kind("Show").filter("seats", Op::Eq, 2))?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each call gives the same answer in both places, or on Datastore fails with [`Error::Unsupported`] or
//! [`Error::MissingIndex`], which say why. It has been tested on Google's emulator, and not on the service.
//!
//! # Connecting
//!
//! A URL may end in `?collation=datastore&scan_limit=50000`. Credentials are Google's application default ones:
//! `GOOGLE_APPLICATION_CREDENTIALS`, then those of `gcloud auth application-default login`, then the machine's
//! own account. Reads, refused commits and aborted transactions are retried with growing pauses until the
//! [timeout](Options::timeout), and then fail with [`Error::Service`].
//!
//! # Queries on Datastore
//!
//! Datastore finds candidates, and Kindred's own evaluator decides which match and in what order. Datastore is
//! given the ancestor, the equalities, the first sort order, and the inequalities on that property. The client
//! does the rest, within the [scan limit](Options::scan_limit).
//!
//! | What | On Datastore | With this client |
//! |---|---|---|
//! | Mixed numbers | Every integer sorts below every double, and `1` is not `1.0`. | Equalities name both, and a bound takes the property's type. The client sorts a property that has several types. |
//! | Missing properties | A sort leaves those entities out, and null does not match them. | Two counts tell whether there are any, before the sort would come to them, which is first if it ascends. If so, the client sorts. It checks `IS NULL` itself. |
//! | Unindexed values | No query finds them. | The client filters and sorts that property. |
//! | Strings and blobs of over 1,500 bytes | They cannot be indexed. | They are sent unindexed, and read back as they were put. The client sorts that property, and checks its inequalities. |
//! | Decimals, and times other than `Timestamp` | They are text. | They keep their marks, and the client compares them. |
//! | Fields in an array of structs, names with dots, and `-0.0` | Google's emulators disagree on them. | The client filters and sorts that property. |
//! | `!=`, `NOT IN`, `LIKE`, `IS MISSING`, `parent`, and further inequalities and sort orders | They are limited or absent. | The client applies them to the candidates. |
//! | Aggregates | They count an index's entries, and have no `MIN` or `MAX`. | Datastore gives counts, and sums and means of integers, where its answer is the same. The client works out the others. |
//! | A transaction's own writes | Its reads do not see them. | Its reads do. Its results must be read before it ends. |
//! | Grouping, and `__property__` | There is no grouping, and `__property__` lists only what is indexed. | Both are refused. |
//! | Unique indexes, and expiry | There are none, and a TTL policy only deletes later. | [`Store::create_index`] refuses them. |
//! | Versions | A put that changes nothing keeps the version. | The same, where a local store gives a new version. So a condition on a version holds for as long as the entity is unchanged. |
//!
//! Beside its results, a query reads a note for each property that it names, and two entities for the property
//! that it sorts by. The two counts cost a read for every 1,000 candidates. A filter that leaves out null on the
//! sorted property, such as `!= NULL`, spares them.
//!
//! The collation `datastore` takes Google's own rules for mixed, missing and unindexed values, as a local store
//! with that collation does. Datastore is then given every sort order, and no counts are needed. Unless the URL
//! names a collation, a database has that of the store that was migrated to it, or else `natural`.
//!
//! The *notes*, in the namespace `kindred-notes`, record the forms that each property has had. The commit that
//! brings a new form notes it, and no note is taken back. Other clients and Datastore's imports write none, so
//! the client then goes by a kind's first entity and by the ends of its indexes. That shows mixed types and
//! missing properties, but not a value that is unindexed or a decimal in only some entities.

mod calls;
#[doc(hidden)]
pub mod migrate;
mod options;
mod query;
mod remote;
mod results;
mod store;
mod transaction;

pub use kindred_db::{Error, Result};

pub use self::options::Options;
pub use self::results::{Models, Results};
pub use self::store::Store;
pub use self::transaction::Transaction;
