//! Walks a store's commits in order, through its history and on into its live logs.
//!
//! Each record names the commit before it, so nothing is ever passed over unnoticed. The owner waits for no reader: a
//! file may have gone by the time it is opened, and then the manifest has changed, and is read again.

use kindred_format::CommitNumber;
use kindred_format::header::Header;
use kindred_format::history::Step;
use kindred_format::manifest::{LogRef, Manifest};

use crate::files::manifest::{self, Loaded};
use crate::files::tail::LogTail;
use crate::files::{FileName, past};
use crate::store::Store;
use crate::store::sharing::await_healing;
use crate::{Error, Result};

const UNREADABLE: &str = "a commit that was acknowledged is unreadable";

/// A busy store has a new manifest after every attempt, whatever made that fail.
const MAX_ATTEMPTS: usize = 8;

pub(super) struct Reader {
    /// The last commit that has been read.
    pub position: CommitNumber,
    /// The log that it is in, with that log's last commit if the history says.
    log: Option<(LogTail, CommitNumber)>,
}

/// The commit after a reader's position.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Logged(CommitNumber),
    /// It bypassed the log, and this is its base.
    Unlogged(Step),
}

impl Reader {
    pub fn new(position: CommitNumber) -> Self {
        Self { position, log: None }
    }

    /// Finds the next commit, of which there must be one up to the acknowledged commit `target`.
    pub fn peek(&mut self, store: &Store, target: CommitNumber) -> Result<Next> {
        if let Some(number) = self.peek_in_log(store, target)? {
            return Ok(Next::Logged(number));
        }
        loop {
            let folder = &store.folder;
            let mut live = None;
            let found = store.with_manifest(|manifest, header| {
                live = (self.position >= manifest.flushed).then_some(header);
                match live {
                    Some(_) => self.find_in_live_logs(store, manifest, target),
                    None => self.find_in_history(store, manifest),
                }
            });
            let timeout = store.options.owner_timeout;
            match found {
                // The owner has those commits in memory.
                Err(fault)
                    if live.is_some()
                        && fault.is_damage()
                        && await_healing(folder, (&fault, live), timeout) => {}
                found => return found,
            }
        }
    }

    /// Steps onto the logged commit `number`, which was just peeked at, and gives the log that stands before it.
    pub fn step_onto(&mut self, number: CommitNumber) -> &mut LogTail {
        self.position = number;
        &mut self.log.as_mut().expect("a log has been peeked into").0
    }

    fn peek_in_log(&mut self, store: &Store, target: CommitNumber) -> Result<Option<CommitNumber>> {
        let Some((log, end)) = self.log.as_mut().filter(|(_, end)| self.position < *end) else {
            return Ok(None);
        };
        while let Some(header) = log.peek(target.min(*end))? {
            if header.number <= self.position {
                log.take_payload();
            } else if header.follows < self.position {
                return Err(store.never_had(self.position));
            } else {
                return Ok((header.follows == self.position).then_some(header.number));
            }
        }
        Ok(None)
    }

    /// Opens the log that has, or will have, the next commit, so that it can be read even once it is flushed.
    pub fn open_ahead(&mut self, store: &Store) -> Result<()> {
        store.with_manifest(|manifest, _| match manifest.logs.first() {
            Some(&first) if self.position >= manifest.flushed => {
                self.open(store, first, CommitNumber::END)
            }
            _ => Ok(()),
        })
    }

    fn open(&mut self, store: &Store, id: LogRef, end: CommitNumber) -> Result<()> {
        match &mut self.log {
            Some((log, own_end)) if log.id == id => *own_end = end,
            log => *log = Some((LogTail::open(&store.folder, store.id, id)?, end)),
        }
        Ok(())
    }

    fn find_in_live_logs(
        &mut self,
        store: &Store,
        manifest: &Manifest,
        target: CommitNumber,
    ) -> Result<Next> {
        let own = self.log.as_ref().map(|(log, _)| log.id);
        let first = manifest.logs.iter().position(|&log| Some(log) == own).unwrap_or(0);
        let mut fault = None;
        for &log in &manifest.logs[first..] {
            self.open(store, log, CommitNumber::END)?;
            if let Some(number) = self.peek_in_log(store, target)? {
                return Ok(Next::Logged(number));
            }
            fault = fault.or_else(|| Some(self.log.as_ref()?.0.damaged(UNREADABLE)));
        }
        self.log = None;
        Err(fault.unwrap_or_else(|| store.folder.damaged(FileName::Live, 0, UNREADABLE)))
    }

    fn find_in_history(&mut self, store: &Store, manifest: &Manifest) -> Result<Next> {
        let (steps, position) = (&manifest.history.steps, self.position);
        let not_kept = || {
            store.not_in_history(format!(
                "no longer has the commits after {position}; start again from a snapshot, and keep a history that \
                 reaches further back (`kindred configure STORE --history 1d`)"
            ))
        };
        let step = steps.get(steps.partition_point(|step| step.last <= position));
        let &step = step.filter(|step| step.follows <= position).ok_or_else(not_kept)?;
        if step.is_base() {
            return if step.follows == position {
                Ok(Next::Unlogged(step))
            } else {
                Err(store.never_had(position))
            };
        }
        let opened = self.open(store, LogRef { number: step.number, salt: step.salt }, step.last);
        opened.map_err(|fault| if fault.is_missing_file() { not_kept() } else { fault })?;
        let found = self.peek_in_log(store, step.last)?.map(Next::Logged);
        found.ok_or_else(|| self.log.take().expect("it has been opened").0.damaged(UNREADABLE))
    }
}

impl Store {
    /// Gives `read` the manifest, and the next for as long as it finds that files have gone with the last.
    pub(super) fn with_manifest<T>(
        &self,
        mut read: impl FnMut(&Manifest, Header) -> Result<T>,
    ) -> Result<T> {
        let (folder, mut attempts) = (&self.folder, 1..MAX_ATTEMPTS);
        loop {
            let Loaded { manifest, header, .. } = manifest::current(folder)?;
            self.check_own(&manifest)?;
            match read(&manifest, header) {
                Err(Error::Damaged { .. } | Error::NotInHistory { .. })
                    if manifest::header(folder) != Some(header) && attempts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn read_base(&self, base: &Step) -> Result<Manifest> {
        past::read_base(&self.folder, self.id, base)
    }

    pub fn not_in_history(&self, reason: String) -> Error {
        Error::NotInHistory { path: self.folder.path().to_owned(), reason }
    }

    pub(super) fn never_had(&self, commit: CommitNumber) -> Error {
        self.not_in_history(format!(
            "has no commit {commit}; if it had, it has since been restored or repaired, or lost that in a power cut"
        ))
    }
}
