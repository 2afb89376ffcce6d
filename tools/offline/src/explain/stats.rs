//! What a store holds, and where its space goes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use kindred_db::internals::{self, Listing};
use kindred_db::{Index, Key, Timestamp};
use kindred_format::catalog::SETTINGS_KEY;
use kindred_format::key::EncodedKey;
use kindred_format::manifest::Manifest;
use serde::Serialize;

use crate::report::Report;
use crate::{Offline, RepairOptions, Result};

const LARGEST_GROUPS: usize = 10;

/// Past this many kinds, the rest are counted together, so that memory stays bounded.
const MAX_KINDS: usize = 10_000;

/// The entities of one kind or group.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// The bytes of their keys, property names and values.
    pub bytes: u64,
    /// How many there are.
    pub entities: u64,
}

impl Share {
    fn add(&mut self, bytes: u64) {
        (self.bytes, self.entities) = (self.bytes + bytes, self.entities + 1);
    }
}

/// A store's contents. Bytes are those of keys, names and values, before segments share any.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// All entities.
    pub live: Share,
    /// The bytes of overwritten and deleted versions and of tombstones, which compaction frees.
    pub dead_bytes: u64,
    /// The size of the logs and segments on disk.
    pub file_bytes: u64,
    /// How far back the history reaches, if the store keeps one.
    pub history_since: Option<Timestamp>,
    /// The size of the files that only the history has.
    pub history_bytes: u64,
    /// The number of entity groups.
    pub groups: u64,
    /// The last commit.
    pub last_commit: u64,
    /// Each kind, with `None` for all beyond the first 10,000.
    pub kinds: BTreeMap<Option<String>, Share>,
    /// The largest groups by their roots, largest first.
    pub largest_groups: Vec<(Key, Share)>,
    /// Each index, with the number of its entries and their bytes.
    pub indexes: Vec<(Index, u64, u64)>,
    /// Each run's number of segments, entries and bytes on disk, newest first.
    pub runs: Vec<[u64; 3]>,
    /// What is wrong with the store. The figures are those of what can be read.
    pub report: Report,
}

impl Offline {
    /// Reads the whole store, and counts what it holds.
    #[doc(hidden)]
    pub fn stats(&self) -> Result<Stats> {
        self.read_steadily(Self::count)
    }

    fn count(&self, listing: &Listing) -> Result<Stats> {
        let plan = self.plan(listing, &RepairOptions::default())?;
        let survey = &plan.survey;
        let stored_bytes: u64 = survey
            .segments()
            .map(|state| state.entry_bytes)
            .chain(survey.replays.iter().map(|replay| replay.applied_bytes))
            .sum();
        let catalog_bytes: usize = survey
            .catalog
            .iter()
            .map(|(key, (_, record))| {
                key.len() + record.as_ref().map_or(0, |record| record.size_bytes())
            })
            .sum();
        let mut stats = Stats { last_commit: survey.last_commit().get(), ..Stats::default() };
        stats.file_bytes = survey
            .inventory
            .files
            .values()
            .fold(0, |total, (_, bytes)| total.saturating_add(*bytes));
        for run in &survey.runs {
            let total = |of: fn(&crate::survey::SegmentState) -> u64| {
                run.iter().map(of).fold(0, u64::saturating_add)
            };
            stats.runs.push([
                run.len() as u64,
                total(|state| state.live_entries),
                total(|state| state.described.geometry.file_bytes()),
            ]);
        }

        // These are the store's own, since a repair may cut its history short.
        if let Some(manifest @ Manifest { history, flushed, .. }) = &survey.manifest {
            let configured = || survey.catalog.get(SETTINGS_KEY)?.0.time();
            let since = history.oldest(*flushed).time().or_else(configured);
            stats.history_since = since.filter(|_| !plan.settings.history.is_zero());
            stats.history_bytes = history.bytes(&manifest.file_numbers().collect());
        }

        let salvaged = self.salvage(plan, listing)?;
        let (mut largest, mut group) = (BinaryHeap::new(), None::<(Share, Key)>);
        let mut end_group = |group: Option<(Share, Key)>| {
            largest.extend(group.map(|(share, root)| (Reverse(share), root)));
            if largest.len() > LARGEST_GROUPS {
                largest.pop();
            }
        };
        for entity in salvaged.db.scan(..)? {
            let entity = entity?;
            let bytes = (entity.key.encoded().len() + entity.size_bytes()) as u64;
            stats.live.add(bytes);
            let kind = Some(entity.key.kind().to_owned());
            let is_listed = stats.kinds.len() < MAX_KINDS || stats.kinds.contains_key(&kind);
            stats.kinds.entry(kind.filter(|_| is_listed)).or_default().add(bytes);
            end_group(group.take_if(|(_, root)| !entity.key.starts_with(root)));
            stats.groups += u64::from(group.is_none());
            group.get_or_insert_with(|| (Share::default(), entity.key.root())).0.add(bytes);
        }
        end_group(group);
        stats.largest_groups = largest
            .into_sorted_vec()
            .into_iter()
            .map(|(Reverse(share), root)| (root, share))
            .collect();
        stats.indexes = internals::index_sizes(&salvaged.db)?;
        let index_bytes: u64 = stats.indexes.iter().map(|(.., bytes)| bytes).sum();
        stats.dead_bytes =
            stored_bytes.saturating_sub(stats.live.bytes + index_bytes + catalog_bytes as u64);
        Ok(Stats { report: salvaged.report, ..stats })
    }
}
