//! Tells a torn tail from damage, and saves what can be saved beyond a hole.
//!
//! Each record names, for every group that it read or wrote, the commit that last changed it. A
//! commit beyond a hole is applied only if all of those were, so each group ends in a state that it
//! really had.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kindred_db::internals::FileName;
use kindred_db::{CommitNumber, Key, Properties};
use kindred_format::entity::EncodedProperties;
use kindred_format::key::EncodedKey;
use kindred_format::log::Commit;
use kindred_format::space;

use super::{Fault, LogImage, commit_number, valid_commit, writes};
use crate::report::{Finding, Span, Verdict};

/// A whole commit that a repair did not apply, because one that it built on is lost.
#[derive(Clone, Debug)]
pub(crate) struct HeldCommit {
    /// Its number.
    pub number: CommitNumber,
    /// Its puts and, with no properties, its deletes, in key order.
    pub writes: Vec<(Key, Option<Properties>)>,
}

/// The last version of each key that some commits wrote.
pub(crate) type Writes = BTreeMap<Vec<u8>, (CommitNumber, Option<Properties>)>;

/// Whole commits by their numbers, each with the one that it follows.
type BeyondHole<'a> = BTreeMap<CommitNumber, (CommitNumber, Commit<'a>)>;

/// What a sequence of logs comes to.
#[derive(Default)]
pub(crate) struct Replay {
    pub writes: Writes,
    pub applied: BTreeSet<CommitNumber>,
    pub held_back: Vec<HeldCommit>,
    /// The commits that are unreadable or held back.
    pub lost: Vec<[u64; 2]>,
    /// The last commit that is known to have been made and is not in a torn tail.
    pub last: CommitNumber,
    /// Whether the engine would refuse these logs.
    pub is_damaged: bool,
    /// Whether commits are lost of which nothing gives even the numbers, as when the newest log is.
    pub has_untold_loss: bool,
    /// Whether `HEAD`, or a marker, says that the last commit found was synced.
    pub is_end_confirmed: bool,
    pub findings: Vec<Finding>,
    /// The keys and bodies of all the writes that were applied, superseded ones included.
    pub applied_bytes: u64,
}

impl Replay {
    /// Replays `logs` from the commit after `base`, and at least as far as `head` says that they were
    /// synced. `prefix_only` holds back all beyond a hole.
    pub fn of(
        logs: &[LogImage],
        base: CommitNumber,
        head: Option<CommitNumber>,
        prefix_only: bool,
    ) -> Self {
        Self::of_records(logs, (base, CommitNumber::ZERO), head, prefix_only)
    }

    /// The same for logs that may also have the commits up to `base`.
    pub fn after(
        logs: &[LogImage],
        base: CommitNumber,
        head: Option<CommitNumber>,
        prefix_only: bool,
    ) -> Self {
        Self::of_records(logs, (base, base), head, prefix_only)
    }

    fn of_records(
        logs: &[LogImage],
        (base, ignored): (CommitNumber, CommitNumber),
        head: Option<CommitNumber>,
        prefix_only: bool,
    ) -> Self {
        let mut replay = Self { last: base, ..Self::default() };
        let (mut known_durable, mut highest, mut beyond_hole) =
            (base.max(head.unwrap_or(base)), base, BTreeMap::new());
        // The commit after each, wherever a header can be read.
        let mut successors = BTreeMap::new();
        let mut is_past_hole = false;
        for (log, found) in logs.iter().flat_map(|log| log.records().map(move |found| (log, found)))
        {
            known_durable = known_durable.max(found.header.durable);
            replay.is_end_confirmed = found.header.commit().is_none();
            let (Some(number), follows) =
                (found.header.commit().filter(|&it| it > ignored), found.header.follows)
            else {
                continue;
            };
            successors.insert(follows, number);
            highest = highest.max(commit_number(&found).unwrap_or(base));
            let is_next = !is_past_hole && follows == replay.last;
            match valid_commit(&found) {
                _ if !is_past_hole && follows < replay.last => {
                    replay.is_damaged = true;
                    replay.findings.push(Finding::new(
                        log.name,
                        found.offset..found.end,
                        Verdict::Healable,
                        "a commit is out of order",
                    ));
                }
                Some(commit) if is_next => {
                    replay.apply(number, commit);
                    replay.last = number;
                }
                commit => {
                    // No crash leaves a malformed commit with a right checksum.
                    replay.is_damaged |= is_next && found.payload.is_some();
                    is_past_hole = true;
                    beyond_hole.extend(
                        commit
                            .filter(|_| number > replay.last)
                            .map(|commit| (number, (follows, commit))),
                    );
                }
            }
        }

        replay.is_damaged |=
            known_durable > replay.last || logs.iter().any(|log| log.fault.is_some());
        let prefix_end = replay.last;
        if replay.is_damaged {
            replay.last = highest.max(known_durable.min(CommitNumber::END));
            replay.save_beyond_hole(&beyond_hole, prefix_end, prefix_only);
            replay.name_lost(&beyond_hole, &successors, prefix_end);
        }
        replay.is_end_confirmed |= head >= Some(highest);
        replay.explain_faults(logs);
        logs.iter().for_each(|log| replay.explain(log, prefix_end));
        let is_explained = replay.findings.iter().any(|finding| finding.verdict == Verdict::Lossy);
        if !replay.lost.is_empty() && !is_explained {
            let last_written = logs.iter().rfind(|log| log.records().next().is_some());
            let file = last_written.or(logs.first()).map_or(FileName::Head, |log| log.name);
            let problem = "commits that were synced are missing from the logs";
            replay.findings.push(Finding::new(file, 0..0, Verdict::Lossy, problem));
        }
        replay
    }

    fn apply(&mut self, number: CommitNumber, commit: Commit<'_>) {
        self.applied.insert(number);
        for (key, body) in writes(commit) {
            self.applied_bytes += (key.len() + body.map_or(0, |body| body.size())) as u64;
            self.writes.insert(key, (number, body.map(Properties::from_body)));
        }
    }

    fn save_beyond_hole(
        &mut self,
        commits: &BeyondHole<'_>,
        prefix_end: CommitNumber,
        prefix_only: bool,
    ) {
        for (&number, &(_, commit)) in commits {
            let is_there = |previous| previous <= prefix_end || self.applied.contains(&previous);
            // Each of the store's own records is whole in itself, and the newest is the best.
            // Indexes are built afresh after any loss.
            let is_internal = commit.groups().all(|group| space::is_internal(group.root));
            if is_internal || !prefix_only && commit.groups().all(|group| is_there(group.previous))
            {
                self.apply(number, commit);
            } else {
                let entity = |(key, body): (Vec<u8>, Option<_>)| {
                    Some((Key::from_encoded(&key)?, body.map(Properties::from_body)))
                };
                self.held_back.push(HeldCommit {
                    number,
                    writes: writes(commit).filter_map(entity).collect(),
                });
            }
        }
    }

    /// Lists what lies between the commits that have been applied, and after the last of them.
    fn name_lost(
        &mut self,
        commits: &BeyondHole<'_>,
        successors: &BTreeMap<CommitNumber, CommitNumber>,
        prefix_end: CommitNumber,
    ) {
        let applied = commits.iter().filter(|(number, _)| self.applied.contains(number));
        let links = applied.map(|(&number, &(follows, _))| (follows, number));
        let mut reached = prefix_end;
        for (follows, number) in links.chain([(self.last, self.last)]) {
            if follows > reached {
                let first =
                    successors.get(&reached).map_or(reached.next(), |&next| next.min(follows));
                self.lost.push([first.get(), follows.get()]);
            }
            reached = number;
        }
    }

    fn explain_faults(&mut self, logs: &[LogImage]) {
        for (position, log) in logs.iter().enumerate() {
            let Some(Fault { problem, bytes, may_hide_records }) = &log.fault else { continue };
            let has_records_after = log.records().any(|found| found.offset >= bytes.end);
            let has_later_commit =
                logs[position + 1..].iter().any(|later| later.commit_numbers().next().is_some());
            let is_untold = *may_hide_records && !has_records_after && !has_later_commit;
            self.has_untold_loss |= is_untold;
            let is_lossy =
                is_untold || *may_hide_records && !has_records_after && !self.lost.is_empty();
            self.findings.push(Finding::new(
                log.name,
                bytes.clone(),
                if is_lossy { Verdict::Lossy } else { Verdict::Healable },
                *problem,
            ));
        }
    }

    /// Adds a finding for each part of `log` that is not applied as it stands.
    fn explain(&mut self, log: &LogImage, prefix_end: CommitNumber) {
        let is_lossy = self.has_untold_loss || !self.lost.is_empty();
        let (verdict, problem) = match (self.is_damaged, is_lossy) {
            (false, _) => (Verdict::Normal, "a torn write, as a crash leaves"),
            (true, false) => (Verdict::Healable, "unreadable bytes that held no synced commit"),
            (true, true) => (Verdict::Lossy, "records are unreadable"),
        };
        let ranges = log.unreadable_ranges().into_iter();
        self.findings.extend(ranges.map(|range| Finding::new(log.name, range, verdict, problem)));

        let (mut bytes, mut count, mut keys) = (None::<Range<u64>>, 0, None);
        for found in log.records() {
            let is_left_out = commit_number(&found)
                .is_some_and(|number| number > prefix_end && !self.applied.contains(&number));
            if let Some(commit) = valid_commit(&found).filter(|_| is_left_out) {
                (bytes.get_or_insert(found.offset..0).end, count) = (found.end, count + 1);
                let entities = writes(commit).filter(|(key, _)| !space::is_index_entry(key));
                entities.for_each(|(key, _)| Span::extend(&mut keys, &key));
            }
        }
        let problem = match self.is_damaged {
            true => format!(
                "whole commits that have to be held back, because an earlier one is lost: {count}"
            ),
            false => {
                format!("commits after a torn write, with no sign of having been synced: {count}")
            }
        };
        self.findings.extend(
            bytes.map(|bytes| {
                Finding::new(log.name, bytes, verdict, problem).touching(keys.as_ref())
            }),
        );
    }
}
