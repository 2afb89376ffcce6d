//! Traces one key through every file.

use std::collections::{BTreeMap, BTreeSet};

use kindred_db::internals::{FileName, Listing};
use kindred_db::{CommitNumber, Key, Properties};
use kindred_format::entity::EncodedProperties;
use kindred_format::key::EncodedKey;
use kindred_format::manifest::Manifest;
use serde::Serialize;

use crate::log::{self, LogImage};
use crate::report::Report;
use crate::segment::{Found, Image};
use crate::survey::{named_files, read_log};
use crate::{Error, Offline, RepairOptions, Result, files};

/// How a version stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// It is the one that a read gets.
    Current,
    /// A newer version hides it.
    Superseded,
    /// It lies outside its segment's live range: a merge has dealt with it.
    MergedAway,
    /// Only the store's history has it.
    Past,
    /// Its commit lies beyond a hole or in a torn tail.
    NotReplayed,
    /// Its file is no part of the store.
    LeftOver,
}

/// One version of the key.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyVersion {
    /// The commit that wrote it.
    pub commit: CommitNumber,
    /// Whether it counts.
    pub standing: Standing,
    /// The file that has it.
    pub file: String,
    /// The offset of its entry, or of its log record.
    pub offset: u64,
    /// When it was written, unless release 1.0 has moved it into a segment.
    pub unix_micros: Option<i64>,
    /// `None` for a delete.
    pub properties: Option<Properties>,
}

/// Every version of a key that is still in any file.
#[derive(Debug)]
#[non_exhaustive]
pub struct History {
    /// The key as the store holds it.
    pub key: Key,
    /// Newest first.
    pub versions: Vec<KeyVersion>,
    /// What is wrong with the store. A version in a damaged part is not among `versions`.
    pub report: Report,
}

impl Offline {
    /// Verifies the store, and finds the versions of `key`.
    #[doc(hidden)]
    pub fn history(&self, key: &Key) -> Result<History> {
        self.read_steadily(|files, listing| files.trace(key, listing))
    }

    fn trace(&self, key: &Key, listing: &Listing) -> Result<History> {
        let mut plan = self.plan(listing, &RepairOptions::default())?;
        plan.check_history(self)?;
        let (survey, own_project) = (&plan.survey, plan.settings.project.as_deref());
        let key = key
            .relative_to(own_project.unwrap_or(key.partition().project()))
            .unwrap_or_else(|| key.clone());
        let mut trace = Trace { key: key.encoded(), versions: Vec::new() };

        for state in
            survey.segments().filter(|state| key.encoded() <= &state.described.last_key[..])
        {
            // A merge raises a first key, and notes that the segment has dead bytes when it does.
            if state.is_live(trace.key) || state.described.reclaimable_bytes > 0 {
                let standing = if state.is_live(trace.key) {
                    Standing::Superseded
                } else {
                    Standing::MergedAway
                };
                state.revisit(&self.folder, |found| {
                    trace.entry(state.source.unwrap_or(state.name()), found, standing)
                })?;
            }
        }
        for log in &survey.logs {
            let is_applied =
                |number| survey.replays.iter().any(|replay| replay.applied.contains(&number));
            trace.log(log, |number| {
                if is_applied(number) { Standing::Superseded } else { Standing::NotReplayed }
            });
        }
        let past =
            survey.manifest.as_ref().map(|manifest| self.trace_history(manifest, &mut trace));
        let past = past.transpose()?.unwrap_or_default();
        let named = survey.manifest.as_ref().map(|manifest| &named_files(manifest) | &past);
        for &name in survey
            .inventory
            .files
            .keys()
            .filter(|name| named.as_ref().is_some_and(|named| !named.contains(name)))
        {
            match name {
                FileName::Log(_) => {
                    trace.log(&read_log(&self.folder, name)?, |_| Standing::LeftOver)
                }
                _ => drop(
                    Image::load(&self.folder, name, None, Vec::new())?
                        .entries(None, |found| trace.entry(name, found, Standing::LeftOver)),
                ),
            }
        }

        let mut versions = trace.versions;
        versions.sort_by_key(|version| (std::cmp::Reverse(version.commit), version.standing));
        let counting = versions.iter_mut().find(|version| version.standing == Standing::Superseded);
        counting.into_iter().for_each(|newest| newest.standing = Standing::Current);
        Ok(History { key, versions, report: plan.report })
    }

    /// Adds the versions that only the history of `manifest` has. Gives the names that its files may still have.
    fn trace_history(
        &self,
        manifest: &Manifest,
        trace: &mut Trace<'_>,
    ) -> Result<BTreeSet<FileName>> {
        let (history, live) = (&manifest.history, BTreeSet::from_iter(manifest.file_numbers()));
        let mut own = Trace { key: trace.key, versions: Vec::new() };
        // The bases come before the segments that they list.
        let mut listed = BTreeMap::new();
        for number in history.file_numbers().filter(|number| !live.contains(number)) {
            let name = FileName::Past(number);
            let read = match history.steps.iter().find(|step| step.number == number) {
                Some(step) if step.is_base() => files::read_all(&self.folder, name).map(|file| {
                    let runs = Manifest::decode(&file.bytes).into_iter().flat_map(|base| base.runs);
                    listed.extend(runs.flatten().map(|segment| (segment.number, segment.summary)));
                }),
                Some(step) => read_log(&self.folder, FileName::Log(number)).map(|log| {
                    let standing = |commit| {
                        if commit <= step.last { Standing::Past } else { Standing::NotReplayed }
                    };
                    own.log(&LogImage { name, ..log }, standing)
                }),
                None => Image::load(&self.folder, FileName::Segment(number), None, Vec::new()).map(
                    |image| {
                        drop(image.entries(listed.get(&number), |found| {
                            own.entry(name, found, Standing::Past)
                        }))
                    },
                ),
            };
            match read {
                // The report tells of it.
                Err(Error::Store(kindred_db::Error::Damaged { .. })) => {}
                other => other?,
            }
        }
        let mut known = BTreeSet::from_iter(trace.versions.iter().map(|version| version.commit));
        trace.versions.extend(own.versions.into_iter().filter(|it| known.insert(it.commit)));
        Ok(history
            .file_numbers()
            .flat_map(|it| [FileName::Log(it), FileName::Segment(it)])
            .collect())
    }
}

struct Trace<'a> {
    key: &'a [u8],
    versions: Vec<KeyVersion>,
}

impl Trace<'_> {
    fn entry(&mut self, file: FileName, found: &Found<'_>, standing: Standing) {
        if found.key == self.key {
            let (file, properties) = (file.to_string(), found.body.map(Properties::from_body));
            self.versions.push(KeyVersion {
                commit: found.commit,
                standing,
                file,
                offset: found.bytes.start,
                unix_micros: found.commit.time().map(|time| time.unix_micros()),
                properties,
            });
        }
    }

    fn log(&mut self, image: &LogImage, standing: impl Fn(CommitNumber) -> Standing) {
        for found in image.records() {
            let Some((commit, writes)) =
                log::commit_number(&found).zip(log::valid_commit(&found).map(log::writes))
            else {
                continue;
            };
            self.versions.extend(writes.filter(|(key, _)| key == self.key).map(|(_, body)| {
                KeyVersion {
                    commit,
                    standing: standing(commit),
                    file: image.name.to_string(),
                    offset: found.offset,
                    unix_micros: Some(found.unix_micros),
                    properties: body.map(Properties::from_body),
                }
            }));
        }
    }
}
