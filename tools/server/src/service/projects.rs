//! Which project is the store's own, whose keys are stored without their project id.
//!
//! A store that has none is seen by every project as its own. The first to commit adopts it only if it is
//! empty, since that takes the store's entities from all the others.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use kindred_db::{Db, Partition, SettingsChange};
use parking_lot::RwLock;

use kindred_wire::Result;
use kindred_wire::Scope;

#[derive(Default)]
pub(super) struct Projects {
    own: OnceLock<String>,
    /// Whether the store has been seen with entities of no project, and no project id.
    is_shared: AtomicBool,
    /// Held by every request while the store may be adopted, and alone by those that may adopt it.
    adoption: RwLock<()>,
}

impl Projects {
    /// Takes in what the store has now, which another process may have changed.
    fn look(&self, db: &Db) -> Result<()> {
        if let Some(own) = db.settings()?.project {
            self.own.get_or_init(|| own);
        } else if !self.is_shared.load(Ordering::Relaxed) {
            // Such keys come first.
            let first = db.scan(..)?.next().transpose()?;
            let is_shared = first.is_some_and(|entity| entity.key.partition().project().is_empty());
            self.is_shared.fetch_or(is_shared, Ordering::Relaxed);
        }
        Ok(())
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
        let is_open = || self.own.get().is_none() && !self.is_shared.load(Ordering::Relaxed);
        let mut alone = (is_open() && may_write).then(|| self.adoption.write());
        let mut shared = (is_open() && !may_write).then(|| self.adoption.read());
        if self.own.get().is_none() {
            self.look(db)?;
        }
        if !is_open() {
            (alone, shared) = (None, None);
        }
        let own = self.own.get().map(String::as_str);
        if own.is_some() || kindred_db::internals::has_keys_of_project(db, project)? {
            drop((alone, shared));
            return work(Scope { project, database, own, own_database: "" });
        }
        let before = db.snapshot()?.last_commit();
        let outcome = work(Scope { project, database, own: Some(project), own_database: "" });
        if alone.is_some() && outcome.is_ok() && db.snapshot()?.last_commit() > before {
            db.configure(&SettingsChange::new().project(project))?;
            self.own.get_or_init(|| project.to_owned());
        }
        outcome
    }
}
