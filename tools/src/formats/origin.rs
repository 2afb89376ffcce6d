//! The settings that an export states, where an import would otherwise give its new store others.
//!
//! Programs parse Datastore's JSON strictly. So its usual case, a store with a project id and natural
//! collation, gets no further member: it is told by each entity's `key` coming after its `properties`.

use anyhow::{Context, Result};
use kindred_db::{Collation, Key, Settings};
use serde_json::{Value as Json, json};

use crate::keys::is_foreign;

/// Those of the store that an export is from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// How it orders values.
    pub collation: Collation,
    /// Its project id.
    pub project: Option<String>,
}

impl Origin {
    /// The member of an export's first object that has them.
    pub const MEMBER: &str = "__store__";

    /// The file that has them in a Datastore export.
    pub const FILE: &str = "kindred.json";

    /// Datastore's keys always have a project id, so data that is in its form and has one is taken for its own.
    pub fn assumed(is_datastore_form: bool, project: Option<String>) -> Self {
        let is_datastores = is_datastore_form && project.is_some();
        Self {
            collation: if is_datastores { Collation::Datastore } else { Collation::Natural },
            project,
        }
    }

    /// What an export that starts with `first` has to state, if anything.
    pub fn to_state(settings: &Settings, is_datastore_form: bool, first: &Key) -> Option<Json> {
        let assumed = Self::assumed(
            is_datastore_form,
            settings.project.clone().filter(|_| is_datastore_form),
        );
        (is_foreign(first)
            || (assumed.collation, &assumed.project) != (settings.collation, &settings.project))
            .then(|| json!({"collation": settings.collation.as_str(), "project": settings.project}))
    }

    /// Adds to `line`, an exported entity of a store with `settings`, what an import needs to know of those.
    pub fn state_in(
        line: &mut Json,
        settings: &Settings,
        is_datastore_form: bool,
        first: Option<&Key>,
    ) {
        let is_usual = is_datastore_form
            && settings.project.is_some()
            && settings.collation == Collation::Natural;
        if let Some(members) = line.as_object_mut().filter(|_| is_usual) {
            let key = members.shift_remove_entry("key");
            members.extend(key);
        }
        let first = first.filter(|first| !is_usual || is_foreign(first));
        if let Some(stated) =
            first.and_then(|first| Self::to_state(settings, is_datastore_form, first))
        {
            line[Self::MEMBER] = stated;
        }
    }

    /// What the order of the members of `entity`, which is in Datastore's form and of `project`, says.
    pub fn implied_by(entity: &str, project: &str) -> Option<Self> {
        let has_key_last = entity.strip_prefix('{')?.trim_start().starts_with("\"properties\"");
        (has_key_last && !project.is_empty())
            .then(|| Self { collation: Collation::Natural, project: Some(project.into()) })
    }

    /// Reads what [`to_state`](Self::to_state) gives.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Stated {
            collation: String,
            project: Option<String>,
        }
        let read = || {
            let Stated { collation, project } = serde_json::from_str(text)?;
            kindred_db::Partition::new(project.as_deref().unwrap_or_default(), "", "")?;
            anyhow::Ok(Self { collation: collation.parse()?, project })
        };
        read().context("the settings of the exported store cannot be read")
    }
}
