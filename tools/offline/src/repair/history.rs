//! What verification and repair do about a store's history: heal what parity can, and let go of what needs the rest.

use std::collections::BTreeSet;

use kindred_db::internals::{FileName, Folder, PastFile, examine_past};
use kindred_format::history::History;
use kindred_format::manifest::Manifest;

use super::Plan;
use crate::report::{Finding, Verdict};
use crate::survey::Condition;
use crate::{Offline, Result};

impl Plan {
    pub fn check_history(&mut self, offline: &Offline) -> Result<()> {
        let Some(manifest) = &self.survey.manifest else { return Ok(()) };
        let (history, live) = (&manifest.history, BTreeSet::from_iter(manifest.file_numbers()));
        let (report, total_bytes) = (&mut self.report, history.bytes(&live));
        let total_bytes = total_bytes.saturating_add(report.checked_bytes);
        for number in history.file_numbers().filter(|number| !live.contains(number)) {
            let (state, bytes) = examine_past(&offline.folder, manifest.store, history, number)?;
            report.checked_bytes = report.checked_bytes.saturating_add(bytes);
            (offline.progress)(report.checked_bytes, total_bytes);
            let name = FileName::Past(number);
            let (offset, verdict, problem) = match state {
                PastFile::Sound => continue,
                PastFile::Missing => {
                    (0, Verdict::Normal, "the history has let this file go".into())
                }
                PastFile::Healable(_) => {
                    report.actions.push(format!("heal {name} from its parity"));
                    (0, Verdict::Healable, "bytes have changed, and parity gives them back".into())
                }
                PastFile::Damaged { offset, problem } => {
                    report.actions.push(format!("let go of the earlier states that need {name}"));
                    self.rewrites = true;
                    (offset, Verdict::Lossy, format!("{problem}, which costs only history"))
                }
            };
            self.damaged_past.insert(number, verdict == Verdict::Healable);
            report.findings.push(Finding::new(name, offset..offset, verdict, problem));
        }
        if self.rewrites && !history.is_empty() {
            report.warnings.push(
                "States from before this repair may no longer be read or reverted to. A replica still has them, for `kindred restore --at`.".into(),
            );
        }
        report.conclude();
        Ok(())
    }

    pub fn heal_history(&self, folder: &Folder) -> Result<()> {
        let Some(Manifest { store, history, .. }) = &self.survey.manifest else { return Ok(()) };
        for (&number, _) in self.damaged_past.iter().filter(|(_, is_healable)| **is_healable) {
            if let (PastFile::Healable(bytes), _) = examine_past(folder, *store, history, number)? {
                folder.replace_file(FileName::Past(number), &bytes)?;
                folder.remove(FileName::Segment(number))?;
            }
        }
        Ok(())
    }

    /// The history that the repaired store keeps. It may well have what the store has lost.
    pub fn kept_history(&self) -> History {
        let Some(manifest) = &self.survey.manifest else { return History::default() };
        let mut history = manifest.history.clone();
        let own = self.survey.segments().filter(|state| state.restored_in.is_none());
        let whole = own.filter(|state| state.condition != Condition::Salvageable);
        let whole = BTreeSet::from_iter(whole.map(|state| state.described.number));
        let replaced = &BTreeSet::from_iter(manifest.file_numbers()) - &whole;
        history.drop_needing(|it| {
            replaced.contains(&it) || self.damaged_past.get(&it) == Some(&false)
        });
        history.retain(|step| step.last <= self.last_commit);
        history
    }
}
