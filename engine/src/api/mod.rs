//! What users hold and call. The rules of the entity model are enforced here.

mod batch;
mod bulk;
mod changes;
mod confinement;
mod db;
mod feed;
mod indexes;
pub(crate) mod model;
pub(crate) mod queries;
mod results;
pub(crate) mod revert;
mod rows;
mod scan;
mod scope;
mod snapshot;
mod sweeps;
pub(crate) mod transaction;
mod typed;
pub(crate) mod writes;

pub use self::batch::Batch;
use self::confinement::Confinement;
pub use self::db::Db;
pub use self::feed::{Changes, Commit, Mutation};
pub use self::indexes::{IndexState, IndexStatus};
pub use self::model::{KeyFields, Model};
pub use self::results::{Models, Results};
pub use self::revert::Reverted;
pub use self::rows::Rows;
pub use self::scan::Scan;
pub use self::scope::Scope;
pub use self::snapshot::Snapshot;
pub use self::transaction::Transaction;
