//! Which project is the store's own, whose keys are stored without their project id.
//!
//! A store that has none is seen by every project as its own, until the first to commit adopts it.

use std::sync::OnceLock;

use kindred_db::{Db, Partition, SettingsChange};
use parking_lot::RwLock;

use super::scope::Scope;
use crate::Result;

pub(super) struct Projects {
    own: OnceLock<String>,
    /// Held by every request until there is an own project, and alone by those that may adopt it.
    adoption: RwLock<()>,
}

impl Projects {
    pub fn new(own: Option<String>) -> Self {
        Self { own: own.map(OnceLock::from).unwrap_or_default(), adoption: RwLock::new(()) }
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
        let is_open = self.own.get().is_none();
        let alone = (is_open && may_write).then(|| self.adoption.write());
        let shared = (is_open && !may_write).then(|| self.adoption.read());
        let own = self.own.get().map(String::as_str);
        if own.is_some() || db.has_keys_of_project(project)? {
            drop((alone, shared));
            return work(Scope { project, database, own });
        }
        let before = db.snapshot()?.last_commit();
        let outcome = work(Scope { project, database, own: Some(project) });
        if may_write && outcome.is_ok() && db.snapshot()?.last_commit() > before {
            db.configure(&SettingsChange::new().project(project))?;
            self.own.get_or_init(|| project.to_owned());
        }
        outcome
    }
}
