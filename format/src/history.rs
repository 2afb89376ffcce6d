//! The part of a manifest that lists what is kept of a store's past.

use std::collections::BTreeSet;

use crate::bytes::{Reader, Writer};
use crate::checksum::Salt;
use crate::{CommitNumber, FileNumber};

/// The files from which earlier states and commits can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Oldest first. One that does not follow the last commit of the one before comes after a gap.
    pub steps: Vec<Step>,
    /// Those that the bases name, whether or not they are still live, in order of number.
    pub segments: Vec<KeptSegment>,
}

/// What a step's file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    /// A log, with the step's commits.
    Log,
    /// A manifest of the store after the step's last commit. If that is not the one that it follows, it passed the
    /// log by, and the first run has its writes.
    Base,
}

/// One file of a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// What the file is.
    pub kind: StepKind,
    /// The number in its name and in its header.
    pub number: FileNumber,
    /// Its salt, which its header repeats.
    pub salt: Salt,
    /// The commit before its first.
    pub follows: CommitNumber,
    /// Its last commit.
    pub last: CommitNumber,
    /// The size of the file.
    pub bytes: u64,
}

/// A segment that some base needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptSegment {
    /// The number in its name.
    pub number: FileNumber,
    /// The size of the file.
    pub bytes: u64,
    /// The number of the last base that names it.
    pub until: FileNumber,
}

impl Step {
    /// Whether it is a base.
    pub fn is_base(&self) -> bool {
        self.kind == StepKind::Base
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.push(self.is_base().into());
        [self.number.0, self.salt.0, self.follows.get(), self.last.get(), self.bytes]
            .into_iter()
            .for_each(|field| out.put_u64(field));
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let kind = *[StepKind::Log, StepKind::Base].get(usize::from(reader.u8()?))?;
        let (number, salt) = (FileNumber(reader.u64()?), Salt(reader.u64()?));
        let [follows, last] = [reader.u64()?, reader.u64()?].map(CommitNumber::new);
        let step = Self { kind, number, salt, follows, last, bytes: reader.u64()? };
        (follows < last || follows == last && step.is_base()).then_some(step)
    }
}

impl History {
    /// Whether nothing is kept.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The numbers of its files, some of which may be live segments.
    pub fn file_numbers(&self) -> impl Iterator<Item = FileNumber> {
        let segments = self.segments.iter().map(|segment| segment.number);
        self.steps.iter().map(|step| step.number).chain(segments)
    }

    /// The size of its files, less the segments that are `live`.
    pub fn bytes(&self, live: &BTreeSet<FileNumber>) -> u64 {
        let own = self.segments.iter().filter(|segment| !live.contains(&segment.number));
        let each = self.steps.iter().map(|step| step.bytes).chain(own.map(|it| it.bytes));
        each.fold(0, u64::saturating_add)
    }

    /// The last steps, as far back as they lead to the commit `last` with no gap.
    pub fn leading_to(&self, mut last: CommitNumber) -> &[Step] {
        let ends_apart = |step: &Step| std::mem::replace(&mut last, step.follows) != step.last;
        let gap = self.steps.iter().rposition(ends_apart);
        self.steps.get(gap.map_or(0, |gap| gap + 1)..).unwrap_or_default()
    }

    /// The commit from which on it has every state of a store whose segments end with `flushed`.
    pub fn oldest(&self, flushed: CommitNumber) -> CommitNumber {
        let base = self.leading_to(flushed).iter().find(|step| step.is_base());
        base.map_or(flushed, |base| base.last)
    }

    /// Adds a base that names `segments`, each with its size.
    pub fn add_base(&mut self, base: Step, segments: impl Iterator<Item = (FileNumber, u64)>) {
        let named =
            segments.map(|(number, bytes)| KeptSegment { number, bytes, until: base.number });
        self.segments.splice(..0, named);
        self.segments.sort_by_key(|segment| segment.number);
        self.segments.dedup_by_key(|segment| segment.number);
        self.steps.push(base);
    }

    /// Keeps the steps that `is_kept`, and the segments that those may need.
    pub fn retain(&mut self, is_kept: impl FnMut(&Step) -> bool) {
        self.steps.retain(is_kept);
        let first_base = self.steps.iter().find(|step| step.is_base());
        self.segments.retain(|segment| first_base.is_some_and(|base| base.number <= segment.until));
    }

    /// Lets go of the first `count` steps.
    pub fn drop_oldest(&mut self, count: usize) {
        let mut positions = 0..;
        self.retain(|_| positions.next() >= Some(count));
    }

    /// Lets go of the steps that may need a file which `is_gone`.
    pub fn drop_needing(&mut self, is_gone: impl Fn(FileNumber) -> bool) {
        let gone = self.segments.iter().filter(|segment| is_gone(segment.number));
        let until = gone.map(|segment| segment.until).max();
        self.retain(|step| !(is_gone(step.number) || step.is_base() && Some(step.number) <= until));
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.put_varint(self.steps.len() as u64);
        self.steps.iter().for_each(|step| step.put(out));
        out.put_varint(self.segments.len() as u64);
        for KeptSegment { number, bytes, until } in &self.segments {
            [number.0, *bytes, until.0].into_iter().for_each(|field| out.put_u64(field));
        }
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let steps = reader.list(Step::read)?;
        let segments = reader.list(|reader| {
            let (number, bytes) = (FileNumber(reader.u64()?), reader.u64()?);
            Some(KeptSegment { number, bytes, until: FileNumber(reader.u64()?) })
        })?;
        let is_valid = !steps.is_empty()
            && steps.is_sorted_by(|one, next| one.last <= next.follows)
            && segments.is_sorted_by(|one, next| one.number < next.number);
        is_valid.then_some(Self { steps, segments })
    }
}
