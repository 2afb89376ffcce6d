//! `LIVE`, through which a store's owner tells its guests how far it has come.
//!
//! It serves only processes that run at the same time, so it is never synced, and what an opener finds
//! in it means nothing unless another handle confirms it. It is never removed, so a guest that has it mapped
//! hears of every later owner. That also lets it say how far a scrub has come, which is cheap to get wrong.
//!
//! The owner announces each commit by storing its number in one word. While an announcement is under way its own
//! readers use that word too, so all processes see a commit at one instant.

use std::time::Duration;

use kindred_format::CommitNumber;

use super::{FileName, Flag, Folder, OpenFile};
use crate::fs::SharedWords;
use crate::{ReadMode, Result};

const WORD_BYTES: u64 = 8;
const REPORT_OFFSET: u64 = 128;
const SEATS_OFFSET: u64 = 4096;
const SEAT_WORDS: usize = 4;
const SEAT_BYTES: u64 = SEAT_WORDS as u64 * WORD_BYTES;
const LIVE_BYTES: u64 = SEATS_OFFSET + SEATS as u64 * SEAT_BYTES;

/// How many connections an owner serves at once.
pub(crate) const SEATS: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum Word {
    Acknowledged,
    /// That of the manifest.
    Generation,
    /// A random number of each owner.
    Epoch,
    ProcessId,
    /// No seat from this one on has been used.
    UsedSeats,
    /// The time at which the last scrub began, and the numbers of the files that it has yet to check, if any.
    ScrubBegan,
    ScrubFrom,
    ScrubBelow,
    /// The time at which the last one to have ended began.
    Scrubbed,
    /// How many owners have recovered less than had been acknowledged.
    Rollbacks,
    /// A connection's guest writes its token here, to show that it may write.
    Proof(usize),
    /// A random number of each connection.
    Token(usize),
    /// The last request of a connection that was given a commit number.
    Request(usize),
    Commit(usize),
}

impl Word {
    #[inline(always)]
    fn offset(self) -> u64 {
        let of_seat = |seat, word| SEATS_OFFSET + seat as u64 * SEAT_BYTES + word * WORD_BYTES;
        match self {
            Self::Acknowledged => 0,
            Self::Generation => WORD_BYTES,
            Self::Epoch => 2 * WORD_BYTES,
            Self::ProcessId => 3 * WORD_BYTES,
            Self::UsedSeats => 4 * WORD_BYTES,
            Self::ScrubBegan => 5 * WORD_BYTES,
            Self::ScrubFrom => 6 * WORD_BYTES,
            Self::ScrubBelow => 7 * WORD_BYTES,
            Self::Scrubbed => 8 * WORD_BYTES,
            Self::Rollbacks => 9 * WORD_BYTES,
            Self::Proof(seat) => of_seat(seat, 0),
            Self::Token(seat) => of_seat(seat, 1),
            Self::Request(seat) => of_seat(seat, 2),
            Self::Commit(seat) => of_seat(seat, 3),
        }
    }
}

/// All that tells a guest of a change. The default is that of a store that has never had an owner.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub epoch: u64,
    pub generation: u64,
    pub acknowledged: CommitNumber,
}

impl Marks {
    /// Whether no manifest can have been written between the two.
    pub fn has_layout_of(self, other: Self) -> bool {
        (self.epoch, self.generation) == (other.epoch, other.generation)
    }
}

/// Names a guest's request, so that what became of it can be looked up after its owner has gone.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub seat: usize,
    pub token: u64,
    /// Counted from 1 within the connection.
    pub request: u64,
}

pub(crate) struct LiveFile {
    file: OpenFile,
    words: Option<Box<dyn SharedWords>>,
}

impl LiveFile {
    /// For a guest, unless no owner has made the file yet.
    pub fn open(folder: &Folder, mode: ReadMode) -> Result<Option<Self>> {
        match folder.open_if_present(FileName::Live)? {
            Some(file) if file.len()? >= LIVE_BYTES => Ok(Some(Self::new(file, mode, false))),
            _ => Ok(None),
        }
    }

    /// For an owner.
    pub fn create(folder: &Folder, mode: ReadMode) -> Result<Self> {
        let file = folder.open_or_create(FileName::Live)?;
        if file.len()? < LIVE_BYTES {
            file.write(&[0; LIVE_BYTES as usize], 0)?;
        }
        Ok(Self::new(file, mode, true))
    }

    fn new(file: OpenFile, mode: ReadMode, may_write: bool) -> Self {
        let words = (mode == ReadMode::Mapped).then(|| file.share(LIVE_BYTES, may_write));
        Self { words: words.flatten(), file }
    }

    pub fn has_owner(folder: &Folder) -> Result<bool> {
        folder.has(Flag::Owner..=Flag::Owner)
    }

    /// Whether an owner has set the marks, and some handle has lived by them ever since.
    pub fn is_current(folder: &Folder) -> Result<bool> {
        folder.has(Flag::Owner..=Flag::ReadingGuest)
    }

    pub fn check_present(&self) -> Result<()> {
        self.file.check_present()
    }

    #[inline]
    pub fn get(&self, word: Word) -> Result<u64> {
        let mapped = self.words.as_ref().and_then(|words| words.load(word.offset()));
        mapped.map_or_else(|| self.read(word), Ok)
    }

    #[cold]
    fn read(&self, word: Word) -> Result<u64> {
        let mut bytes = [0; WORD_BYTES as usize];
        self.file.read_exact(&mut bytes, word.offset()).map(|()| u64::from_ne_bytes(bytes))
    }

    /// Says whether the word could be set with no system call. If it once cannot, it never can again.
    #[inline]
    pub fn set_quickly(&self, word: Word, value: u64) -> bool {
        self.words.as_ref().is_some_and(|words| words.store(word.offset(), value))
    }

    pub fn set(&self, word: Word, value: u64) -> Result<()> {
        if self.set_quickly(word, value) {
            return Ok(());
        }
        // An error must mean that nobody has seen the value.
        write(&self.file, word, value).or_else(|fault| match self.read(word) {
            Ok(found) if found == value => Ok(()),
            _ => Err(fault),
        })
    }

    /// Like [`set`](Self::set), beside a thread that may set a higher value quickly.
    pub fn raise(&self, word: Word, value: u64) -> Result<()> {
        match &self.words {
            Some(words) if words.raise(word.offset(), value) || self.read(word)? >= value => Ok(()),
            _ => self.set(word, value),
        }
    }

    /// Sleeps while the last acknowledged commit is `seen`, for at most `time`.
    pub fn await_commit(&self, seen: u64, time: Duration) {
        match &self.words {
            Some(words) => words.wait(Word::Acknowledged.offset(), seen, time),
            None => std::thread::sleep(time),
        }
    }

    pub fn wake_followers(&self) {
        self.words.as_ref().inspect(|words| words.wake(Word::Acknowledged.offset()));
    }

    /// An owner sets the last commit first, so it is read last.
    pub fn marks(&self) -> Result<Marks> {
        let (epoch, generation) = (self.get(Word::Epoch)?, self.get(Word::Generation)?);
        Ok(Marks {
            epoch,
            generation,
            acknowledged: CommitNumber::new(self.get(Word::Acknowledged)?),
        })
    }

    /// Shows the owner that this process may write the store's files.
    pub fn prove(folder: &Folder, seat: usize, token: u64) -> Result<()> {
        write(&folder.open_for_writing(FileName::Live)?, Word::Proof(seat), token)
    }

    /// The commit of each seat, which also says how lately it was used.
    pub fn commits_of_seats(&self) -> Result<Vec<CommitNumber>> {
        let used_bytes = SEAT_BYTES * self.get(Word::UsedSeats)?.min(SEATS as u64);
        let bytes = self.file.read(SEATS_OFFSET, used_bytes)?;
        let seats = bytes.as_chunks().0.as_chunks::<SEAT_WORDS>().0.iter();
        let commits = seats.map(|[.., commit]| CommitNumber::new(u64::from_ne_bytes(*commit)));
        Ok(commits.chain(std::iter::repeat(CommitNumber::ZERO)).take(SEATS).collect())
    }

    /// Gives `seat` to the connection of `token`, after the commit `last`.
    pub fn assign(&self, seat: usize, token: u64, last: CommitNumber) -> Result<()> {
        self.set(Word::UsedSeats, self.get(Word::UsedSeats)?.max(seat as u64 + 1))?;
        self.set(Word::Token(seat), token)?;
        self.void(seat, last)
    }

    /// Notes the number of a request's commit, before any part of that can be found in a file.
    pub fn note(&self, Receipt { seat, request, .. }: Receipt, commit: CommitNumber) -> Result<()> {
        self.set(Word::Commit(seat), commit.get())?;
        self.set(Word::Request(seat), request)
    }

    /// Takes back the notes of commits that were not made, before any after `last` is.
    pub fn void_after(&self, last: CommitNumber) -> Result<()> {
        let seats = self.commits_of_seats()?.into_iter().enumerate();
        seats.filter(|&(_, commit)| commit > last).try_for_each(|(seat, _)| self.void(seat, last))
    }

    fn void(&self, seat: usize, last: CommitNumber) -> Result<()> {
        self.set(Word::Request(seat), 0)?;
        self.set(Word::Commit(seat), last.get())
    }

    /// The commit that a request made, if it made one, unless its seat has gone to another connection.
    pub fn look_up(&self, receipt: Receipt) -> Result<Option<Option<CommitNumber>>> {
        let Receipt { seat, token, request } = receipt;
        let is_made = self.get(Word::Request(seat))? == request;
        let commit = CommitNumber::new(self.get(Word::Commit(seat))?);
        Ok((self.get(Word::Token(seat))? == token).then_some(is_made.then_some(commit)))
    }

    /// Replaces what the owner says of itself, unless `report` is too long.
    pub fn set_report(&self, report: &[u8]) -> Result<()> {
        let fields = [report.len() as u32, crc32fast::hash(report)].map(u32::to_le_bytes);
        match [fields.as_flattened(), report].concat() {
            bytes if bytes.len() as u64 > SEATS_OFFSET - REPORT_OFFSET => Ok(()),
            bytes => self.file.write(&bytes, REPORT_OFFSET),
        }
    }

    /// What an owner last said of itself, unless it is being replaced.
    pub fn report(&self) -> Result<Option<Vec<u8>>> {
        let bytes = self.file.read(REPORT_OFFSET, SEATS_OFFSET - REPORT_OFFSET)?;
        let field = |place: usize| u32::from_le_bytes(bytes.as_chunks().0[place]);
        let report = bytes[8..].get(..field(0) as usize);
        Ok(report.filter(|report| crc32fast::hash(report) == field(1)).map(<[u8]>::to_vec))
    }
}

fn write(file: &OpenFile, word: Word, value: u64) -> Result<()> {
    file.write(&value.to_ne_bytes(), word.offset())
}
