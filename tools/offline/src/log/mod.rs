//! One log, read whole into memory, and the records in it that can be trusted.

mod replay;

use std::ops::Range;

use kindred_db::internals::{Contents, FileName};
use kindred_db::{CommitNumber, Key};
use kindred_format::checksum::Salt;
use kindred_format::entity::Body;
use kindred_format::header::{HEADER_BYTES, Header};
use kindred_format::key::EncodedKey;
use kindred_format::log::{Commit, Found, RECORD_HEADER_BYTES, Scan};
use kindred_format::space;

pub(crate) use self::replay::{HeldCommit, Replay, Writes};
use crate::files;

/// One log file in memory.
pub(crate) struct LogImage {
    pub name: FileName,
    pub salt: Salt,
    pub bytes: Vec<u8>,
    /// What is wrong with the file as a whole, for which the engine refuses it.
    pub fault: Option<Fault>,
}

pub(crate) struct Fault {
    pub problem: &'static str,
    /// The bytes concerned, or none for the whole file.
    pub bytes: Range<u64>,
    /// Whether records may have been lost without a trace, unless a later one gives their numbers.
    pub may_hide_records: bool,
}

impl Fault {
    pub fn of_file(problem: &'static str, may_hide_records: bool) -> Option<Self> {
        Some(Self { problem, bytes: 0..0, may_hide_records })
    }
}

impl LogImage {
    /// Takes `contents` for the log with the header `expected`, or else for whatever log it says.
    pub fn new(name: FileName, contents: Contents, expected: Option<Header>) -> Self {
        let Contents { bytes, unreadable, .. } = contents;
        let salt = expected.map_or_else(
            || {
                files::guess_header(&bytes)
                    .map_or_else(|| Header::unchecked_salt(&bytes), |header| header.salt)
            },
            |expected| expected.salt,
        );
        let mut log = Self { name, salt, bytes, fault: None };
        log.fault = match (unreadable, Header::decode(&log.bytes)) {
            (Some(bytes), _) => {
                // A bad sector reads as zeros here, which must not pass for the end of the log.
                let end = log.records().last().map_or(HEADER_BYTES as u64, |found| found.end);
                let may_hide_records = end + RECORD_HEADER_BYTES as u64 > bytes.start;
                Some(Fault {
                    problem: "the disk cannot read part of the file",
                    bytes,
                    may_hide_records,
                })
            }
            (None, Err(_)) => {
                let may_hide_records = log.bytes.len() != HEADER_BYTES;
                Some(Fault {
                    problem: "the header is damaged",
                    bytes: 0..HEADER_BYTES as u64,
                    may_hide_records,
                })
            }
            (None, Ok(found)) if expected.is_some_and(|expected| expected != found) => {
                Fault::of_file("the file is not the one that the manifest names", true)
            }
            (None, Ok(_)) => None,
        };
        log
    }

    pub fn records(&self) -> Scan<'_> {
        Scan::new(&self.bytes, self.salt)
    }

    /// The numbers of the commits that have a record here, whole or not.
    pub fn commit_numbers(&self) -> impl Iterator<Item = CommitNumber> {
        self.records().filter_map(|found| commit_number(&found))
    }

    /// The ranges that are neither whole records nor the zeros at the end.
    pub fn unreadable_ranges(&self) -> Vec<Range<u64>> {
        let written =
            self.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
        let (mut ranges, mut end) = (Vec::new(), HEADER_BYTES as u64);
        for found in self
            .records()
            .filter(|found| found.header.commit().is_none() || valid_commit(found).is_some())
        {
            ranges.push(std::mem::replace(&mut end, found.end)..found.offset);
        }
        ranges.push(end..written);
        ranges.retain(|range| !range.is_empty());
        ranges
    }
}

pub(crate) fn commit_number(found: &Found<'_>) -> Option<CommitNumber> {
    found.header.commit().filter(|&number| number < CommitNumber::END)
}

/// The record's commit, if it is whole and breaks no rule.
pub(crate) fn valid_commit<'a>(found: &Found<'a>) -> Option<Commit<'a>> {
    commit_number(found)?;
    Commit::decode(found.payload?).filter(|commit| {
        writes(*commit).all(|(key, body)| {
            let is_legal = space::is_internal(&key)
                || Key::from_encoded(&key).is_some_and(|key| key.is_complete());
            is_legal && body.is_none_or(|body| body.check().is_ok())
        })
    })
}

/// A commit's stored keys, each with its new body unless it is deleted.
pub(crate) fn writes(commit: Commit<'_>) -> impl Iterator<Item = (Vec<u8>, Option<Body<'_>>)> {
    commit.groups().flat_map(|group| {
        group.writes().map(move |write| ([group.root, write.suffix].concat(), write.body))
    })
}
