//! Which project is the store's own, whose keys are stored without their project id.
//!
//! A store that has none is seen by every project as its own. The first to commit adopts it only if it is
//! empty, since that takes the store's entities from all the others.

use std::sync::OnceLock;

use kindred_db::{Db, Partition, SettingsChange};
use parking_lot::RwLock;

use super::scope::Scope;
use crate::Result;

pub(super) struct Projects {
    own: OnceLock<String>,
    /// Whether the store had entities of no project when the server started.
    is_shared: bool,
    /// Held by every request while the store may be adopted, and alone by those that may adopt it.
    adoption: RwLock<()>,
}

impl Projects {
    pub fn new(db: &Db) -> Result<Self> {
        let own = db.settings()?.project.map(OnceLock::from).unwrap_or_default();
        // Such keys come first.
        let first = db.scan(..)?.next().transpose()?;
        let is_shared = first.is_some_and(|entity| entity.key.partition().project().is_empty());
        Ok(Self { own, is_shared, adoption: RwLock::new(()) })
    }

    /// Runs `work` in the scope of a project and a database.
    pub fn enter<T>(
        &self,
        db: &Db,
        (project, database): (&str, &str),
        may_write: bool,
        work: impl FnOnce(Scope<'_>) -> Result<T>,
    ) -> Result<T> {
        Partition::new(project, database, "")?;
        let is_open = self.own.get().is_none() && !self.is_shared;
        let alone = (is_open && may_write).then(|| self.adoption.write());
        let shared = (is_open && !may_write).then(|| self.adoption.read());
        let own = self.own.get().map(String::as_str);
        if own.is_some() || kindred_db::internals::has_keys_of_project(db, project)? {
            drop((alone, shared));
            return work(Scope { project, database, own });
        }
        let before = db.snapshot()?.last_commit();
        let outcome = work(Scope { project, database, own: Some(project) });
        if alone.is_some() && outcome.is_ok() && db.snapshot()?.last_commit() > before {
            db.configure(&SettingsChange::new().project(project))?;
            self.own.get_or_init(|| project.to_owned());
        }
        outcome
    }
}
