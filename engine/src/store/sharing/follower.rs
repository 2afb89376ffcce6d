//! Keeps a guest's view up to date, by reading the manifest and the logs as far as the owner has acknowledged.
//!
//! Each read first looks at one shared word, and does no more if that is as it was. The owner waits for no
//! guest, so a file may have gone by the time it is opened. Then the manifest has changed, and is read again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use kindred_format::header::Header;
use kindred_format::log::Commit;
use kindred_format::manifest::{LogRef, Manifest};
use kindred_format::{CommitNumber, space};

use super::owner_stats;
use crate::error::DAMAGE_EVENTS;
use crate::files::live::{LiveFile, Marks, Word};
use crate::files::manifest::{self, Loaded};
use crate::files::tail::LogTail;
use crate::files::{FileName, Flag, Folder};
use crate::fs::LockGuard;
use crate::store::Store;
use crate::store::load::{Opened, Unsynced};
use crate::sync::locks::Mutex;
use crate::tree::View;
use crate::{Error, Health, Result};

/// How long a guest that finds the manifest ahead of the marks waits for its owner to announce that.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_secs(1);

const HEALING_POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Following {
    live: ArcSwapOption<LiveFile>,
    /// The word for the last commit, as it was when the store's view was last brought up to date.
    seen: AtomicU64,
    /// `None` until the store has been read, and when it has to be read afresh.
    pub follower: Mutex<Option<Follower>>,
}

pub(super) struct Follower {
    marks: Marks,
    /// It is what readers have, or will have once it is complete.
    view: View,
    last: CommitNumber,
    logs: Vec<LogRef>,
    /// The log that had the last commit, unless none has been read through one.
    tail: Option<LogTail>,
    /// It has later openers stop where this one does, even once the owner has died.
    flag: Option<LockGuard>,
    /// It is up while a copy of the manifest is damaged.
    damage_flag: Option<LockGuard>,
    /// Whether the settings and the indexes may have changed, and whether anything else in the view has.
    has_new_catalog: bool,
    has_new_view: bool,
}

impl Following {
    pub fn live(&self) -> Option<Arc<LiveFile>> {
        self.live.load_full()
    }

    /// For a handle that is no guest any more. The caller holds the follower.
    pub fn release(&self, follower: &mut Option<Follower>) {
        self.live.store(None);
        *follower = None;
    }
}

impl Store {
    /// Makes sure that the view has every commit that has been acknowledged to anyone.
    #[inline]
    pub fn follow(&self) -> Result<()> {
        if self.is_guest() { self.follow_if_behind() } else { Ok(()) }
    }

    fn follow_if_behind(&self) -> Result<()> {
        let following = &self.sharing.following;
        let seen = following.seen.load(Ordering::Acquire);
        let word = match &*following.live.load() {
            Some(live) => live.get(Word::Acknowledged).ok(),
            None => self.view().and_then(|_| self.open_live())?.is_none().then_some(0),
        };
        if word == Some(seen) {
            return Ok(());
        }
        self.check_process()?;
        let mut follower = following.follower.lock();
        // Another thread may have done the work meanwhile.
        let now = following.seen.load(Ordering::Acquire);
        if follower.is_some() && word.is_some_and(|word| seen < word && word <= now) {
            Ok(())
        } else {
            self.update(&mut follower)
        }
    }

    /// The last commit that has been acknowledged to anyone, for a caller that has no use for the view.
    pub(in crate::store) fn last_announced(&self) -> Result<CommitNumber> {
        self.view()?;
        let following = &self.sharing.following;
        let seen = following.seen.load(Ordering::Acquire);
        match following.live.load().as_ref().and_then(|live| live.get(Word::Acknowledged).ok()) {
            // Only an owner can have raised it since the store was read.
            Some(word) if word > seen => Ok(CommitNumber::new(word)),
            _ => self.last_commit(),
        }
    }

    /// Like [`follow`](Self::follow), and also takes in a new manifest or a new owner.
    pub(in crate::store) fn refresh(&self) -> Result<()> {
        self.check_process()?;
        if self.is_guest() {
            self.update(&mut self.sharing.following.follower.lock())
        } else {
            Ok(())
        }
    }

    /// Lets go of files that the store no longer has. Reading the log is left to whoever needs it.
    pub(super) fn drop_old_files(&self) -> Result<()> {
        let following = &self.sharing.following;
        let mut follower = following.follower.lock();
        let Some(live) = following.live() else { return Ok(()) };
        let Some(known) = follower.as_ref().map(|follower| follower.marks) else { return Ok(()) };
        match live.check_present().and_then(|()| live.marks()) {
            Ok(marks) if marks.has_layout_of(known) => return Ok(()),
            Ok(_) => {}
            Err(_) => *follower = None,
        }
        self.update(&mut follower)
    }

    pub(in crate::store) fn become_guest(&self) -> Result<()> {
        self.sharing.is_guest.store(true, Ordering::Release);
        self.journal.refuse(Error::ReadOnly);
        self.refresh()
    }

    pub(in crate::store) fn followed_live(&self) -> Option<Arc<LiveFile>> {
        self.sharing.following.live()
    }

    pub(super) fn open_live(&self) -> Result<Option<LiveFile>> {
        LiveFile::open(&self.folder, self.options.read_mode)
    }

    fn update(&self, state: &mut Option<Follower>) -> Result<()> {
        if !self.is_guest() {
            return Ok(());
        }
        self.view()?;
        let (following, start) = (&self.sharing.following, Instant::now());
        let (mut last_header, mut opened) = (None, Opened::new());
        loop {
            let marks = following.live.load().as_ref().map(|live| live.marks().ok());
            let outcome = match (state.as_mut(), marks) {
                (Some(_), None) if self.open_live()?.is_none() => return Ok(()),
                (Some(known), Some(Some(marks))) if marks == known.marks => return Ok(()),
                (Some(known), Some(Some(marks))) if marks.acknowledged > CommitNumber::ZERO => {
                    self.read_on(known, marks, &mut opened).map(|()| true)
                }
                _ => self.attach(&mut opened).map(|fresh| {
                    *state = fresh;
                    state.is_some()
                }),
            };
            let error = match outcome {
                Ok(true) => return Ok(()),
                Ok(false) => self.owner_unavailable("keeps changing it faster than it can be read"),
                Err(shortage) if shortage.is_shortage() => return Err(shortage),
                Err(error) => error,
            };
            // Until a follower is whole again, every read has to come here.
            following.seen.store(CommitNumber::END.get(), Ordering::Release);
            *state = None;
            let may_pass = match error {
                // The same manifest twice shows that the fault is not a file that went by rights.
                _ if error.is_damage() => {
                    let (folder, timeout) = (&self.folder, self.options.owner_timeout);
                    let header = manifest::header(folder);
                    last_header.replace(header) != Some(header)
                        || await_healing(
                            folder,
                            (&error, header),
                            timeout.saturating_sub(start.elapsed()),
                        )
                }
                _ => matches!(error, Error::OwnerUnavailable { .. }),
            };
            if !may_pass || start.elapsed() > self.options.owner_timeout {
                return Err(error);
            }
        }
    }

    /// Reads the store from nothing, unless an owner comes meanwhile.
    fn attach(&self, opened: &mut Opened) -> Result<Option<Follower>> {
        let (folder, following) = (&self.folder, &self.sharing.following);
        let live = self.open_live()?.map(Arc::new);
        let marks = || live.as_ref().map_or(Ok(Marks::default()), |live| live.marks());
        let is_current = || Ok::<_, Error>(live.is_some() && LiveFile::is_current(folder)?);
        let mut follower = Follower {
            marks: marks()?,
            view: View { tables: Vec::new(), ..View::clone(&self.view.load()) },
            last: CommitNumber::ZERO,
            logs: Vec::new(),
            tail: None,
            flag: None,
            damage_flag: None,
            has_new_catalog: true,
            has_new_view: true,
        };
        if is_current()? && marks()?.acknowledged > CommitNumber::ZERO {
            follower.marks = Marks::default();
            self.read_on(&mut follower, marks()?, opened)?;
        } else {
            // The marks may be from before a power cut, or from a copy, so the logs are read to their ends.
            let before = manifest::header(folder);
            let found = self.load(&folder.list()?.unwrap_or_default(), Unsynced::Settled);
            let has_come = is_current()? && follower.marks.acknowledged > CommitNumber::ZERO;
            if has_come || manifest::header(folder) != before || marks()? != follower.marks {
                return Ok(None);
            }
            let found = found?;
            (follower.view, follower.last, follower.logs) = (found.view, found.last, found.logs);
            follower.view.dead_ranges.forget(follower.last);
            self.show(&mut follower)?;
        }
        following.live.store(live);
        Ok(Some(follower))
    }

    /// Reads on as far as `marks`, which an owner has set, and shows that.
    fn read_on(
        &self,
        follower: &mut Follower,
        mut marks: Marks,
        opened: &mut Opened,
    ) -> Result<()> {
        if follower.flag.is_none() {
            let flag = if self.options.read_only { Flag::ReadingGuest } else { Flag::WritingGuest };
            follower.flag = Some(self.folder.raise(flag)?);
        }
        let is_same_layout = marks.has_layout_of(follower.marks);
        if is_same_layout {
            self.read_logs(follower, marks.acknowledged)?;
        }
        if !is_same_layout || follower.last != marks.acknowledged {
            let Loaded { manifest, fault, .. } = manifest::current(&self.folder)?;
            self.note_manifest_copy(fault.as_ref());
            follower.damage_flag = fault.and_then(|_| self.folder.raise(Flag::Damage).ok());
            if manifest.flushed > marks.acknowledged {
                marks = self.await_announcement(manifest.flushed)?.unwrap_or(marks);
            }
            self.adopt(follower, manifest, marks.acknowledged, opened)?;
            self.read_logs(follower, marks.acknowledged)?;
        }
        if follower.last < marks.acknowledged {
            let place = follower.tail.as_ref().map(|it| (FileName::Log(it.id.number), it.offset()));
            let first = follower.logs.first().map(|log| (FileName::Log(log.number), 0));
            let (name, offset) = place.or(first).unwrap_or((FileName::Live, 0));
            let problem = "a commit that was acknowledged is unreadable";
            return Err(self.folder.damaged(name, offset, problem));
        }
        follower.marks = marks;
        self.show(follower)
    }

    /// A manifest may hold a commit that bypassed the log, or that a new owner has recovered, just before the
    /// marks do. Should they not follow, its owner may not have synced it either.
    fn await_announcement(&self, flushed: CommitNumber) -> Result<Option<Marks>> {
        let (start, live) = (Instant::now(), self.open_live()?);
        while let Some(live) = live.as_ref().filter(|_| start.elapsed() < ANNOUNCEMENT_WAIT) {
            match live.marks()? {
                // The generation may be that of a later manifest.
                marks if marks.acknowledged >= flushed => {
                    return Ok(Some(Marks { generation: 0, ..marks }));
                }
                _ => thread::sleep(ANNOUNCEMENT_WAIT / 1000),
            }
        }
        self.folder.settle().map(|()| None)
    }

    /// Takes the runs of `manifest`, and keeps the tables that lead on from them towards `target`.
    fn adopt(
        &self,
        follower: &mut Follower,
        manifest: Manifest,
        target: CommitNumber,
        opened: &mut Opened,
    ) -> Result<()> {
        self.check_own(&manifest)?;
        let Follower { view, last, tail, .. } = follower;
        opened.extend(view.parts().map(|part| (part.described.number, part.clone())));
        let runs = self.open_runs(&manifest, opened)?;
        self.factory.file_numbers.skip_to(manifest.next_file);
        // A new owner may have found less than the last one acknowledged, after a failed sync.
        let leads_on = |log: &LogRef| manifest.logs.contains(log) && *last <= target;
        tail.take_if(|tail| !leads_on(&tail.id));
        view.tables.retain(|table| leads_on(&table.log) && (tail.is_some() || *last == target));
        if view.tables.is_empty() && *last != manifest.flushed {
            (*last, *tail, follower.has_new_catalog) = (manifest.flushed, None, true);
            view.dead_ranges.forget(*last);
        }
        self.take_manifest(view, &manifest, runs);
        (follower.logs, follower.has_new_view) = (manifest.logs, true);
        Ok(())
    }

    /// Reads the logs that the follower knows of, up to the commit `target` if they have it.
    fn read_logs(&self, follower: &mut Follower, target: CommitNumber) -> Result<()> {
        let Follower { view, last, logs, tail, has_new_catalog, has_new_view, .. } = follower;
        let mut read = |tail: &mut LogTail, last: &mut CommitNumber| {
            let log = tail.id;
            tail.read(last, target, |follows, number, commit| {
                *has_new_view |= self.make_table(view, log, commit)?;
                *has_new_catalog |=
                    commit.groups().next().is_some_and(|it| space::is_catalog(it.root));
                view.tables[0].apply(number, commit);
                view.dead_ranges.note(follows, number, commit);
                Ok(())
            })
        };
        tail.as_mut().map_or(Ok(()), |tail| read(tail, last))?;
        let first_unread = tail.as_ref().map(|tail| tail.id.number.next());
        for &log in logs.iter().filter(|log| Some(log.number) >= first_unread) {
            let before = *last;
            if before >= target {
                break;
            }
            let mut next = match LogTail::open(&self.folder, self.id, log) {
                // It has been flushed, or else the commits will be missed.
                Err(Error::Damaged { .. }) => break,
                other => other?,
            };
            read(&mut next, last)?;
            if *last > before {
                *tail = Some(next);
            }
        }
        Ok(())
    }

    /// Makes sure that the newest table is one of `log` with room for `commit`, and says whether it is new.
    pub(in crate::store) fn make_table(
        &self,
        view: &mut View,
        log: LogRef,
        commit: Commit<'_>,
    ) -> Result<bool> {
        let len = commit.bytes().len();
        if view.tables.first().is_some_and(|table| table.log == log && !table.is_full_for(len)) {
            return Ok(false);
        }
        let table = self.table_factory.create_for_commits(log, self.table_bytes(), len)?;
        view.tables.insert(0, table.into());
        Ok(true)
    }

    /// Gives readers what the follower has: the view first, as they look at that last.
    fn show(&self, follower: &mut Follower) -> Result<()> {
        let Follower { marks, view, last, has_new_catalog, has_new_view, .. } = follower;
        if *has_new_catalog {
            *has_new_view |= self.read_catalog(view, *last)?;
        }
        if *has_new_view || view.epoch != marks.epoch {
            view.epoch = marks.epoch;
            self.factory.compression.store(view.settings.compression);
            let old = self.view.load_full();
            self.view.store(Arc::new(view.clone()));
            self.publisher.lock().note_retired(&old, view);
        }
        (*has_new_catalog, *has_new_view) = (false, false);
        self.journal.skip_to(*last);
        self.sharing.following.seen.store(marks.acknowledged.get(), Ordering::Release);
        Ok(())
    }
}

/// Tells the owner of damage that only it can get past, since it has the commits of the logs in memory. Says whether
/// a manifest has then replaced the one with `header` in time.
pub(in crate::store) fn await_healing(
    folder: &Folder,
    (fault, header): (&Error, Option<Header>),
    timeout: Duration,
) -> bool {
    let (start, _flag) = (Instant::now(), folder.raise(Flag::Stuck));
    let has_stopped = || {
        owner_stats(folder)
            .is_ok_and(|it| it.is_some_and(|it| matches!(it.health, Health::Stopped(_))))
    };
    while LiveFile::has_owner(folder).unwrap_or(false)
        && !has_stopped()
        && start.elapsed() < timeout
    {
        thread::sleep(HEALING_POLL);
        if manifest::header(folder) != header {
            tracing::warn!(target: DAMAGE_EVENTS, "{}; its owner was asked to heal that", fault.finding());
            return true;
        }
    }
    false
}
