//! App Engine's `index.yaml`.

use anyhow::{Context, Result, anyhow, bail};
use kindred_db::Index;
use kindred_format::index::{add_directions, fault_of};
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
    direction: Option<String>,
}

impl Entry {
    fn to_index(&self) -> Result<Index> {
        let columns = self.properties.iter().flatten();
        let mut index = Index::new(&self.kind, columns.clone().map(|column| &column.name));
        for Column { name, direction } in columns {
            index = match direction.as_deref().map(str::to_lowercase).as_deref() {
                None | Some("asc" | "ascending") => index,
                Some("desc" | "descending") => index.descending(name),
                Some(other) => bail!("the direction {other:?} is neither asc nor desc"),
            };
        }
        fault_of(&index).map_or(Ok(()), |fault| Err(anyhow!(fault)))?;
        Ok(if self.ancestor == Some(true) { index.by_ancestor() } else { index })
    }
}

/// The indexes in a file. Those that differ only in their directions come once, with all of those.
pub fn read(text: &str) -> Result<Vec<Index>> {
    if text.len() > MAX_FILE_BYTES {
        bail!("it is longer than the limit of {MAX_FILE_BYTES} bytes");
    }
    let file: Option<File> =
        serde_saphyr::from_str(text).map_err(|error| anyhow!("{}", error.without_snippet()))?;
    let (mut indexes, mut seen) = (Vec::new(), std::collections::HashMap::new());
    for (number, entry) in (1..).zip(file.and_then(|file| file.indexes).unwrap_or_default()) {
        let index = entry.to_index().with_context(|| format!("index {number} in the list"))?;
        let position = *seen.entry(index.clone()).or_insert(indexes.len());
        match indexes.get_mut(position) {
            Some(earlier) => add_directions(earlier, &index),
            None => indexes.push(index),
        }
    }
    Ok(indexes)
}

/// A file that [`read`] gives `indexes` back from.
pub fn write(indexes: &[Index]) -> String {
    format!("indexes:\n{}", String::from_iter(indexes.iter().map(Index::to_yaml)))
}
