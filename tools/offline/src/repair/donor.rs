//! Heals from a replica what parity cannot.
//!
//! A segment that the replica has is simply put back. If data is still missing, and the replica reaches the store's
//! logs, its state is restored beside the store, and the repair builds on that in place of the store's own segments.

use std::path::Path;

use kindred_db::CommitNumber;
use kindred_db::internals::{FileName, LockMode};
use kindred_format::StoreId;
use kindred_format::manifest::SegmentRef;

use super::{Plan, TemporaryFolder, kept_name};
use crate::log::Replay;
use crate::report::{Finding, Outcome, Report, Verdict};
use crate::survey::{Condition, Survey};
use crate::{Error, Offline, RepairOptions, Result, files};

const RESTORED_PREFIX: &str = "repair-restored-";

/// A replica.
pub trait Donor {
    /// The last commit that it has of `store`. It fails if it is another store's.
    fn last_commit(&self, store: StoreId) -> Result<CommitNumber>;
    /// Whether that commit is known to come of `commit`, the last that the store in `folder` shows, and not of a copy that went its own way.
    fn leads_on_from(&self, commit: CommitNumber, folder: &Path) -> Result<bool>;
    /// The very bytes of a segment, if it has them.
    fn segment(&self, store: StoreId, described: &SegmentRef) -> Result<Option<Vec<u8>>>;
    /// Makes the store as it was after `commit` in the empty `folder`, and says whether it has that state.
    fn restore(&self, commit: CommitNumber, folder: &Path) -> Result<bool>;
}

impl Offline {
    /// Like [`repair`](Self::repair), with what `donor` has of the store.
    #[doc(hidden)]
    pub fn repair_from(&self, donor: &dyn Donor, options: &RepairOptions) -> Result<Report> {
        let fetched = self.fetch_segments(donor, options)?;
        let mut report = self.repair_with(options, Some(donor))?;
        report.findings.splice(..0, fetched.findings);
        report.actions.splice(..0, fetched.actions);
        report.kept_in = report.kept_in.or(fetched.kept_in);
        report.outcome = report.outcome.max(fetched.outcome);
        Ok(report)
    }

    fn fetch_segments(&self, donor: &dyn Donor, options: &RepairOptions) -> Result<Report> {
        self.list()?;
        let _lock = self.folder.lock(LockMode::Exclusive)?;
        let (listing, mut report) = (self.list()?, Report::default());
        let plan = self.plan(&listing, options)?;
        let survey = &plan.survey;
        donor.last_commit(survey.store)?;
        let Some(manifest) =
            survey.manifest.as_ref().filter(|_| listing.unfinished_repair().is_none())
        else {
            return Ok(report);
        };
        let damaged = survey.segments().filter(|state| state.condition == Condition::Salvageable);
        let set_aside = manifest.damage.losses.iter().filter(|_| !survey.unrecovered.is_empty());
        // One that has another's bytes must stay as it is until those are saved.
        let is_lent =
            |name| survey.segments().any(|it| it.source == Some(name) && it.name() != name);
        let kept_in = kept_name(self.free_number(&plan)?);
        for described in damaged.map(|it| &it.described).chain(set_aside.map(|it| &it.segment)) {
            let name = FileName::Segment(described.number);
            if !is_lent(name)
                && let Some(bytes) = donor.segment(survey.store, described)?
            {
                let original = listing.names.contains(&name).then_some(name);
                files::keep(&self.folder, &self.folder.subfolder(&kept_in)?, original.into_iter())?;
                self.folder.replace_file(name, &bytes)?;
                let problem =
                    "the file is missing or damaged beyond parity, and the replica has it";
                report.findings.push(Finding::new(name, 0..0, Verdict::Healable, problem));
                report.actions.push(format!("fetch {name} from the replica"));
                (report.outcome, report.kept_in) = (Outcome::Healed, Some(kept_in.clone()));
            }
        }
        Ok(report)
    }

    /// A plan that builds on the state which `donor` has, and the folder of that. If it has none that serves, this is `plan`.
    pub(super) fn replan_on(
        &self,
        donor: &dyn Donor,
        mut plan: Plan,
        options: &RepairOptions,
    ) -> Result<(Plan, Option<TemporaryFolder>)> {
        let newest = donor.last_commit(plan.survey.store)?;
        self.remove_restored()?;
        let folder =
            TemporaryFolder::new(self.folder.path(), RESTORED_PREFIX).map_err(Error::Temporary)?;
        let leads_on = |last| donor.leads_on_from(last, self.folder.path());
        match meeting_point(&plan.survey, newest, leads_on)? {
            Some(commit) if donor.restore(commit, folder.path())? => {
                let restored = Self::new(folder.path())?;
                let Plan { survey: whole, report, .. } =
                    restored.plan(&restored.list()?, options)?;
                if report.outcome != Outcome::Clean {
                    return Err(Error::Donor(
                        "the replica has a store that is itself damaged".into(),
                    ));
                }
                let (mut survey, mut findings) = (plan.survey, plan.report.findings);
                findings.iter_mut().for_each(|it| it.verdict = it.verdict.min(Verdict::Healable));
                survey.findings = findings;
                survey.build_on(whole, &restored, (commit, options.prefix_only));
                Ok((Plan::make(&self.folder, survey)?, Some(folder)))
            }
            _ => {
                plan.report.warnings.push(format!(
                    "The replica ends with commit {newest}, and has no state that this store's logs lead on from. \
                     `kindred restore` gives what it has, and `kindred export` and `import` can bring that in."
                ));
                Ok((plan, None))
            }
        }
    }

    /// Removes what a repair that was killed has left.
    fn remove_restored(&self) -> Result<()> {
        let entries = std::fs::read_dir(self.folder.path()).map_err(Error::Temporary)?.flatten();
        let mut own =
            entries.filter(|it| it.file_name().to_string_lossy().starts_with(RESTORED_PREFIX));
        own.try_for_each(|it| std::fs::remove_dir_all(it.path())).map_err(Error::Temporary)
    }
}

/// The commit at which the state of a replica that ends with `newest` can stand for all that the store's segments held.
fn meeting_point(
    survey: &Survey,
    newest: CommitNumber,
    leads_on: impl Fn(CommitNumber) -> Result<bool>,
) -> Result<Option<CommitNumber>> {
    let last = survey.last_commit();
    let is_end_unknown = survey.manifest.is_none()
        || survey
            .replays
            .iter()
            .any(|it| it.has_untold_loss || it.is_damaged && !it.is_end_confirmed);
    if newest >= last {
        return Ok(if is_end_unknown { leads_on(last)?.then_some(newest) } else { Some(last) });
    }
    let in_segments = survey.segments().map(|state| state.described.summary.newest_commit).max();
    let flushed = survey.manifest.as_ref().map(|manifest| manifest.flushed);
    let mut records = survey.logs.iter().flat_map(|log| log.records());
    let is_in_logs = records.any(|it| [it.header.follows, it.header.number].contains(&newest));
    let meets = flushed == Some(newest) || is_in_logs && flushed.max(in_segments) <= Some(newest);
    Ok(meets.then_some(newest))
}

impl Survey {
    /// Takes the segments and the records of `whole`, which is the store `restored` as of `commit`, and replays only what follows.
    fn build_on(
        &mut self,
        whole: Self,
        restored: &Offline,
        (commit, prefix_only): (CommitNumber, bool),
    ) {
        let own = std::mem::replace(&mut self.runs, whole.runs);
        for state in self.runs.iter_mut().flatten() {
            let id = |it: &SegmentRef| (it.number, it.salt);
            let twin = own
                .iter()
                .flatten()
                .find(|it| it.is_named && id(&it.described) == id(&state.described));
            match twin.filter(|twin| twin.condition != Condition::Salvageable) {
                Some(twin) => state.condition = twin.condition,
                // Its number may be another file's here, so it is written again.
                None => {
                    (state.condition, state.restored_in) =
                        (Condition::Salvageable, Some(restored.folder.clone()))
                }
            }
        }
        let manifest = self.manifest.take().or(whole.manifest);
        self.manifest = manifest.map(|mut manifest| {
            manifest.damage.losses.clear();
            manifest
        });
        let mut replay = Replay::after(&self.logs, commit, self.head, prefix_only);
        self.findings.extend(replay.findings.extract_if(.., |it| it.verdict == Verdict::Lossy));
        (self.catalog, self.is_restored) = (whole.catalog, true);
        (self.in_doubt, self.recovered, self.unrecovered) = Default::default();
        replay.findings.clear();
        self.replays = vec![replay];
        self.finish();
    }
}
