//! App Engine's `index.yaml`.

use anyhow::{Context, Result, anyhow, bail};
use kindred_db::Index;
use kindred_format::index::fault_of;
use serde::Deserialize;
use serde::de::IgnoredAny;

const MAX_FILE_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "application")]
    _application: Option<IgnoredAny>,
    indexes: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    kind: String,
    ancestor: Option<bool>,
    properties: Option<Vec<Column>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Column {
    name: String,
    /// Checked and not kept, since an index serves both directions.
    direction: Option<String>,
}

impl Entry {
    fn to_index(&self) -> Result<Index> {
        let columns = self.properties.iter().flatten();
        for direction in columns.clone().filter_map(|column| column.direction.as_deref()) {
            if !["asc", "ascending", "desc", "descending"].contains(&&*direction.to_lowercase()) {
                bail!("the direction {direction:?} is neither asc nor desc");
            }
        }
        let index = Index::new(&self.kind, columns.map(|column| &column.name));
        fault_of(&index).map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
        Ok(if self.ancestor == Some(true) { index.by_ancestor() } else { index })
    }
}

/// The indexes in a file. Those that differ only in their directions come once.
pub fn read(text: &str) -> Result<Vec<Index>> {
    if text.len() > MAX_FILE_BYTES {
        bail!("it is longer than the limit of {MAX_FILE_BYTES} bytes");
    }
    let file: Option<File> =
        serde_saphyr::from_str(text).map_err(|error| anyhow!("{}", error.without_snippet()))?;
    let (mut indexes, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for (number, entry) in (1..).zip(file.and_then(|file| file.indexes).unwrap_or_default()) {
        let index = entry.to_index().with_context(|| format!("index {number} in the list"))?;
        indexes.extend(seen.insert(index.clone()).then_some(index));
    }
    Ok(indexes)
}

/// A file that [`read`] gives `indexes` back from.
pub fn write(indexes: &[Index]) -> String {
    format!("indexes:\n{}", String::from_iter(indexes.iter().map(Index::to_yaml)))
}
