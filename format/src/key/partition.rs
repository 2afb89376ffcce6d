//! Partitions, which keep tenants' keys apart.

use super::{Key, KeyError, encoding};
use crate::bytes::Reader;
use crate::limits::MAX_PARTITION_NAME_BYTES;

/// Where a key's path lives: a namespace, and a project and database where those are not the
/// store's own. An empty text means the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition<'a> {
    project: &'a str,
    database: &'a str,
    namespace: &'a str,
}

impl<'a> Partition<'a> {
    /// The default namespace of the store's own project and database.
    pub const DEFAULT: Partition<'static> = Partition { project: "", database: "", namespace: "" };

    /// Checks the three parts of a partition.
    pub fn new(project: &'a str, database: &'a str, namespace: &'a str) -> Result<Self, KeyError> {
        // Projects that belong to a domain are written `example.com:app`.
        check("project id", project, b".-_:")?;
        check("database id", database, b".-_")?;
        check("namespace", namespace, b".-_")?;
        Ok(Self { project, database, namespace })
    }

    /// The project id, or `""` for the store's own.
    pub fn project(&self) -> &'a str {
        self.project
    }

    /// The database id, or `""` for the default database.
    pub fn database(&self) -> &'a str {
        self.database
    }

    /// The namespace, or `""` for the default namespace.
    pub fn namespace(&self) -> &'a str {
        self.namespace
    }

    pub(super) fn without_project(self) -> Self {
        Self { project: "", ..self }
    }

    #[inline]
    pub(super) fn texts(&self) -> [&'a str; 3] {
        [self.project, self.database, self.namespace]
    }
}

fn check(part: &'static str, text: &str, punctuation: &[u8]) -> Result<(), KeyError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || punctuation.contains(&byte);
    if text.len() <= MAX_PARTITION_NAME_BYTES && text.bytes().all(legal) {
        return Ok(());
    }
    let text = text.chars().take(MAX_PARTITION_NAME_BYTES + 1).collect();
    Err(KeyError::InvalidPartition { part, text })
}

impl Key {
    /// The key's project, database and namespace.
    #[inline]
    pub fn partition(&self) -> Partition<'_> {
        let texts = encoding::partition(&mut Reader::new(&self.bytes)).unwrap_or_default();
        let [project, database, namespace] = texts
            .map(|raw| if raw.is_empty() { "" } else { str::from_utf8(raw).unwrap_or_default() });
        Partition { project, database, namespace }
    }

    /// The key's namespace, or `""` for the default one.
    pub fn namespace(&self) -> &str {
        self.partition().namespace
    }

    /// The same path in another namespace. Children inherit the namespace of their parent.
    pub fn in_namespace(&self, namespace: &str) -> Result<Self, KeyError> {
        let Partition { project, database, .. } = self.partition();
        Ok(self.in_partition(Partition::new(project, database, namespace)?))
    }

    /// The same path in another partition.
    #[must_use]
    pub fn in_partition(&self, partition: Partition<'_>) -> Self {
        // The limits on a path do not depend on its partition, so this cannot fail.
        Self::from_path(partition, self.path()).unwrap_or_else(|_| self.clone())
    }
}
