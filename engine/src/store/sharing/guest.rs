//! A guest's side of a request: finding the owner, waiting for it, and learning what became of a request
//! whose owner went before it replied.
//!
//! For that, before a commit can reach the log, the owner notes its number in the connection's *seat* in `LIVE`.
//! The next owner clears the notes beyond what it has recovered, before it commits anything. Guests do not outlive
//! the machine, so none of this is synced, and the log needs no record of it.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use kindred_format::CommitNumber;

use super::connection::{Connection, is_slow};
use super::protocol::{MAX_REPLY_BYTES, PROTOCOL, Reply, Request, Welcome};
use super::unsynced::Unsynced;
use super::wire;
use crate::files::FileName;
use crate::files::live::{LiveFile, Receipt, SEATS, Word};
use crate::interrupt;
use crate::store::Store;
use crate::sync::locks::Mutex;
use crate::{Error, Result};

/// The owner has only so many seats for all its guests.
const MAX_IDLE_CONNECTIONS: usize = 32;

const MAX_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Link {
    idle: Mutex<Vec<Line>>,
    /// Those whose replies were given up on. The owner may yet act on them, so no later request goes before it has.
    overdue: Mutex<Vec<Line>>,
    /// Whether the last wait for the owner was in vain.
    pub is_unanswered: AtomicBool,
    pub unsynced: Unsynced,
    /// Held during a takeover. It is set once the handle is being closed, and may begin none.
    pub is_leaving: Mutex<bool>,
}

impl Link {
    pub fn hang_up(&self) {
        self.idle.lock().clear();
        self.overdue.lock().clear();
    }
}

/// A connection to the owner.
pub(super) struct Line {
    connection: Connection,
    /// That of the last request.
    pub receipt: Receipt,
    epoch: u64,
    /// Their count while this owner lives.
    pub rollbacks: u64,
}

/// How long a call waits for a sign of life from the owner.
pub(super) struct Patience {
    since: Cell<Instant>,
    timeout: Duration,
}

impl Patience {
    fn is_left(&self) -> bool {
        self.since.get().elapsed() < self.timeout && interrupt::check().is_ok()
    }
}

/// What came of a request, unless the owner did not answer in time.
pub(super) enum Exchange {
    Answered(Reply, Line),
    /// The owner has gone without acting on it.
    Undone,
    /// The owner has gone, perhaps after acting on it.
    Lost(Receipt),
}

impl Store {
    /// Has the owner do `request`, and takes in what has changed. It gives `None` if that is for this handle
    /// to do, which may have become the owner meanwhile.
    #[inline]
    pub(in crate::store) fn ask_owner(&self, request: &Request<'_>) -> Result<Option<Vec<u64>>> {
        if self.is_guest() && !self.options.read_only {
            self.ask(request).and_then(|reply| self.refresh().map(|()| reply))
        } else {
            Ok(None)
        }
    }

    pub(super) fn ask(&self, request: &Request<'_>) -> Result<Option<Vec<u64>>> {
        let Some((numbers, line)) = self.ask_on_any_line(request)? else { return Ok(None) };
        line.into_iter().for_each(|line| self.put_back(line));
        Ok(Some(numbers))
    }

    /// Also gives the line that the reply came on, if there was one.
    pub(super) fn ask_on_any_line(
        &self,
        request: &Request<'_>,
    ) -> Result<Option<(Vec<u64>, Option<Line>)>> {
        let patience = self.patience();
        while let Some(line) = self.find_owner(&patience)? {
            match self.exchange(line, request, &patience)? {
                Exchange::Answered(Ok(numbers), line) => return Ok(Some((numbers, Some(line)))),
                Exchange::Answered(Err(refusal), line) => {
                    self.put_back(line);
                    // What it tells of is what the caller will look at next.
                    return Err(self
                        .refresh()
                        .err()
                        .filter(|_| refusal.is_overtaken())
                        .unwrap_or(refusal));
                }
                Exchange::Lost(receipt) if matches!(request, Request::Commit(_)) => {
                    if let Some(commit) = self.commit_of(receipt)? {
                        return Ok(Some((vec![commit.get()], None)));
                    }
                }
                Exchange::Lost(_) | Exchange::Undone => {}
            }
            if !patience.is_left() {
                return Err(self.unanswered(None));
            }
        }
        Ok(None)
    }

    pub(super) fn patience(&self) -> Patience {
        Patience { since: Instant::now().into(), timeout: self.options.owner_timeout }
    }

    pub(super) fn put_back(&self, line: Line) {
        let mut idle = self.sharing.link.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(line);
        }
    }

    /// The commit that a lost request made, if it made one. That is then durable.
    pub(super) fn commit_of(&self, receipt: Receipt) -> Result<Option<CommitNumber>> {
        let found = self.ask(&Request::LookUp(receipt)).and_then(|reply| match reply {
            Some(numbers) => Ok(numbers.first().copied().map(CommitNumber::new)),
            None => self.look_up(receipt),
        });
        found.map_err(|cause| Error::OutcomeUnknown { cause: cause.into_cause().into() })
    }

    /// A line to the owner, or `None` once this handle is the owner.
    fn find_owner(&self, patience: &Patience) -> Result<Option<Line>> {
        self.view()?;
        self.await_overdue(patience)?;
        let mut pause = MAX_PAUSE / 32;
        while self.is_guest() {
            let idle = self.sharing.link.idle.lock().pop();
            match idle.map_or_else(|| self.dial(patience), |line| Ok(Ok(line)))? {
                Ok(line) => return Ok(Some(line)),
                Err(_) if self.take_over()? => {}
                Err(cause) if !patience.is_left() => return Err(self.unanswered(Some(cause))),
                Err(_) => {
                    thread::sleep(pause);
                    pause = MAX_PAUSE.min(2 * pause);
                }
            }
        }
        Ok(None)
    }

    fn await_overdue(&self, patience: &Patience) -> Result<()> {
        let overdue = &self.sharing.link.overdue;
        loop {
            // Another thread's wait ends soon, since the channel has little patience.
            let mut lines = overdue.lock();
            let Some(Line { connection, .. }) = lines.last_mut() else { return Ok(()) };
            if !connection.receive(MAX_REPLY_BYTES).is_err_and(|error| is_slow(&error)) {
                lines.pop();
                continue;
            }
            drop(lines);
            if !patience.is_left() {
                return Err(self.unanswered(None));
            }
        }
    }

    /// The inner error says why there is no owner to be reached at the moment.
    fn dial(&self, patience: &Patience) -> Result<io::Result<Line>> {
        let folder = &self.folder;
        let greeted = folder.connect(FileName::Socket).and_then(|channel| {
            let mut connection = Connection::new(channel);
            loop {
                match connection.receive(MAX_REPLY_BYTES).map(wire::decode::<Result<Welcome>>) {
                    Err(error) if is_slow(&error) && patience.is_left() => {}
                    welcome => return Ok((welcome?, connection)),
                }
            }
        });
        match greeted {
            Ok((
                Some(Ok(Welcome { protocol: PROTOCOL, seat: seat @ ..SEATS, token, epoch })),
                connection,
            )) => {
                LiveFile::prove(folder, seat, token)?;
                let receipt = Receipt { seat, token, request: 0 };
                Ok(Ok(Line { connection, receipt, epoch, rollbacks: self.rollbacks()? }))
            }
            Ok((Some(Err(Error::OwnerUnavailable { .. })), _)) => {
                patience.since.set(Instant::now());
                Ok(Err(ErrorKind::WouldBlock.into()))
            }
            Ok((Some(Err(refusal)), _)) => Err(refusal),
            Ok(_) => Err(self.owner_unavailable("runs another release of Kindred; restart it")),
            Err(cause) => Ok(Err(cause)),
        }
    }

    pub(super) fn exchange(
        &self,
        mut line: Line,
        request: &Request<'_>,
        patience: &Patience,
    ) -> Result<Exchange> {
        let link = &self.sharing.link;
        line.receipt.request += 1;
        if line.connection.send(request, || patience.is_left()).is_err() {
            return Ok(Exchange::Undone);
        }
        loop {
            match line.connection.receive(MAX_REPLY_BYTES).map(wire::decode::<Reply>) {
                Ok(Some(Err(Error::Closed))) => return Ok(Exchange::Undone),
                Ok(Some(reply)) => {
                    link.is_unanswered.store(false, Ordering::Relaxed);
                    return Ok(Exchange::Answered(reply, line));
                }
                Err(error) if is_slow(&error) => {}
                Ok(None) | Err(_) => return Ok(Exchange::Lost(line.receipt)),
            }
            if !patience.is_left() {
                // Upkeep changes no entity, so later requests may pass it.
                if !matches!(request, Request::Compact | Request::Scrub) {
                    link.overdue.lock().push(line);
                }
                let cause = self.unanswered(None);
                return Err(match request {
                    Request::Commit(_) | Request::EndLoad => {
                        Error::OutcomeUnknown { cause: cause.into() }
                    }
                    _ => cause,
                });
            }
            // An owner that still greets is only busy, as with a long compaction.
            let is_overdue = patience.since.get().elapsed() > patience.timeout / 2;
            match is_overdue.then(|| self.dial(patience)) {
                // A child that the last owner has forked may be holding the line open.
                Some(Ok(Ok(other))) if other.epoch != line.epoch => {
                    return Ok(Exchange::Lost(line.receipt));
                }
                Some(Ok(Ok(_))) => patience.since.set(Instant::now()),
                _ => {}
            }
        }
    }

    #[cold]
    pub(super) fn unanswered(&self, cause: Option<io::Error>) -> Error {
        if let Err(interrupted) = interrupt::check() {
            return interrupted;
        }
        self.sharing.link.is_unanswered.store(true, Ordering::Relaxed);
        let timeout = self.options.owner_timeout;
        self.owner_unavailable(&match cause
            .filter(|it| !is_slow(it) && it.kind() != ErrorKind::UnexpectedEof)
        {
            Some(cause) => format!(
                "could not be reached for {timeout:?} through the socket in its folder ({cause}); \
                 have it close the store, or write from that process"
            ),
            None => {
                format!("has not answered for {timeout:?}; if it is stopped, continue or end it")
            }
        })
    }

    #[cold]
    pub(in crate::store) fn owner_unavailable(&self, reason: &str) -> Error {
        let live = self.sharing.following.live();
        let id = live.and_then(|live| live.get(Word::ProcessId).ok()).filter(|&id| id != 0);
        let reason = id.map_or_else(|| reason.to_owned(), |id| format!("(process {id}) {reason}"));
        Error::OwnerUnavailable { path: self.folder.path().to_owned(), reason }
    }
}
