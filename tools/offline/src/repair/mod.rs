//! Carries out a plan, in an order that lets it be killed at any step and run again.
//!
//! Originals are kept before anything replaces them. A file that parity or a twin gives back is
//! replaced atomically. Anything more is done under a mark, which keeps the engine out: new files
//! are numbered above it, the report is saved, and one new manifest switches to them. A later run
//! that finds the mark either starts again or, if the switch was made, gives the saved report.

mod donor;
mod history;
mod indexes;
mod plan;
mod salvaged;
mod segments;

use std::collections::{BTreeMap, BTreeSet};

use kindred_db::internals::{FileName, Folder, Listing, LockMode, store_manifest};
use kindred_db::{Key, Properties, Rules, Settings};
use kindred_format::entity::EncodedProperties;
use kindred_format::manifest::{DamageRecord, Manifest};
use kindred_format::{FileNumber, json};
use serde_json::Value as Json;

pub use self::donor::Donor;
pub(crate) use self::plan::Plan;
pub use self::salvaged::{Salvaged, TemporaryFolder};
use self::segments::{Writer, arrange};
use crate::log::HeldCommit;
use crate::report::{Outcome, Report, Verdict};
use crate::survey::{Condition, Survey, named_files};
use crate::{Offline, Result, files};

const REPORT: FileName = FileName::Kept("report.json");
const HELD_BACK: FileName = FileName::Kept("held-back.jsonl");

/// The choices in a repair.
#[derive(Clone, Copy, Debug, Default)]
pub struct RepairOptions {
    /// After a hole in the log, hold back every later commit, and not only those that need to be.
    pub prefix_only: bool,
}

impl Offline {
    /// Checks every byte of every file, and says what a repair would do and lose. It changes nothing, and
    /// works on a store that is in use. Damage is no error: see [`Report::outcome`].
    pub fn verify(&self) -> Result<Report> {
        self.plan_repair(&RepairOptions::default())
    }

    /// What [`repair`](Self::repair) would do and lose. It changes nothing.
    pub fn plan_repair(&self, options: &RepairOptions) -> Result<Report> {
        self.read_steadily(|files, listing| {
            let mut plan = files.plan(listing, options)?;
            plan.check_history(files)?;
            Ok(match files.report_of_unfinished(listing, &plan)? {
                Some(earlier) => plan.report.after(earlier),
                None => plan.report,
            })
        })
    }

    /// Mends the store. One that is healthy, or of a newer format, is left exactly as it is. It needs the store
    /// alone, and gives [`Locked`](kindred_db::Error::Locked) while any handle has that open. If it is cut short, run it again.
    ///
    /// Indexes can be compared with their entities only once the files are whole, so it may then
    /// rebuild some that [`plan_repair`](Self::plan_repair) did not name.
    pub fn repair(&self, options: &RepairOptions) -> Result<Report> {
        self.repair_with(options, None)
    }

    fn repair_with(&self, options: &RepairOptions, donor: Option<&dyn Donor>) -> Result<Report> {
        let (mut report, has_unchecked_indexes) = self.repair_once(options, donor)?;
        if has_unchecked_indexes {
            let (mut later, _) = self.repair_once(options, None)?;
            match later.outcome {
                Outcome::Clean => {}
                Outcome::Healed => {
                    later.findings.retain(|finding| finding.verdict != Verdict::Normal);
                    report.findings.extend(later.findings);
                    report.actions.extend(later.actions);
                    report.warnings.extend(later.warnings);
                    report.rebuilt_indexes = later.rebuilt_indexes;
                }
                Outcome::Lossy => return Ok(later.after(report)),
            }
        }
        Ok(report)
    }

    /// Also says whether it has kept indexes that it could not check.
    fn repair_once(
        &self,
        options: &RepairOptions,
        donor: Option<&dyn Donor>,
    ) -> Result<(Report, bool)> {
        if !self.list()?.names.contains(&FileName::Lock) {
            // Even the lock file is created only when there is work to do.
            let report = self.plan_repair(options)?;
            if report.outcome == Outcome::Clean {
                return Ok((report, false));
            }
        }
        let _lock = self.folder.lock(LockMode::Exclusive)?;
        let listing = self.list()?;
        // It outlives the plan, which holds it open.
        let mut _restored = None;
        let mut plan = self.plan(&listing, options)?;
        if let Some(donor) = donor.filter(|_| plan.report.outcome == Outcome::Lossy) {
            (plan, _restored) = self.replan_on(donor, plan, options)?;
        }
        plan.check_history(self)?;
        if plan.report.outcome == Outcome::Clean {
            return Ok((plan.report, false));
        }
        let earlier = self.report_of_unfinished(&listing, &plan)?;
        let mark = listing.unfinished_repair().map_or_else(|| self.free_number(&plan), Ok)?;
        let kept = self.folder.subfolder(&kept_name(mark))?;
        plan.report.kept_in = Some(kept_name(mark));

        if let Some((earlier, manifest)) = earlier.clone().zip(plan.survey.manifest.as_ref()) {
            // All that is left of that repair is to tidy up. Any damage since is for another.
            files::keep(&self.folder, &kept, unnamed_files(&listing, manifest))?;
            self.switch(&listing, manifest.clone(), mark)?;
            drop(_lock);
            return Ok(match self.repair_once(options, donor)? {
                (Report { outcome: Outcome::Clean, .. }, _) => (earlier, false),
                (later, has_unchecked_indexes) => (later.after(earlier), has_unchecked_indexes),
            });
        }
        // With no manifest to say how far it got, what that repair reported may have come to pass.
        plan.report.affected.extend(earlier.into_iter().flat_map(|earlier| earlier.affected));
        plan.report.affected.sort();
        plan.report.affected.dedup();
        if plan.rewrites && listing.unfinished_repair().is_none() {
            self.folder.write_file(FileName::RepairMark(mark), &[])?;
        }
        // The mark, and the manifest that this plan rests on, must be durable before all else.
        self.folder.sync()?;
        files::keep(&self.folder, &kept, replaced_files(&plan, &listing).into_iter())?;
        save_account(&kept, &plan)?;
        self.carry_out(&plan, &listing, mark)?;
        Ok((plan.report, plan.has_unchecked_indexes))
    }

    pub(crate) fn plan(&self, listing: &Listing, options: &RepairOptions) -> Result<Plan> {
        Plan::make(&self.folder, Survey::take(self, listing, options.prefix_only)?)
    }

    /// The report of a repair that was killed after it had switched the manifest, or may have been.
    fn report_of_unfinished(&self, listing: &Listing, plan: &Plan) -> Result<Option<Report>> {
        let manifests = &plan.survey.manifests;
        let may_have_switched =
            |&mark: &FileNumber| manifests.is_after(mark) || manifests.best().is_none();
        let Some(mark) = listing.unfinished_repair().filter(may_have_switched) else {
            return Ok(None);
        };
        let saved = match files::read_all(&self.folder.subfolder(&kept_name(mark))?, REPORT) {
            Ok(contents) => serde_json::from_slice(&contents.bytes).ok(),
            Err(crate::Error::Store(kindred_db::Error::Damaged { .. })) => None,
            Err(other) => return Err(other),
        };
        Ok(saved.or_else(|| manifests.is_after(mark).then(Report::of_unknown_repair)))
    }

    /// A number that no file has, and no folder of an earlier repair.
    fn free_number(&self, plan: &Plan) -> Result<FileNumber> {
        let mut number = plan.survey.next_file();
        while self.folder.subfolder(&kept_name(number))?.list()?.is_some() {
            number = number.next();
        }
        Ok(number)
    }

    pub(crate) fn carry_out(&self, plan: &Plan, listing: &Listing, mark: FileNumber) -> Result<()> {
        let (folder, survey) = (&self.folder, &plan.survey);
        let is_marked = listing.unfinished_repair().is_some();
        for state in survey.segments().filter(|state| state.condition == Condition::Healable) {
            let image = state.load(folder)?.filter(|image| image.is_exact);
            let changed =
                || folder.damaged(state.name(), 0, "the file has changed during the repair");
            folder.replace_file(state.name(), &image.ok_or_else(changed)?.bytes)?;
        }
        plan.heal_history(folder)?;
        if !plan.rewrites && !is_marked {
            return survey
                .manifests
                .twin_to_restore()
                .map_or(Ok(()), |(name, bytes)| Ok(folder.replace_file(name, bytes)?));
        }

        let next = survey
            .next_file()
            .max(listing.highest_number().map_or(mark, |highest| highest.max(mark)).next());
        let mut writer =
            Writer { folder, store: survey.store, compression: plan.settings.compression, next };
        let mut runs = vec![writer.write_all(&plan.catalog)?];
        for replay in &survey.replays {
            runs.push(writer.write_all(&replay.writes)?);
        }
        runs.push(writer.write_all(&survey.recovered)?);
        for run in &survey.runs {
            runs.push(
                run.iter()
                    .filter_map(|state| writer.save(state).transpose())
                    .collect::<Result<_>>()?,
            );
        }
        runs.retain(|run| !run.is_empty());
        let manifest = Manifest {
            store: survey.store,
            generation: survey.manifests.best().map_or(FileNumber(0), |old| old.generation),
            flushed: plan.last_commit,
            next_file: writer.next,
            logs: Vec::new(),
            runs: if survey.manifest.is_some() { runs } else { arrange(folder, runs.concat())? },
            damage: DamageRecord {
                healings: survey.manifests.best().map_or(0, |old| old.damage.healings),
                losses: Vec::new(),
            },
            history: plan.kept_history(),
        };
        self.switch(listing, manifest, mark)
    }

    /// Makes the next generation of `manifest` the store's, and removes all else, the mark last.
    fn switch(&self, listing: &Listing, mut manifest: Manifest, mark: FileNumber) -> Result<()> {
        let folder = &self.folder;
        listing
            .names
            .iter()
            .filter(|name| name.is_draft())
            .try_for_each(|&name| folder.remove(name))?;
        manifest.generation = manifest.generation.next();
        store_manifest(folder, &manifest)?;
        unnamed_files(listing, &manifest)
            .chain([FileName::Head])
            .try_for_each(|name| folder.remove(name))?;
        folder.sync()?;
        folder.remove(FileName::RepairMark(mark))?;
        Ok(folder.sync()?)
    }
}

/// The numbered files that are no part of `manifest`.
fn unnamed_files<'a>(
    listing: &'a Listing,
    manifest: &Manifest,
) -> impl Iterator<Item = FileName> + use<'a> {
    let (named, kept) =
        (named_files(manifest), BTreeSet::from_iter(manifest.history.file_numbers()));
    let is_unnamed = move |name: &FileName| {
        name.any_number().is_some_and(|number| !kept.contains(&number)) && !named.contains(name)
    };
    listing.names.iter().copied().filter(is_unnamed)
}

fn kept_name(mark: FileNumber) -> String {
    format!("{}{mark}", Listing::KEPT_PREFIX)
}

/// The files that the repair replaces or removes.
fn replaced_files(plan: &Plan, listing: &Listing) -> Vec<FileName> {
    let survey = &plan.survey;
    let conditions: BTreeMap<FileName, Condition> = survey
        .segments()
        .filter(|state| state.restored_in.is_none())
        .map(|state| (state.name(), state.condition))
        .collect();
    let rewrites = plan.rewrites || listing.unfinished_repair().is_some();
    let history = BTreeSet::from_iter(plan.kept_history().file_numbers());
    let is_replaced = |name: &FileName| match name {
        FileName::Manifest | FileName::ManifestCopy => {
            rewrites || survey.manifests.twin_to_restore().is_some_and(|(twin, _)| twin == *name)
        }
        FileName::Head => rewrites,
        // What the history drops may have what is lost.
        FileName::Past(number) => {
            plan.damaged_past.contains_key(number) || rewrites && !history.contains(number)
        }
        _ if name.number().is_none() => false,
        _ => conditions.get(name).map_or(rewrites, |condition| *condition != Condition::Sound),
    };
    listing.names.iter().copied().filter(is_replaced).collect()
}

fn save_account(kept: &Folder, plan: &Plan) -> Result<()> {
    let held_back = plan.survey.replays.iter().flat_map(|replay| &replay.held_back);
    let lines: String = held_back.map(|commit| lines_for_apply(commit, &plan.settings)).collect();
    if !lines.is_empty() {
        kept.replace_file(HELD_BACK, lines.as_bytes())?;
    }
    let report =
        serde_json::to_string_pretty(&plan.report).expect("a report has only JSON's types");
    Ok(kept.replace_file(REPORT, format!("{report}\n").as_bytes())?)
}

/// A held-back commit as `kindred apply` takes it. Under classic rules only a batch can span groups, and
/// `apply` would refuse that, so each group gets a line.
fn lines_for_apply(commit: &HeldCommit, settings: &Settings) -> String {
    let project = settings.project.as_deref().unwrap_or_default();
    let line = |writes: &[(Key, Option<Properties>)]| {
        let entity = |(key, properties): &(Key, Option<Properties>)| {
            let sound = properties.as_ref().filter(|it| it.body().check().is_ok())?;
            Some(json::write_object(Some(key), sound, project))
        };
        let deletes = writes.iter().filter(|(_, properties)| properties.is_none());
        let line = serde_json::json!({
            "commit": commit.number.get(),
            "put": Json::from_iter(writes.iter().filter_map(entity)),
            "delete": Json::from_iter(deletes.map(|(key, _)| key.to_string())),
        });
        format!("{}\n", json::harmless(&line.to_string()))
    };
    let go_together = |(left, _): &(Key, _), (right, _): &(Key, _)| {
        settings.rules != Rules::Classic || left.root() == right.root()
    };
    commit.writes.chunk_by(go_together).map(line).collect()
}
