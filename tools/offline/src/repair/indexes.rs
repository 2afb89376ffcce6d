//! What verification and repair do about indexes. They are never mended entry by entry: if any may be
//! wrong, all get new ids, and the store builds them from its entities as it would new ones.

use kindred_db::internals::{self, FileName, Folder, IndexFault};
use kindred_format::index::{BACKFILL_KEY, Backfill, Collator, INDEXES_KEY, IndexCatalog, IndexId};

use super::Plan;
use crate::Result;
use crate::report::{Finding, Verdict};

impl Plan {
    pub fn restore_indexes(&mut self, folder: &Folder) -> Result<()> {
        let (stored, highest_id) =
            (self.record(INDEXES_KEY, IndexCatalog::decode), self.highest_index_id());
        if stored.is_none() && highest_id.is_none() {
            return Ok(());
        }
        let is_lost = !matches!(stored, Some(Some(_)));
        let mut catalog = stored.flatten().unwrap_or_default();
        let is_outdated = highest_id > Some(catalog.last_id);
        if !is_lost
            && !is_outdated
            && !self.has_lost_anything()
            && self.do_indexes_agree(folder, &catalog)?
        {
            return Ok(());
        }

        catalog.last_id = catalog.last_id.max(highest_id.unwrap_or_default());
        let collator = Collator::of(&self.settings);
        let rebuilt = catalog.rebuilt(collator.clone());
        let is_lost = is_lost || rebuilt.is_none();
        let rebuilt = rebuilt.unwrap_or(IndexCatalog {
            indexes: Vec::new(),
            collator,
            is_outdated: false,
            has_leftovers: true,
            ..catalog
        });
        self.report.rebuilt_indexes =
            rebuilt.indexes.iter().map(|index| index.definition.to_string()).collect();
        if is_lost || is_outdated || self.may_have_lost(INDEXES_KEY) {
            self.rewrite(INDEXES_KEY, rebuilt.encode());
            let warning =
                "The list of indexes may be out of date. Check it with `kindred index list`.";
            self.report.warnings.push(warning.into());
        }
        let commit = self.last_commit.next();
        self.catalog.insert(INDEXES_KEY.to_vec(), (commit, Some(rebuilt.encode())));
        self.catalog.insert(BACKFILL_KEY.to_vec(), (commit, None));
        Ok(())
    }

    /// Index entries are the highest keys, so a file's last key has the highest id in it.
    fn highest_index_id(&self) -> Option<IndexId> {
        let in_segments = self.survey.segments().map(|state| &state.described.last_key);
        let in_logs =
            self.survey.replays.iter().filter_map(|replay| replay.writes.keys().next_back());
        in_segments.chain(in_logs).filter_map(|key| IndexId::of(key)).max()
    }

    fn has_lost_anything(&self) -> bool {
        self.survey.manifest.is_none()
            || self.survey.has_losses()
            || !self.report.lost_commits.is_empty()
            || self.survey.replays.iter().any(|replay| replay.has_untold_loss)
            || self.survey.segments().any(|state| !state.losses.is_empty())
    }

    /// Compares the indexes with the entities, if the store can be read as it is.
    fn do_indexes_agree(&mut self, folder: &Folder, catalog: &IndexCatalog) -> Result<bool> {
        let finding =
            |problem: String| Finding::new(FileName::Manifest, 0..0, Verdict::Healable, problem);
        if self.record(BACKFILL_KEY, Backfill::decode) == Some(None) {
            self.report.findings.push(finding("the record of an index build is malformed".into()));
            return Ok(false);
        }
        let findings = &mut self.report.findings;
        let is_damaged = findings.iter().any(|found| found.verdict != Verdict::Normal);
        if catalog.indexes.is_empty() || is_damaged {
            self.has_unchecked_indexes = !catalog.indexes.is_empty();
            return Ok(true);
        }
        let problems =
            match internals::open_locked(folder).and_then(|db| internals::check_indexes(&db)) {
                Ok(faults) => faults.iter().map(describe).collect(),
                Err(kindred_db::Error::Damaged { problem, .. }) => vec![problem.to_owned()],
                Err(other) => return Err(other.into()),
            };
        findings.extend(problems.iter().cloned().map(finding));
        Ok(problems.is_empty())
    }
}

fn describe(IndexFault { index, missing_entries, wrong_entries, examples }: &IndexFault) -> String {
    let examples = String::from_iter(examples.iter().map(|key| format!(" {key}")));
    format!(
        "the index {index} disagrees with the entities (entries missing: {missing_entries}, wrong: {wrong_entries}){}{examples}",
        if examples.is_empty() { "" } else { ", among them" }
    )
}
