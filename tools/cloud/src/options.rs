//! How to reach a store, and the URL that names one on Datastore.

use std::path::Path;
use std::time::Duration;

use kindred_db::internals::errors::invalid_settings;
use kindred_db::{Collation, Partition, Result};

const SCHEME: &str = "datastore://";

/// How to open a [`Store`](crate::Store). All but [`local`](Self::local) are about Datastore.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) local: kindred_db::Options,
    pub(crate) emulator: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) scan_limit: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            local: kindred_db::Options::new(),
            emulator: std::env::var("DATASTORE_EMULATOR_HOST").ok().filter(|host| !host.is_empty()),
            timeout: Duration::from_secs(60),
            scan_limit: 10_000,
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How a path is opened.
    pub fn local(self, options: kindred_db::Options) -> Self {
        Self { local: options, ..self }
    }

    /// Has a URL reach the emulator or the `kindred serve` at `HOST:PORT`, with no TLS and no credentials.
    /// The default is `DATASTORE_EMULATOR_HOST`.
    pub fn emulator(self, host: &str) -> Self {
        Self { emulator: Some(host.to_owned()), ..self }
    }

    /// How long one request may take, and for how long a request or a transaction is retried. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many entities a query may fetch to find one result or figure, where Datastore's indexes cannot find
    /// it. Beyond that it fails, and says why. The default is 10,000, and a URL can set it with `?scan_limit=`.
    pub fn scan_limit(self, entities: u64) -> Self {
        Self { scan_limit: entities, ..self }
    }
}

/// What a `datastore://` URL says.
pub(crate) struct Address {
    pub project: String,
    /// Empty for the default one.
    pub database: String,
    pub collation: Option<Collation>,
    pub scan_limit: Option<u64>,
}

/// With a slash too few, it must not become a folder.
fn is_meant_as_url(text: &&str) -> bool {
    text.contains("://") || text.to_ascii_lowercase().starts_with(SCHEME.trim_end_matches('/'))
}

impl Address {
    /// `None` for a path.
    pub fn parse(place: &Path) -> Result<Option<Self>> {
        let Some(url) = place.to_str().filter(is_meant_as_url) else { return Ok(None) };
        let refusal = |problem: &dyn std::fmt::Display| {
            invalid_settings(format!(
                "{url:?} names no store: {problem}; give a folder, {SCHEME}PROJECT or {SCHEME}PROJECT/DATABASE"
            ))
        };
        let (scheme, rest) = url.trim().split_at_checked(SCHEME.len()).unwrap_or_default();
        if !scheme.eq_ignore_ascii_case(SCHEME) {
            return Err(refusal(&"it starts otherwise"));
        }
        let (names, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let (project, database) = names.split_once('/').unwrap_or((names, ""));
        let database = Some(database.trim_end_matches('/')).filter(|name| *name != "(default)");
        let database = database.unwrap_or_default();
        Partition::new(project, database, "").map_err(|error| refusal(&error))?;
        if project.is_empty() {
            return Err(refusal(&"it has no project"));
        } else if project.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) {
            return Err(refusal(&"an emulator's address goes in DATASTORE_EMULATOR_HOST"));
        }
        let (mut collation, mut scan_limit) = (None, None);
        for parameter in parameters.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("collation", name)) => {
                    collation = Some(name.parse().map_err(|it| refusal(&it))?)
                }
                Some(("scan_limit", count)) => {
                    scan_limit = Some(
                        count.parse().map_err(|_| refusal(&"scan_limit must be a whole number"))?,
                    );
                }
                _ => return Err(refusal(&"its only parameters are collation= and scan_limit=")),
            }
        }
        Ok(Some(Self { project: project.into(), database: database.into(), collation, scan_limit }))
    }
}
