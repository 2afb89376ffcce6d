//! The choices that are stored with a store, and how they may change.

use std::fmt::Display;
use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::catalog::{Rules, SETTINGS_KEY, Settings, decode_settings, encode_settings};
use kindred_format::entity::Properties;
use kindred_format::key::Partition;

use super::Store;
use crate::files::FileName;
use crate::tree::{Moment, SegmentFactory};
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

/// The settings of the store at `moment`, which must be those that `options` ask for.
pub(super) fn resolve(
    moment: &Moment,
    options: &Options,
    factory: &SegmentFactory,
) -> Result<Settings> {
    if moment.at == CommitNumber::ZERO {
        return Ok(options.settings.applied_to(&Settings::default()));
    }
    let missing =
        || factory.folder.damaged(FileName::Manifest, 0, "no file holds the store's settings");
    let stored = read_record(moment, SETTINGS_KEY, decode_settings)?.ok_or_else(missing)?;
    let require = |name: &str, stored: &dyn Display, asked: &dyn Display| {
        let reason = format!(
            "the store {:?} has the {name} \"{stored}\", not \"{asked}\"; \
             open it without that option, and change it with Db::configure",
            factory.folder.path()
        );
        Error::InvalidSettings { reason }
    };
    let asked = options.settings.applied_to(&stored);
    if asked.rules != stored.rules {
        Err(require("rules", &stored.rules, &asked.rules))
    } else if asked.collation != stored.collation {
        Err(require("collation", &stored.collation, &asked.collation))
    } else if asked.compression != stored.compression {
        Err(require("compression", &stored.compression, &asked.compression))
    } else {
        Error::require_support(stored.compression, factory.folder.path()).map(|()| stored)
    }
}

impl Store {
    pub fn configure(&self, change: &SettingsChange) -> Result<Settings> {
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
        Error::require_support(settings.compression, self.factory.folder.path())?;
        if settings != *current {
            self.store_settings(&settings)?;
        }
        Ok(settings)
    }

    pub(super) fn store_settings(&self, settings: &Settings) -> Result<()> {
        self.commit_record(SETTINGS_KEY, &encode_settings(settings))?;
        self.factory.compression.store(settings.compression);
        let settings = Arc::new(settings.clone());
        self.edit_view(|view| view.settings = Arc::clone(&settings));
        // The order of values may have changed, and the indexes with it.
        self.signals.index.raise();
        Ok(())
    }
}
