//! Merges adjacent runs, one key range at a time.
//!
//! Each step writes about one segment, adds it to the output run, and clips the inputs' live ranges
//! to the keys above it. So a merge needs little spare space, and can be left off after any step:
//! what it leaves are ordinary runs.
//!
//! A large segment that overlaps nothing is moved rather than rewritten.

use std::sync::Arc;
use std::time::Instant;

use super::room::unless_disk_full;
use super::{Request, Store};
use crate::interrupt;
use crate::record::{Direction, KeyBuffer, KeyRange};
use crate::sync::Ordering;
use crate::tree::{Losses, Merge, Output, Part, Run, RunId, policy};
use crate::{Error, Result};

/// A merge that has been begun. Its output lies directly after what remains of its inputs.
pub(super) struct Compaction {
    inputs: Vec<RunId>,
    output: RunId,
    /// Whether a caller of `compact` waits for it.
    requested: bool,
}

impl Compaction {
    fn owns(&self, run: &Run) -> bool {
        run.id == self.output || self.inputs.contains(&run.id)
    }
}

/// What one step has made of the lowest keys of its inputs.
struct Step {
    parts: Vec<Part>,
    written_bytes: u64,
    /// The least key that is left for later steps.
    resume_at: KeyBuffer,
}

impl Store {
    /// Leaves no dead entry of all that has been committed so far, and no segment without the store's
    /// compression. If the disk has room for that, it all ends in one run.
    pub fn compact(&self) -> Result<()> {
        if self.ask_owner(&Request::Compact)?.is_some() {
            return Ok(());
        }
        self.sweep_leftovers()?;
        self.delete_expired()?;
        self.flush()?;
        self.trim_history()?;
        self.heal().or_else(unless_disk_full)?;
        let merged = match self.merge_all() {
            Err(full) if full.is_disk_full() => self.spend_reserve(|_| self.reclaim_all()),
            other => other,
        };
        self.folder.sweep();
        merged
    }

    fn merge_all(&self) -> Result<()> {
        let mut compactions = self.compactions.lock();
        let runs = self.view()?.runs.clone();
        let is_improvable = |part: &Part| {
            part.described.reclaimable_bytes > 0
                || part.segment.compression() != self.factory.compression.load()
        };
        if runs.len() > 1 || runs.iter().flat_map(|run| &run.parts).any(is_improvable) {
            *compactions = vec![Compaction { requested: true, ..self.begin_compaction(&runs) }];
        }
        drop(compactions);
        while self.compactions.lock().iter().any(|compaction| compaction.requested) {
            interrupt::check()?;
            self.compaction_step()?;
        }
        // A close also takes the merge off the list.
        if self.closing.load(Ordering::Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    /// Replaces a damaged segment, or else does one step of whichever merge is next. Says whether either was due.
    pub(crate) fn compaction_step(&self) -> Result<bool> {
        let mut compactions = self.compactions.lock();
        self.log_writer.check_open()?;
        if self.heal_one(&compactions)? {
            return Ok(true);
        }
        let runs = self.view()?.runs.clone();
        if let Some(inputs) = self.due_merge(&runs, &compactions) {
            compactions.insert(0, self.begin_compaction(inputs));
        }
        drop(runs);
        let Some(compaction) = compactions.first() else { return Ok(false) };
        let is_cancelled = || self.closing.load(Ordering::Relaxed);
        if self.advance(compaction, is_cancelled).map_err(|fault| self.stop(fault))? {
            // Merges take turns, so that a long one does not let new runs pile up.
            compactions.rotate_left(1);
        } else {
            compactions.remove(0);
        }
        Ok(true)
    }

    /// Before a close: does the merges that are cheap, or that too many runs call for. Without this,
    /// a store that is only ever opened briefly would gain a file each time.
    pub(super) fn tidy(&self) -> Result<()> {
        let mut compactions = self.compactions.lock();
        compactions.clear();
        loop {
            let runs = self.view()?.runs.clone();
            let Some(inputs) = self.due_merge(&runs, &[]) else { return Ok(()) };
            let cost = self.due_merge_bytes(&runs);
            if cost > policy::MAX_TIDYING_BYTES && runs.len() <= policy::MAX_CLOSED_RUNS {
                return Ok(());
            }
            let compaction = self.begin_compaction(inputs);
            drop(runs);
            while self.heal_one(&compactions)? || self.advance(&compaction, || false)? {}
        }
    }

    pub(super) fn is_merge_due(&self, runs: &[Arc<Run>]) -> bool {
        self.due_merge(runs, &[]).is_some()
    }

    /// What the merge that `runs` call for would read.
    pub(super) fn due_merge_bytes(&self, runs: &[Arc<Run>]) -> u64 {
        let Some(inputs) = self.due_merge(runs, &[]) else { return 0 };
        let is_oldest = inputs.last().map(|run| run.id) == runs.last().map(|run| run.id);
        policy::merge_cost(inputs, is_oldest, &self.factory)
    }

    fn begin_compaction(&self, inputs: &[Arc<Run>]) -> Compaction {
        let inputs = inputs.iter().map(|run| run.id).collect();
        Compaction { inputs, output: self.factory.new_run_id(), requested: false }
    }

    /// The runs whose merge should begin now, beside those that have `begun`.
    fn due_merge<'a>(&self, runs: &'a [Arc<Run>], begun: &[Compaction]) -> Option<&'a [Arc<Run>]> {
        let is_free = |run: &&Arc<Run>| !begun.iter().any(|compaction| compaction.owns(run));
        let free_runs = runs.iter().take_while(is_free).count();
        let garbage_percent = policy::garbage_percent(runs, &self.factory);
        policy::due_merge(
            runs,
            (!begun.is_empty()).then_some(free_runs),
            garbage_percent,
            self.workload(),
        )
    }

    /// Does and publishes one step, and says whether more remain.
    fn advance(&self, compaction: &Compaction, is_cancelled: impl Fn() -> bool) -> Result<bool> {
        let start = Instant::now();
        let (runs, losses) = self.view().map(|view| (view.runs.clone(), view.losses.clone()))?;
        let is_input = |run: &&Arc<Run>| compaction.inputs.contains(&run.id);
        let inputs: Vec<Arc<Run>> = runs.iter().filter(is_input).cloned().collect();
        if inputs.is_empty() {
            // All that they held has been deleted meanwhile.
            return Ok(false);
        }
        let older = runs.rsplit(|run| compaction.owns(run)).next().unwrap_or_default();
        self.fit_files_to_disk();
        let step_bytes = policy::step_bytes(&runs, self.factory.segment_bytes());
        // Until a merge ends it takes more space than it frees, so it must leave the reserve alone.
        self.keep_reserve(step_bytes.min(inputs.iter().map(|run| run.file_bytes()).sum()))?;
        let Step { parts, written_bytes, resume_at } =
            match self.merge_lowest(&inputs, (older, &losses), step_bytes, is_cancelled) {
                // The step is made again once that segment has been replaced.
                Err(lost) if lost.is_loss() => return Ok(true),
                step => step?,
            };

        let mut replacements: Vec<Arc<Run>> =
            inputs.iter().filter_map(|run| clip(run, &resume_at)).collect();
        let has_more = !replacements.is_empty();
        let earlier =
            runs.iter().filter(|run| run.id == compaction.output).flat_map(|run| &run.parts);
        let parts: Vec<Part> = earlier.cloned().chain(parts).collect();
        replacements.extend(Run::of(compaction.output, parts));
        self.publish(|layout| {
            let position = layout.runs.iter().position(|run| compaction.owns(run));
            let position = position.expect("runs are changed only by whoever holds the merges");
            layout.runs.retain(|run| !compaction.owns(run));
            layout.runs.splice(position..position, replacements);
        })?;

        self.tallies.segment_bytes_written.add(written_bytes);
        self.tallies.compactions.add(u64::from(!has_more));
        let (runs, elapsed) = (compaction.inputs.len(), start.elapsed());
        tracing::info!(
            runs,
            bytes = written_bytes,
            finished = !has_more,
            ?elapsed,
            "compacted a key range"
        );
        Ok(has_more)
    }

    /// Takes the segments that can stay as they are from the low end of `inputs`, and then rewrites
    /// entries up to the next such segment, or until a segment is full.
    fn merge_lowest(
        &self,
        inputs: &[Arc<Run>],
        older: (&[Arc<Run>], &Losses),
        step_bytes: u64,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Step> {
        let survey = policy::survey(inputs, older.0.is_empty(), &self.factory);
        let (kept, rest) = survey.split_at(survey.iter().take_while(|(_, stays)| *stays).count());
        let (rewritten, rest) = rest.split_at(rest.iter().take_while(|(_, stays)| !stays).count());
        let mut parts: Vec<Part> = kept.iter().map(|&(part, _)| part.clone()).collect();
        let mut resume_at =
            rest.first().map_or(KeyRange::all().end, |(part, _)| part.first_key().into());
        let Some((lowest, _)) = rewritten.first() else {
            return Ok(Step { parts, written_bytes: 0, resume_at });
        };

        let range = KeyRange { start: lowest.first_key().into(), end: resume_at.clone() };
        let mut merge = Merge::new(self.id, range, Direction::Forward);
        inputs.iter().for_each(|run| merge.add_run(run));
        let expected_bytes = rewritten.iter().map(|(part, _)| part.file_bytes()).sum();
        let mut output = Output::new(&self.factory, older, expected_bytes);
        output.full_bytes = step_bytes;
        while merge.advance()? {
            if is_cancelled() {
                return Err(Error::Closed);
            }
            // A key below the range would overlap the earlier output, and the merge would never end.
            if merge.key() < lowest.first_key() {
                return Err(merge.damaged("an entry is out of order"));
            }
            if output.is_full() {
                output.check_order(&merge)?;
                resume_at = merge.key().into();
                break;
            }
            output.add(&merge)?;
        }
        let written = output.finish()?;
        let written_bytes = written.iter().map(Part::file_bytes).sum();
        parts.extend(written);
        Ok(Step { parts, written_bytes, resume_at })
    }
}

/// What remains of `run` from the key `start` on, if anything does.
fn clip(run: &Run, start: &[u8]) -> Option<Arc<Run>> {
    let remaining = run.parts.iter().filter(|part| part.last_key() >= start);
    Run::of(run.id, remaining.map(|part| part.clone().clipped(start)).collect())
}
