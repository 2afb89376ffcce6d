//! What users hold and call. The rules of the entity model are enforced here.

mod batch;
mod bulk;
mod db;
mod deletes;
mod indexes;
mod model;
mod queries;
mod results;
pub(crate) mod rules;
mod scan;
mod snapshot;
mod transaction;
mod typed;
mod writes;

pub use self::batch::Batch;
pub use self::db::Db;
pub use self::indexes::{IndexState, IndexStatus};
pub use self::model::{KeyFields, Model};
pub use self::results::{Models, Results};
pub use self::scan::Scan;
pub use self::snapshot::Snapshot;
pub use self::transaction::Transaction;
