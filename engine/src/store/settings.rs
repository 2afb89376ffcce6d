//! The choices that are stored with a store, and how they may change.

use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::catalog::{Rules, SETTINGS_KEY, Settings, decode_settings, encode_settings};
use kindred_format::entity::Properties;
use kindred_format::key::Partition;

use super::pool::Job;
use super::{Request, Store};
use crate::files::{FileName, Folder};
use crate::tree::Moment;
use crate::{Error, Options, Result, SettingsChange};

/// Reads one of the store's own records.
pub(super) fn read_record<T>(
    moment: &Moment,
    key: &[u8],
    decode: impl Fn(&Properties) -> Option<T>,
) -> Result<Option<T>> {
    let malformed = || moment.damaged(key, "one of the store's own records is malformed");
    moment.get(key)?.map(|(_, record)| decode(&record).ok_or_else(malformed)).transpose()
}

/// The settings that the store has at `moment`. A reader applies modern rules for itself alone, if it asks for them.
pub(super) fn read(moment: &Moment, options: &Options, folder: &Folder) -> Result<Settings> {
    if moment.at == CommitNumber::ZERO {
        return Ok(options.settings.applied_to(&Settings::default()));
    }
    let missing = || folder.damaged(FileName::Manifest, 0, "no file holds the store's settings");
    let mut stored = read_record(moment, SETTINGS_KEY, decode_settings)?.ok_or_else(missing)?;
    if options.read_only && options.settings.rules == Some(Rules::Modern) {
        stored.rules = Rules::Modern;
    }
    Error::require_support(stored.compression, folder.path()).map(|()| stored)
}

/// Fails if `options` ask for settings that cannot simply be applied.
pub(super) fn check_asked(stored: &Settings, options: &Options, folder: &Folder) -> Result<()> {
    let (asked, path) = (options.settings.applied_to(stored), folder.path());
    let reason = if (stored.rules, asked.rules) == (Rules::Modern, Rules::Classic) {
        format!(
            "the store {path:?} has modern rules, and cannot go back to classic ones, which its keys may break; open it without that option"
        )
    } else if asked.collation != stored.collation {
        format!(
            "the store {path:?} has the collation \"{}\", not \"{}\"; \
             open it without that option, and change it with Db::configure",
            stored.collation, asked.collation
        )
    } else {
        return Ok(());
    };
    Err(Error::InvalidSettings { reason })
}

impl Store {
    pub fn configure(&self, change: &SettingsChange) -> Result<Settings> {
        let current = Arc::clone(&self.current_view()?.settings);
        if change.applied_to(&current) == *current
            || self.ask_owner(&Request::Configure(change.clone()))?.is_some()
        {
            return Ok(Settings::clone(&self.view()?.settings));
        }
        let _configuring = self.configuring.write();
        let now = self.applied()?;
        let (current, settings) = (&*now.view.settings, change.applied_to(&now.view.settings));
        let refuse = |reason: String| Err(Error::InvalidSettings { reason });
        if (current.rules, settings.rules) == (Rules::Modern, Rules::Classic) {
            return refuse(
                "a store cannot go back to classic rules, which its keys may break".into(),
            );
        }
        match (&current.project, &settings.project) {
            (Some(old), Some(new)) if old != new => {
                return refuse(format!("the store's project id is {old:?}, and cannot be changed"));
            }
            (None, Some(new)) if Partition::new(new, "", "")?.project().is_empty() => {
                return refuse("a project id cannot be empty".into());
            }
            (None, Some(new)) if now.has_keys_of_project(new)? => {
                return refuse(format!(
                    "the store has entities whose keys name the project {new:?}, and they would be \
                     out of reach; move them to keys without a project first"
                ));
            }
            _ => {}
        }
        Error::require_support(settings.compression, self.folder.path())?;
        if settings != *current {
            self.store_settings(&settings)?;
            self.trim_history()?;
        }
        Ok(settings)
    }

    pub(super) fn store_settings(&self, settings: &Settings) -> Result<()> {
        if let Err(error) = self.commit_record(SETTINGS_KEY, &encode_settings(settings)) {
            if let Error::OutcomeUnknown { cause } = &error {
                // Later commits could not know which settings they are made under.
                self.journal.refuse(Error::Stopped { cause: cause.clone() });
            }
            return Err(error);
        }
        self.factory.compression.store(settings.compression);
        let settings = Arc::new(settings.clone());
        self.edit_view(|view| view.settings = Arc::clone(&settings));
        // The order of values may have changed, and the indexes with it.
        self.wake(Job::Index);
        Ok(())
    }
}
