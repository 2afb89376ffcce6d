//! Works out from a survey what a repair has to do, and what that loses.

use std::collections::BTreeMap;
use std::ops::Bound;

use kindred_db::internals::{FileName, Folder};
use kindred_db::{CommitNumber, Rules, Settings};
use kindred_format::FileNumber;
use kindred_format::catalog::{IDS_KEY, IdLedger, SETTINGS_KEY, decode_settings, encode_settings};
use kindred_format::key::EncodedKey;

use crate::Result;
use crate::log::Writes;
use crate::report::{Finding, Outcome, Report, Risk, Span, Verdict};
use crate::survey::{Condition, SegmentState, Survey};

pub(crate) struct Plan {
    pub survey: Survey,
    pub report: Report,
    /// The settings that the repaired store has.
    pub settings: Settings,
    /// The store's own records that have to be written anew, all in the commit `last_commit`.
    pub catalog: Writes,
    pub last_commit: CommitNumber,
    /// Whether a new manifest is needed. Otherwise each damaged file gets its own bytes back.
    pub rewrites: bool,
    /// Whether indexes are kept that damage has prevented from being compared with their entities.
    pub has_unchecked_indexes: bool,
    /// The files of the history that are not sound, and whether parity heals each.
    pub damaged_past: BTreeMap<FileNumber, bool>,
}

impl Plan {
    pub fn make(folder: &Folder, mut survey: Survey) -> Result<Self> {
        let last_commit = survey.last_commit();
        let has_lost_commits = survey.replays.iter().any(|replay| replay.is_damaged);
        if last_commit == CommitNumber::ZERO && survey.manifest.is_some() && !has_lost_commits {
            return Err(folder.not_a_store("its creation was cut short").into());
        }
        let report = Report {
            findings: std::mem::take(&mut survey.findings),
            checked_bytes: survey.checked_bytes,
            ..Report::default()
        };
        let mut plan = Self {
            survey,
            report,
            settings: Settings::default(),
            catalog: Writes::new(),
            last_commit,
            rewrites: false,
            has_unchecked_indexes: false,
            damaged_past: BTreeMap::new(),
        };
        plan.account_for_segments(folder)?;
        plan.account_for_logs();
        plan.restore_settings();
        plan.protect_ids(folder.unix_micros());
        plan.restore_indexes(folder)?;

        let (survey, report, catalog) = (&plan.survey, &mut plan.report, &plan.catalog);
        plan.rewrites = survey.manifest.is_none()
            || has_lost_commits
            || survey.has_losses()
            || survey.is_restored
            || !catalog.is_empty()
            || survey.segments().any(|state| state.condition == Condition::Salvageable);
        plan.last_commit = if catalog.is_empty() { last_commit } else { last_commit.next() };
        report.affected.sort();
        report.affected.dedup();
        report.conclude();
        if report.outcome == Outcome::Lossy {
            // The store is now as it never was, so no follower may go on from where it stands.
            plan.last_commit = last_commit.next().max(CommitNumber::new(folder.unix_micros()));
        }
        plan.report.actions = plan.actions();
        Ok(plan)
    }

    fn account_for_segments(&mut self, folder: &Folder) -> Result<()> {
        let (survey, report) = (&self.survey, &mut self.report);
        for state in survey.segments() {
            if state.losses.is_empty() || !state.losses.iter().all(Span::is_in_indexes) {
                report.lost_entries = report.lost_entries.saturating_add(state.lost_entries);
            }
            let losses = state.losses.iter().filter(|_| state.may_have_lost_puts);
            report.affected.extend(losses.filter_map(|loss| loss.affected(Risk::Lost)));
        }
        if survey.manifest.is_none() {
            report
                .affected
                .extend(survey.in_doubt.iter().filter_map(|keys| keys.affected(Risk::Lost)));
            report.affected.extend(Span::ALL.affected(Risk::Stale));
            report.warnings.push(
                "Without a manifest, every file is taken as live and each key gets its newest version. \
                 Deleted entities may be back, and a file that is missing cannot be noticed.".into(),
            );
            return Ok(());
        }
        for (position, run) in survey.runs.iter().enumerate() {
            let losses: Vec<&Span> = run.iter().flat_map(|state| &state.losses).collect();
            let older = survey.runs[position + 1..].iter().flatten();
            report.affected.extend(
                uncovered(folder, &losses, older, CommitNumber::END)?
                    .iter()
                    .filter_map(|span| span.affected(Risk::Stale)),
            );
        }
        for lost in &survey.unrecovered {
            let spans = Vec::from_iter(lost.spans.iter().filter(|span| !span.is_in_indexes()));
            let entries = if spans.is_empty() { 0 } else { lost.entries };
            report.lost_entries = report.lost_entries.saturating_add(entries);
            report.affected.extend(spans.iter().filter_map(|span| span.affected(Risk::Lost)));
            let stale = uncovered(folder, &spans, survey.segments(), lost.newest_commit)?;
            report.affected.extend(stale.iter().filter_map(|span| span.affected(Risk::Stale)));
        }
        // An entry that has been recovered may be older than one that has not.
        let unrecovered = survey.unrecovered.iter().flat_map(|lost| &lost.spans);
        for span in survey.segments().flat_map(|state| &state.losses).chain(unrecovered) {
            let from =
                survey.recovered.range::<Vec<u8>, _>((span.start.as_ref(), Bound::Unbounded));
            let is_doubtful = from.take(1).any(|(key, _)| span.contains(key));
            report.affected.extend(span.affected(Risk::Stale).filter(|_| is_doubtful));
        }
        Ok(())
    }

    fn account_for_logs(&mut self) {
        let (report, mut groups) = (&mut self.report, BTreeMap::new());
        for replay in &self.survey.replays {
            report.lost_commits.extend(&replay.lost);
            report.held_back_commits += replay.held_back.len() as u64;
            for (key, _) in replay.held_back.iter().flat_map(|commit| &commit.writes) {
                Span::extend(groups.entry(key.encoded_root()).or_default(), key.encoded());
            }
        }
        report
            .affected
            .extend(groups.values().flatten().filter_map(|span| span.affected(Risk::Stale)));
        if self.survey.replays.iter().any(|replay| replay.has_untold_loss) {
            report.affected.extend(
                [Risk::Lost, Risk::Stale].into_iter().filter_map(|risk| Span::ALL.affected(risk)),
            );
            report.warnings.push(format!(
                "Part of the log is gone, and nothing says what it held. Commits may be lost after commit {}, or before it.",
                self.last_commit
            ));
        } else if self
            .survey
            .replays
            .iter()
            .any(|replay| replay.is_damaged && !replay.is_end_confirmed)
        {
            report.warnings.push(format!(
                "Nothing confirms the end of the damaged log. Commit {} is the last that it shows; \
                 if the damage took later ones, they are gone without a trace.",
                self.last_commit
            ));
        }
    }

    /// Whether a version of the record `key` may be lost that is newer than the one found.
    pub fn may_have_lost(&self, key: &[u8]) -> bool {
        let known = self.survey.catalog.get(key).map_or(CommitNumber::ZERO, |(commit, _)| *commit);
        let in_segment = |state: &SegmentState| {
            state.described.summary.newest_commit > known
                && state.losses.iter().any(|loss| loss.contains(key))
        };
        self.survey.segments().any(in_segment)
            || self.report.lost_commits.iter().any(|[_, last]| *last > known.get())
            || self.survey.replays.iter().any(|replay| replay.has_untold_loss)
    }

    pub fn record<T>(
        &self,
        key: &[u8],
        decode: fn(&kindred_db::Properties) -> Option<T>,
    ) -> Option<Option<T>> {
        self.survey.catalog.get(key).and_then(|(_, record)| record.as_ref()).map(decode)
    }

    /// Makes sure that there is a finding to explain a record that has to be written anew.
    pub fn rewrite(&mut self, key: &[u8], record: kindred_db::Properties) {
        self.catalog.insert(key.to_vec(), (self.last_commit.next(), Some(record)));
        if self.report.findings.iter().all(|finding| finding.verdict != Verdict::Lossy) {
            let problem = "one of the store's own records is missing or malformed";
            self.report.findings.push(Finding::new(
                FileName::Manifest,
                0..0,
                Verdict::Lossy,
                problem,
            ));
        }
    }

    fn restore_settings(&mut self) {
        if let Some(settings) = self.record(SETTINGS_KEY, decode_settings).flatten() {
            self.settings = settings;
            if self.may_have_lost(SETTINGS_KEY) {
                self.report.warnings.push(
                    "A change of settings may be lost. Check them with `kindred configure`.".into(),
                );
            }
            return;
        }
        // These rules allow whatever the store holds.
        self.settings.rules = Rules::Modern;
        self.rewrite(SETTINGS_KEY, encode_settings(&self.settings));
        self.report.warnings.push(
            "The store's settings are lost. It gets modern rules, natural collation and no project id; \
             change those with `kindred configure`.".into(),
        );
    }

    /// Ids come from the clock, so a lost ledger matters only for those that were ahead of it.
    fn protect_ids(&mut self, unix_micros: u64) {
        let stored = self.record(IDS_KEY, IdLedger::decode);
        if stored != Some(None) && self.survey.manifest.is_some() && !self.may_have_lost(IDS_KEY) {
            return;
        }
        let mut ledger = stored.flatten().unwrap_or_default();
        let now = unix_micros.cast_signed();
        ledger.withhold(1..=if ledger.next() <= now { now } else { ledger.next() + (1 << 32) });
        self.rewrite(IDS_KEY, ledger.encode());
        self.report.warnings.push(
            "If a program has called reserve_ids for ids of 16 digits, it should do so again."
                .into(),
        );
    }

    fn actions(&self) -> Vec<String> {
        let (survey, mut actions) = (&self.survey, Vec::new());
        for state in survey.segments().filter(|state| state.restored_in.is_none()) {
            let (name, entries) = (state.source.unwrap_or(state.name()), state.live_entries);
            actions.extend(match state.condition {
                Condition::Sound => None,
                Condition::Healable => Some(format!("heal {name} from its parity")),
                Condition::Salvageable if entries == 0 => {
                    Some(format!("drop {name}, of which nothing can be saved"))
                }
                Condition::Salvageable => Some(format!(
                    "save the readable entries of {name} into a new segment: {entries}"
                )),
            });
        }
        if !self.rewrites {
            actions.extend(
                survey
                    .manifests
                    .twin_to_restore()
                    .map(|(name, _)| format!("restore {name} from its twin")),
            );
            return actions;
        }
        actions
            .extend(survey.is_restored.then(|| "take what is unreadable from the replica".into()));
        let (recovered, lost) = (survey.recovered.len(), survey.unrecovered.iter());
        actions.extend(
            (recovered > 0)
                .then(|| format!("take back entries that had been set aside: {recovered}")),
        );
        let lost = lost.flat_map(|it| &it.spans).filter(|span| !span.is_in_indexes()).count();
        actions.extend(
            (lost > 0).then(|| format!("give up ranges of keys that had been set aside: {lost}")),
        );
        let applied: usize = survey.replays.iter().map(|replay| replay.applied.len()).sum();
        actions.extend(
            (applied > 0)
                .then(|| format!("save commits from the logs into a new segment: {applied}")),
        );
        let held_back = self.report.held_back_commits;
        actions.extend(
            (held_back > 0)
                .then(|| format!("hold back commits in a file for `kindred apply`: {held_back}")),
        );
        actions
            .extend(self.catalog.contains_key(SETTINGS_KEY).then(|| "write new settings".into()));
        actions.extend(
            self.catalog
                .contains_key(IDS_KEY)
                .then(|| "move the next id past all that may be in use".into()),
        );
        actions.extend(
            self.report.rebuilt_indexes.iter().map(|index| format!("rebuild the index {index}")),
        );
        actions.push(
            if survey.manifest.is_some() { "write a new manifest" } else { "rebuild the manifest" }
                .into(),
        );
        actions
    }
}

/// For each of `losses`, which are in order, the span of the puts in `older`, up to the commit `newest`, that it no longer hides.
fn uncovered<'a>(
    folder: &Folder,
    losses: &[&Span],
    older: impl Iterator<Item = &'a SegmentState>,
    newest: CommitNumber,
) -> Result<Vec<Span>> {
    let mut spans = vec![None; losses.len()];
    let overlaps = |state: &&SegmentState| {
        losses.iter().any(|loss| {
            loss.within(&state.described.first_key, &state.described.last_key).is_some()
        })
    };
    for state in older.filter(overlaps) {
        state.revisit(folder, |found| {
            let position = losses.partition_point(|loss| loss.ends_below(found.key));
            if found.body.is_some()
                && found.commit <= newest
                && state.is_live(found.key)
                && losses.get(position).is_some_and(|loss| loss.contains(found.key))
            {
                Span::extend(&mut spans[position], found.key);
            }
        })?;
    }
    Ok(spans.into_iter().flatten().collect())
}
