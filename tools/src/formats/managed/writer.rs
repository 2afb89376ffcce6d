//! Fills a folder with an export of all kinds and namespaces together.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kindred_db::{Key, Properties, Timestamp};
use kindred_format::entity::{MAX_DATASTORE_ENTITY_BYTES, datastore_bytes};
use prost::Message;

use super::encode::Encoder;
use super::messages::{Filter, KindFile, Operation, Overall, Part, Shards};
use super::{KIND_SUFFIX, OVERALL_SUFFIX, OVERALL_VERSION, SHARD_PREFIX, framing};
use crate::streams::output::counted;
use kindred_format::entity::MAX_DATASTORE_INDEXED_BYTES;

const SHARDS_FOLDER: &str = "all_namespaces/all_kinds";
const SHARD_BYTES: u64 = 64 << 20;

type Shard = framing::Writer<BufWriter<File>>;

/// Takes entities one at a time.
pub struct ManagedWriter<'a> {
    folder: PathBuf,
    encoder: Encoder<'a>,
    started: Timestamp,
    shard: Shard,
    shard_names: Vec<String>,
    entities: u64,
    record_bytes: u64,
    /// How many entities Datastore will refuse for their size, and the first.
    oversized: Option<(u64, Key)>,
}

fn start_shard(folder: &Path, names: &mut Vec<String>) -> Result<Shard> {
    let name = format!("{SHARD_PREFIX}{}", names.len());
    let file = File::create_new(folder.join(SHARDS_FOLDER).join(&name))?;
    names.push(name);
    Ok(framing::Writer::new(BufWriter::with_capacity(framing::BLOCK_BYTES, file)))
}

impl<'a> ManagedWriter<'a> {
    /// `folder` is empty. Keys without a project id get `own_project`.
    pub fn new(folder: &Path, own_project: &'a str) -> Result<Self> {
        fs::create_dir_all(folder.join(SHARDS_FOLDER))?;
        let mut shard_names = Vec::new();
        Ok(Self {
            folder: folder.to_owned(),
            encoder: Encoder { own_project, ..Encoder::default() },
            started: Timestamp::now(),
            shard: start_shard(folder, &mut shard_names)?,
            shard_names,
            entities: 0,
            record_bytes: 0,
            oversized: None,
        })
    }

    /// Adds a stored entity.
    pub fn write(&mut self, key: &Key, properties: &Properties) -> Result<()> {
        let record = self.encoder.entity(key, properties).with_context(|| key.to_string())?;
        if datastore_bytes(Some(key), properties) > MAX_DATASTORE_ENTITY_BYTES {
            self.oversized.get_or_insert_with(|| (0, key.clone())).0 += 1;
        }
        if self.shard.written_bytes >= SHARD_BYTES {
            self.shard.out.flush()?;
            self.shard = start_shard(&self.folder, &mut self.shard_names)?;
        }
        self.entities += 1;
        self.record_bytes += record.len() as u64;
        Ok(self.shard.write(&record)?)
    }

    /// Writes the metadata, and gives what the user should know. Datastore wants `name` to be the
    /// name that the folder will have.
    pub fn finish(mut self, name: &str) -> Result<Vec<String>> {
        self.shard.out.flush()?;
        let notes = self.notes();
        let path = format!("{SHARDS_FOLDER}/{}{KIND_SUFFIX}", SHARDS_FOLDER.replace('/', "_"));
        let operation = Operation {
            name: name.into(),
            start_micros: self.started.unix_micros(),
            end_micros: Timestamp::now().unix_micros(),
        };
        let kinds = vec![Shards { kind: String::new(), names: self.shard_names }];
        fs::write(self.folder.join(&path), KindFile { operation, kinds }.encode_to_vec())?;

        let (entities, bytes) = (Some(self.entities), Some(self.record_bytes));
        let parts = vec![Part { filter: Filter::EVERYTHING, path, entities, bytes }];
        let mut overall = framing::Writer::new(Vec::new());
        overall.write(OVERALL_VERSION)?;
        overall.write(&Overall { parts }.encode_to_vec())?;
        fs::write(self.folder.join(format!("{name}{OVERALL_SUFFIX}")), overall.out)?;
        Ok(notes)
    }

    fn notes(&self) -> Vec<String> {
        let Encoder { newly_unindexed, reordered_arrays, .. } = self.encoder;
        let unindexed = (newly_unindexed > 0).then(|| {
            format!(
                "{} marked unindexed: Datastore indexes no Text, and no string or blob of over \
                 {MAX_DATASTORE_INDEXED_BYTES} bytes.",
                counted(newly_unindexed, "value was", "values were")
            )
        });
        let reordered = (reordered_arrays > 0).then(|| {
            format!(
                "In {}, the unindexed elements moved behind the others, as this format has it.",
                counted(reordered_arrays, "array", "arrays")
            )
        });
        let oversized = self.oversized.as_ref().map(|(count, first)| {
            format!(
                "{} larger than the {MAX_DATASTORE_ENTITY_BYTES} bytes that Cloud Datastore takes. \
                 The first is {first}.",
                counted(*count, "entity is", "entities are")
            )
        });
        [unindexed, reordered, oversized].into_iter().flatten().collect()
    }
}
