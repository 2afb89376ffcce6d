//! The manifest: a whole, checksummed statement of which files make up a store.

use std::collections::BTreeSet;

use crate::bytes::{Reader, Writer};
use crate::checksum::Salt;
use crate::header::{FileKind, HEADER_BYTES, Header};
use crate::history::History;
use crate::segment::salvage::{Image, LostRange, Walk};
use crate::segment::{Built, Geometry, SegmentBuilder, Summary};
use crate::{CommitNumber, Damage, FileError, FileNumber, StoreId, space};

/// The largest manifest that a reader takes in. It is enough for terabytes of segments.
pub const MAX_MANIFEST_BYTES: u64 = 1 << 30;

/// Counters stay below this, so that no arithmetic on them overflows.
const MAX_COUNTER: u64 = 1 << 62;

/// One generation of a store's manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Manifest {
    /// The store's identity.
    pub store: StoreId,
    /// Rises with each change. Of two valid copies, the higher generation holds.
    pub generation: FileNumber,
    /// The segments hold every commit up to this one, and the logs hold those after it.
    pub flushed: CommitNumber,
    /// A number above that of every file named here.
    pub next_file: FileNumber,
    /// The live logs, oldest first.
    pub logs: Vec<LogRef>,
    /// The sorted runs, newest first. A run's segments are in key order, and do not overlap.
    pub runs: Vec<Vec<SegmentRef>>,
    /// What the disk has done to the store.
    pub damage: DamageRecord,
    /// What is kept of the commits up to `flushed`.
    pub history: History,
}

/// The damage that a store's owners have found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DamageRecord {
    /// How many damaged files have been replaced with nothing lost.
    pub healings: u64,
    /// The others, until their keys are deleted or the store is repaired.
    pub losses: Vec<Loss>,
}

/// The entries of one segment that could not be read. A key that may be among them is unknown, unless
/// it has a version from after the segment's last commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Its file is in no run, and is kept for a repair.
    pub segment: SegmentRef,
    /// An index that was ready before this commit still lists the entities.
    pub found_at: CommitNumber,
    /// In order, and apart. There is at least one.
    pub ranges: Vec<LostRange>,
}

/// A live log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogRef {
    /// The number in its name.
    pub number: FileNumber,
    /// Its salt, which its header repeats.
    pub salt: Salt,
}

/// A live segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentRef {
    /// The number in its name.
    pub number: FileNumber,
    /// Its salt, which its header repeats.
    pub salt: Salt,
    /// Its size and the layout of its parity.
    pub geometry: Geometry,
    /// Its totals, which [agree with](Summary::agrees_with) its footer's.
    pub summary: Summary,
    /// An estimate of the bytes that merging it with the older runs would free.
    pub reclaimable_bytes: u64,
    /// The least key that counts. Entries below it are dead: they have been merged elsewhere.
    pub first_key: Vec<u8>,
    /// The greatest key that counts.
    pub last_key: Vec<u8>,
}

impl Manifest {
    /// That of a store with no file and no commit.
    pub fn new(store: StoreId) -> Self {
        let (generation, flushed, logs, runs, damage, history) = Default::default();
        Self { store, generation, flushed, next_file: FileNumber(1), logs, runs, damage, history }
    }

    /// The header of the file that has `salt`.
    pub fn header(&self, salt: Salt) -> Header {
        Header { kind: FileKind::Manifest, store: self.store, number: self.generation, salt }
    }

    /// The whole file, with checksums bound to `salt`.
    pub fn encode(&self, salt: Salt) -> Vec<u8> {
        let mut out = self.header(salt).encode();
        out.put_u64(self.flushed.get());
        out.put_u64(self.next_file.0);
        out.put_varint(self.logs.len() as u64);
        for log in &self.logs {
            out.put_u64(log.number.0);
            out.put_u64(log.salt.0);
        }
        out.put_varint(self.runs.len() as u64);
        for run in &self.runs {
            out.put_varint(run.len() as u64);
            run.iter().for_each(|segment| segment.put(&mut out));
        }
        if self.damage != DamageRecord::default() || !self.history.is_empty() {
            out.put_u64(self.damage.healings);
            out.put_varint(self.damage.losses.len() as u64);
            self.damage.losses.iter().for_each(|loss| loss.put(&mut out));
        }
        if !self.history.is_empty() {
            self.history.put(&mut out);
        }
        salt.seal(HEADER_BYTES as u64, &mut out, HEADER_BYTES);
        out
    }

    /// Checks and reads a whole file.
    pub fn decode(file: &[u8]) -> Result<Self, FileError> {
        let header = Header::decode(file)?;
        if header.kind != FileKind::Manifest {
            return Err(Damage::at(0, "the file is not a manifest").into());
        }
        let offset = HEADER_BYTES as u64;
        let body = header
            .salt
            .unseal(offset, file.get(HEADER_BYTES..).unwrap_or_default())
            .ok_or(Damage::at(offset, "the manifest fails its checksum"))?;
        Self::parse(&header, Reader::new(body))
            .filter(Self::is_consistent)
            .ok_or(Damage::at(offset, "the manifest is malformed").into())
    }

    fn parse(header: &Header, mut reader: Reader<'_>) -> Option<Self> {
        let (flushed, next_file) = (CommitNumber::new(reader.u64()?), FileNumber(reader.u64()?));
        let logs = reader.list(|reader| {
            Some(LogRef { number: FileNumber(reader.u64()?), salt: Salt(reader.u64()?) })
        })?;
        let runs = reader.list(|reader| reader.list(SegmentRef::read))?;
        let damage = match reader.is_empty() {
            true => DamageRecord::default(),
            false => DamageRecord { healings: reader.u64()?, losses: reader.list(Loss::read)? },
        };
        let history =
            if reader.is_empty() { History::default() } else { History::read(&mut reader)? };
        let (store, generation) = (header.store, header.number);
        let manifest = Self { store, generation, flushed, next_file, logs, runs, damage, history };
        reader.is_empty().then_some(manifest)
    }

    fn is_consistent(&self) -> bool {
        let (mut numbers, steps) = (BTreeSet::new(), self.history.steps.iter());
        let counters = [self.generation.0, self.flushed.get(), self.next_file.0];
        let is_sorted = |run: &Vec<SegmentRef>| {
            !run.is_empty() && run.is_sorted_by(|left, right| left.last_key < right.first_key)
        };
        counters.into_iter().all(|counter| counter < MAX_COUNTER)
            && self.file_numbers().chain(steps.map(|step| step.number)).all(|it| numbers.insert(it))
            && self.file_numbers().chain(self.history.file_numbers()).all(|it| it < self.next_file)
            && self.history.steps.last().is_none_or(|step| step.last <= self.flushed)
            && self.logs.is_sorted_by_key(|log| log.number)
            && self.runs.iter().all(is_sorted)
            && self.segments().all(|file| file.summary.newest_commit <= self.flushed)
    }

    /// The live segments, and then the damaged ones that are kept.
    pub fn segments(&self) -> impl Iterator<Item = &SegmentRef> {
        self.runs.iter().flatten().chain(self.damage.losses.iter().map(|loss| &loss.segment))
    }

    /// The numbers of all the files that it names, but for its history.
    pub fn file_numbers(&self) -> impl Iterator<Item = FileNumber> {
        let segments = self.segments().map(|segment| segment.number);
        self.logs.iter().map(|log| log.number).chain(segments)
    }
}

impl Loss {
    /// What `walk` has not found of the live entries of `segment`, whose file `image` is.
    pub fn of(segment: &SegmentRef, image: &Image, walk: &Walk) -> Option<Self> {
        let all =
            if walk.summary == segment.summary { Vec::new() } else { image.lost_ranges(walk) };
        let found = Self { segment: segment.clone(), found_at: CommitNumber::ZERO, ranges: all };
        found.among(segment)
    }

    /// The part that lies in the live range of `segment`, if any does.
    pub fn among(&self, segment: &SegmentRef) -> Option<Self> {
        let end = [&segment.last_key[..], &[0]].concat();
        self.with_ranges(self.ranges.iter().filter_map(|it| it.within(&segment.first_key, &end)))
    }

    /// The same with other ranges, unless there are none.
    pub fn with_ranges(&self, ranges: impl IntoIterator<Item = LostRange>) -> Option<Self> {
        let (segment, ranges) = (self.segment.clone(), Vec::from_iter(ranges));
        (!ranges.is_empty()).then_some(Self { segment, found_at: self.found_at, ranges })
    }

    /// The ranges that have keys from `start` on and below `end`.
    pub fn overlapping(&self, start: &[u8], end: &[u8]) -> &[LostRange] {
        let first = self.ranges.partition_point(|range| *range.end <= *start);
        let last = self.ranges.partition_point(|range| *range.start < *end);
        self.ranges.get(first..last).filter(|_| start < end).unwrap_or_default()
    }

    /// The range that may have had an entry of `key`, which has `hash`.
    pub fn range_holding(&self, key: &[u8], hash: u64) -> Option<&LostRange> {
        let range = self.ranges.get(self.ranges.partition_point(|range| *range.end <= *key));
        range.filter(|range| range.may_hold(key, hash))
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.segment.put(out);
        out.put_u64(self.found_at.get());
        out.put_varint(self.ranges.len() as u64);
        let previous = [None].into_iter().chain(self.ranges.iter().map(Some));
        self.ranges.iter().zip(previous).for_each(|(range, previous)| range.put(previous, out));
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let (segment, found_at) = (SegmentRef::read(reader)?, CommitNumber::new(reader.u64()?));
        let mut ranges = Vec::new();
        for _ in 0..reader.varint()? {
            ranges.push(LostRange::read(ranges.last(), reader)?);
        }
        let is_valid = !ranges.is_empty() && ranges.is_sorted_by(|one, next| one.end <= next.start);
        is_valid.then_some(Self { segment, found_at, ranges })
    }
}

impl SegmentRef {
    /// The description of the whole of a new segment that has `header`, and the last of its bytes.
    pub fn of(Header { number, salt, .. }: Header, built: Built) -> (Self, Vec<u8>) {
        let Built { tail, geometry, summary, first_key, last_key } = built;
        (Self { number, salt, geometry, summary, reclaimable_bytes: 0, first_key, last_key }, tail)
    }

    /// The same for one that is built in memory, unless it has no entry. Any tombstone calls for a merge.
    pub fn of_whole(header: Header, builder: SegmentBuilder) -> Option<(Self, Vec<u8>)> {
        let (described, bytes) =
            (builder.entries() > 0).then(|| Self::of(header, builder.finish()))?;
        Some((Self { reclaimable_bytes: described.summary.tombstones, ..described }, bytes))
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_u64(self.number.0);
        out.put_u64(self.salt.0);
        out.put_u32(self.geometry.data_pages);
        out.put_u32(self.geometry.stripes);
        self.summary.put(out);
        out.put_u64(self.reclaimable_bytes);
        out.put_sized(&self.first_key);
        out.put_sized(&self.last_key);
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let segment = Self {
            number: FileNumber(reader.u64()?),
            salt: Salt(reader.u64()?),
            geometry: Geometry { data_pages: reader.u32()?, stripes: reader.u32()? },
            summary: Summary::read(reader)?,
            reclaimable_bytes: reader.u64()?,
            first_key: reader.sized()?.to_vec(),
            last_key: reader.sized()?.to_vec(),
        };
        let Geometry { data_pages, stripes } = segment.geometry;
        let valid = data_pages > 0
            && stripes > 0
            && (1..=segment.geometry.data_bytes()).contains(&segment.summary.entries)
            && !segment.first_key.is_empty()
            && segment.first_key <= segment.last_key
            && segment.last_key.first() != Some(&space::SUBTREE_END);
        valid.then_some(segment)
    }
}
