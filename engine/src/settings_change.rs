//! A change to the choices that are stored with a store.

use kindred_format::catalog::{Collation, Compression, Rules, Settings};

/// The settings to change with [`Db::configure`](crate::Db::configure). The others stay.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SettingsChange {
    pub(crate) rules: Option<Rules>,
    pub(crate) collation: Option<Collation>,
    pub(crate) compression: Option<Compression>,
    pub(crate) project: Option<String>,
}

impl SettingsChange {
    /// A change of nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the rules. They can go from classic to modern, and not back.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules: Some(rules), ..self }
    }

    /// Sets the order of values. Indexes are then built afresh in the background, and older cursors
    /// are refused.
    pub fn collation(self, collation: Collation) -> Self {
        Self { collation: Some(collation), ..self }
    }

    /// Sets the compression of the segments that are written from now on.
    /// [`Db::compact`](crate::Db::compact) rewrites the others.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Sets the store's Datastore project id, which can be done once. From then on a key of that
    /// project, such as one from a URL-safe string, is the same as the key without a project.
    pub fn project(self, project: &str) -> Self {
        Self { project: Some(project.to_owned()), ..self }
    }

    pub(crate) fn applied_to(&self, current: &Settings) -> Settings {
        let mut settings = current.clone();
        settings.rules = self.rules.unwrap_or(current.rules);
        settings.collation = self.collation.unwrap_or(current.collation);
        settings.compression = self.compression.unwrap_or(current.compression);
        settings.project = self.project.clone().or(settings.project);
        settings
    }
}
