//! Looks for damage before a read needs the bytes, while each stripe still has at most one fault.
//!
//! A pass checks the manifests and then each segment and file of the history that there was at its start, in order of number. `LIVE` says
//! how far it has come, so the next owner goes on from there. Logs have no parity, and are checked more often.
//!
//! It reads past the system's cache, which would hide the disk and be flushed by it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kindred_format::FileNumber;
use kindred_format::manifest::LogRef;

use super::pool::Job;
use super::{Request, Store};
use crate::error::{DAMAGE_EVENTS, MISSING};
use crate::files::live::{LiveFile, Word};
use crate::files::past::{self, PastFile};
use crate::files::segment::Check;
use crate::files::tail::LogTail;
use crate::files::{FileName, Flag, Folder, manifest};
use crate::interrupt;
use crate::sync::locks::Mutex;
use crate::tree::Part;
use crate::{Error, Result};

/// Each step reads its share of the rate, and then waits this long.
const STEP: Duration = Duration::from_millis(250);

const LOG_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(10);

/// What opening a file counts as, so that many small ones keep to the rate too.
const LEAST_FILE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Scrub {
    state: Mutex<State>,
    damage: Call,
    stuck: Call,
}

/// What is known of one of the guests' flags.
#[derive(Default)]
struct Call {
    was_up: AtomicBool,
    is_unanswered: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The segment that the pass has stopped in.
    check: Option<(FileNumber, Check)>,
    logs_checked: Option<Instant>,
    /// The segments that a guest has flagged, and that were sound all the same.
    cleared: BTreeSet<FileNumber>,
}

impl Store {
    /// Makes a whole pass at full speed, and heals what it finds.
    pub fn scrub(&self) -> Result<()> {
        if self.ask_owner(&Request::Scrub)?.is_some() {
            return Ok(());
        }
        self.check_writable()?;
        let (began, disk) = (self.folder.unix_micros(), self.folder.uncached());
        self.check_manifest(&disk)?;
        self.check_logs(&disk)?;
        let numbers = Vec::from_iter(self.view()?.parts().map(|part| part.described.number));
        for number in numbers {
            interrupt::check()?;
            self.part(number)?.map(|part| self.check_segment(&part, None, u64::MAX)).transpose()?;
        }
        while self.view()?.needs_mending() {
            self.mend()?;
        }
        self.past_files().into_iter().try_for_each(|number| self.check_past(number).map(drop))?;
        let noted = self.journal.live().map(|live| live.set(Word::Scrubbed, began));
        noted.unwrap_or(Ok(())).map(|()| self.report())
    }

    fn part(&self, number: FileNumber) -> Result<Option<Part>> {
        Ok(self.view()?.parts().find(|part| part.described.number == number).cloned())
    }

    /// Has what guests have met looked at, if their flag is new, or `always` if it is up.
    pub(crate) fn watch_for_flags(&self, always: bool) {
        let has = |flags| self.folder.has(flags).unwrap_or(false);
        let is_any_up = has(Flag::Damage..=Flag::Stuck);
        for (flag, call) in [(Flag::Damage, &self.scrub.damage), (Flag::Stuck, &self.scrub.stuck)] {
            let is_up = is_any_up && has(flag..=flag);
            if is_up & (always | !call.was_up.swap(is_up, Ordering::Relaxed)) {
                call.is_unanswered.store(true, Ordering::Relaxed);
                self.wake(Job::Scrub);
            }
        }
    }

    /// Does what is due, and says how long to wait.
    pub(crate) fn scrub_step(&self) -> Result<Duration> {
        self.log_writer.check_open()?;
        let state = &mut *self.scrub.state.lock();
        self.answer_flags(state)?;
        let (rate, interval) = (self.options.scrub_bytes_per_second, self.options.scrub_interval);
        let Some(live) = self.journal.live().filter(|_| rate > 0) else { return Ok(LOG_INTERVAL) };
        let disk = self.folder.uncached();
        let (log_interval, mut read_bytes) = (interval.min(LOG_INTERVAL), 0);
        // The open has just read the logs.
        if state.logs_checked.get_or_insert_with(Instant::now).elapsed() + STEP >= log_interval {
            read_bytes += self.check_logs(&disk)?;
            state.logs_checked = Some(Instant::now());
        }
        let (now, began) = (self.folder.unix_micros(), live.get(Word::ScrubBegan)?);
        // A time in the future is a clock's mistake, or garbage.
        let age = now.checked_sub(began).map_or(Duration::MAX, Duration::from_micros);
        let mut pause = STEP;
        if age < Duration::MAX
            && (1..=self.factory.file_numbers.peek().0).contains(&live.get(Word::ScrubBelow)?)
        {
            let step_bytes = (rate as f64 * STEP.as_secs_f64()).ceil() as u64;
            read_bytes += self.go_on_with_pass(live, state, step_bytes)?;
        } else if age >= interval {
            self.check_manifest(&disk)?;
            live.set(Word::ScrubBegan, now)?;
            live.set(Word::ScrubFrom, 0)?;
            live.set(Word::ScrubBelow, self.factory.file_numbers.peek().0)?;
        } else {
            pause = (interval - age).min(log_interval).max(STEP);
        }
        Ok(pause.max(Duration::from_secs_f64(read_bytes as f64 / rate as f64)))
    }

    /// The same for the pool. A fault here stops nothing that it has not stopped already.
    pub(super) fn scrub_a_little(&self) -> Option<Duration> {
        match self.scrub_step() {
            Ok(pause) => Some(pause),
            Err(Error::Stopped { .. } | Error::Closed | Error::ReadOnly) => None,
            Err(error) => {
                tracing::warn!(%error, "cannot go on scrubbing for now");
                Some(RETRY)
            }
        }
    }

    /// Checks about `most_bytes` of segments, and says how many.
    fn go_on_with_pass(&self, live: &LiveFile, state: &mut State, most_bytes: u64) -> Result<u64> {
        let mut read_bytes = 0;
        while read_bytes < most_bytes {
            let rest = live.get(Word::ScrubFrom)?..live.get(Word::ScrubBelow)?;
            let view = Arc::clone(&*self.view()?);
            let left = view.parts().filter(|part| rest.contains(&part.described.number.0));
            let part = left.min_by_key(|part| part.described.number);
            let past = self.past_files().into_iter().find(|number| rest.contains(&number.0));
            if let Some(number) =
                past.filter(|&it| part.is_none_or(|part| it < part.described.number))
            {
                read_bytes += self.check_past(number)?.max(LEAST_FILE_BYTES);
                live.set(Word::ScrubFrom, number.next().0)?;
                continue;
            }
            let Some(part) = part else {
                live.set(Word::Scrubbed, live.get(Word::ScrubBegan)?)?;
                return live.set(Word::ScrubBelow, 0).map(|()| read_bytes);
            };
            let number = part.described.number;
            let begun = state.check.take().filter(|(own, _)| *own == number).map(|(_, it)| it);
            let (bytes, check) = self.check_segment(part, begun, most_bytes - read_bytes)?;
            read_bytes += if check.is_some() { bytes } else { bytes.max(LEAST_FILE_BYTES) };
            live.set(Word::ScrubFrom, if check.is_some() { number } else { number.next() }.0)?;
            state.check = check.map(|check| (number, check));
        }
        Ok(read_bytes)
    }

    /// Goes on with a `check` for about `bytes`. It gives how many that were, and the check unless it is done.
    fn check_segment(
        &self,
        Part { described, segment }: &Part,
        check: Option<Check>,
        bytes: u64,
    ) -> Result<(u64, Option<Check>)> {
        let file = self.folder.uncached().open_file(FileName::Segment(described.number));
        let check = check.unwrap_or_else(|| Check::new(segment));
        match file.and_then(|file| check.advance(segment, &file, bytes)) {
            Err(fault) if fault.is_damage() => {
                // One that has been merged away meanwhile is gone by rights.
                self.part(described.number)?.inspect(|_| segment.report(&fault));
                Ok((bytes.min(described.geometry.file_bytes()), None))
            }
            outcome => outcome.inspect(|(bytes, _)| _ = self.tallies.scrubbed_bytes.add(*bytes)),
        }
    }

    /// The numbers of the files that only the history has, in order.
    fn past_files(&self) -> Vec<FileNumber> {
        let names = self.publisher.lock().layout.file_names().into_iter();
        names
            .filter(|name| matches!(name, FileName::Past(_)))
            .filter_map(FileName::any_number)
            .collect()
    }

    /// Heals one of them, or else lets go of the states that need it. Gives the bytes that were read.
    fn check_past(&self, number: FileNumber) -> Result<u64> {
        let (folder, name) = (&self.folder, FileName::Past(number));
        let history = self.publisher.lock().layout.history.clone();
        let examine = || past::examine(&folder.uncached(), self.id, &history, number);
        let (state, bytes) = match examine()? {
            // A read that fails once must not cost the history.
            (PastFile::Damaged { .. }, _) => examine()?,
            found => found,
        };
        self.tallies.scrubbed_bytes.add(bytes);
        let publisher = self.publisher.lock();
        match state {
            PastFile::Sound => {}
            // It has been let go meanwhile.
            _ if publisher.layout.history.file_numbers().all(|kept| kept != number) => {}
            PastFile::Healable(whole) => {
                let replace = || folder.replace_file(name, &whole);
                let replaced = publisher.refusal.clone().map_or_else(replace, Err);
                drop(publisher);
                match replaced {
                    // Whoever has it in use heals what it reads, and the next scrub tries again.
                    Err(error) if error.is_in_use() => folder.discard(FileName::RepairDraft),
                    other => other.and_then(|()| self.count_healing(name))?,
                }
            }
            PastFile::Missing | PastFile::Damaged { .. } => {
                drop(publisher);
                let finding = match state {
                    PastFile::Damaged { offset, problem } => folder.damaged(name, offset, problem),
                    _ => folder.damaged(name, 0, MISSING),
                };
                tracing::warn!(target: DAMAGE_EVENTS, "{}, so the history now has a gap", finding.finding());
                let published =
                    self.publish(|layout| layout.history.drop_needing(|it| it == number));
                published.map_err(|fault| self.stop(fault))?;
            }
        }
        Ok(bytes)
    }

    /// Checks what a guest may have stumbled over. Its flags only say where to look, since any reader can raise them.
    fn answer_flags(&self, State { cleared, .. }: &mut State) -> Result<()> {
        let [has_damage, is_stuck] = [&self.scrub.damage, &self.scrub.stuck]
            .map(|call| call.is_unanswered.swap(false, Ordering::Relaxed));
        if !has_damage && !is_stuck {
            return Ok(());
        }
        let folder = &self.folder;
        self.check_manifest(folder)?;
        if is_stuck {
            self.check_logs(folder)?;
        }
        let (view, mut flagged) = (Arc::clone(&*self.view()?), BTreeSet::new());
        for part in view.parts().filter(|part| !part.segment.is_damaged()) {
            let number = part.described.number;
            let has_flag = folder.has_on(FileName::Segment(number), Flag::Damage..=Flag::Damage);
            // A file that cannot even be opened is checked too.
            if has_flag.unwrap_or(true) && flagged.insert(number) && !cleared.contains(&number) {
                self.check_segment(part, None, u64::MAX)?;
                part.segment.check()?;
            }
        }
        *cleared = flagged;
        Ok(())
    }

    /// Writes the manifest again unless both copies in `folder` are the one that was last written.
    fn check_manifest(&self, folder: &Folder) -> Result<()> {
        let publisher = self.publisher.lock();
        let fault = match manifest::current(folder) {
            Ok(found) if found.copies_agree && Some(found.header) == publisher.header => {
                return Ok(());
            }
            Ok(found) => found.fault,
            Err(fault) if fault.is_damage() => Some(fault),
            Err(other) => return Err(other),
        };
        drop(publisher);
        let fault =
            fault.unwrap_or_else(|| folder.damaged(FileName::Manifest, 0, "it is out of date"));
        tracing::warn!(target: DAMAGE_EVENTS, "{}", fault.finding());
        self.using_reserve(|| self.count_healing(FileName::Manifest))
    }

    /// Flushes any log that no longer has the commits of its table, and gives the bytes that were read.
    fn check_logs(&self, folder: &Folder) -> Result<u64> {
        let mut read_bytes = 0;
        while let Some((log, fault)) = self.first_damaged_log(folder, &mut read_bytes)? {
            let is_live = || self.publisher.lock().layout.logs.contains(&log);
            if is_live() {
                tracing::warn!(target: DAMAGE_EVENTS, "{}", fault.finding());
                self.publisher.lock().damaged_log = Some(log);
                self.using_reserve(|| {
                    // A spare log goes only once it has been the active one.
                    while is_live() {
                        self.rotate(0, |_| true)?;
                        self.flush_while(|view| view.tables.len() > 1)?;
                    }
                    self.count_healing(FileName::Log(log.number))
                })?;
            }
        }
        self.tallies.scrubbed_bytes.add(read_bytes);
        Ok(read_bytes)
    }

    fn first_damaged_log(
        &self,
        folder: &Folder,
        read_bytes: &mut u64,
    ) -> Result<Option<(LogRef, Error)>> {
        let (acknowledged, view) = (self.journal.acknowledged(), Arc::clone(&*self.view()?));
        let (logs, mut last) = (self.publisher.lock().layout.logs.clone(), view.flushed);
        let spare = logs.into_iter().filter(|log| view.tables.iter().all(|it| it.log != *log));
        let used = view.tables.iter().rev().map(|it| (it.log, it.last_commit().min(acknowledged)));
        for (log, target) in used.chain(spare.map(|log| (log, view.flushed))) {
            let read = LogTail::open(folder, view.store, log).and_then(|mut tail| {
                tail.read(&mut last, target, |_, _, _| Ok(()))?;
                *read_bytes += tail.offset();
                let (name, problem) = (FileName::Log(log.number), "a commit is unreadable");
                if last < target {
                    Err(folder.damaged(name, tail.offset(), problem))
                } else {
                    Ok(())
                }
            });
            match read {
                Err(fault) if fault.is_damage() => return Ok(Some((log, fault))),
                other => other?,
            }
        }
        Ok(None)
    }
}
