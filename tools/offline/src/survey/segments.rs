//! What state one segment is in, and which keys it can no longer answer for.

use std::ops::Range;

use kindred_db::internals::{FileName, Folder};
use kindred_db::{CommitNumber, Properties};
use kindred_format::entity::EncodedProperties;
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::salvage::Walk;
use kindred_format::{Damage, space};

use super::Survey;
use crate::Result;
use crate::report::{Finding, Span, Verdict};
use crate::segment::{Found, Image, keys_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Sound,
    /// Parity gives back the very bytes that were written.
    Healable,
    /// The entries that can be read have to be written into a new segment.
    Salvageable,
}

pub(crate) struct SegmentState {
    /// What the manifest says, or when there is none what the file does.
    pub described: SegmentRef,
    pub is_named: bool,
    /// The file that has its bytes, if any has.
    pub source: Option<FileName>,
    /// The folder of that file, if it is not the store's own.
    pub restored_in: Option<Folder>,
    pub condition: Condition,
    /// The parts of its live range in which entries are lost, in order.
    pub losses: Vec<Span>,
    pub lost_entries: u64,
    /// Whether any of them may have been a put rather than a tombstone.
    pub may_have_lost_puts: bool,
    pub live_entries: u64,
    /// The keys and bodies of all its readable entries.
    pub entry_bytes: u64,
}

impl SegmentState {
    pub fn name(&self) -> FileName {
        FileName::Segment(self.described.number)
    }

    pub fn is_live(&self, key: &[u8]) -> bool {
        &self.described.first_key[..] <= key && key <= &self.described.last_key[..]
    }

    pub fn load(&self, folder: &Folder) -> Result<Option<Image>> {
        let folder = self.restored_in.as_ref().unwrap_or(folder);
        let described = self.is_named.then_some(&self.described);
        self.source.map(|source| Image::load(folder, source, described, Vec::new())).transpose()
    }

    /// Reads the segment again, and visits the same entries as the survey did.
    pub fn revisit(&self, folder: &Folder, visit: impl FnMut(&Found<'_>)) -> Result<()> {
        let listed = Some(&self.described.summary);
        self.load(folder).map(|image| drop(image.map(|image| image.entries(listed, visit))))
    }
}

/// A segment's image after its walk.
pub(crate) struct Examined {
    pub walk: Walk,
    disagreement: Option<Damage>,
    /// The keys of the entries that each mended range touches.
    mended_keys: Vec<Option<Span>>,
    live_entries: u64,
    entry_bytes: u64,
    catalog: Vec<CatalogRecord>,
}

type CatalogRecord = (Vec<u8>, CommitNumber, Option<Properties>);

/// What is kept of a segment once its bytes are let go.
pub(super) struct Checked {
    pub state: SegmentState,
    pub findings: Vec<Finding>,
    pub catalog: Vec<CatalogRecord>,
    pub file_bytes: u64,
}

impl Image {
    pub fn examine(
        &self,
        described: Option<&SegmentRef>,
        mut visit: impl FnMut(&Found<'_>),
    ) -> Examined {
        let (mut mended_keys, mut next_mended) = (vec![None; self.mended.len()], 0);
        let (mut live_entries, mut entry_bytes, mut catalog) = (0, 0, Vec::new());
        let listed = described.map(|described| &described.summary);
        let (walk, disagreement) = self.checked_entries(listed, |found| {
            while self.mended.get(next_mended).is_some_and(|range| range.end <= found.bytes.start) {
                next_mended += 1;
            }
            let touching = self.mended[next_mended..]
                .iter()
                .take_while(|range| range.start < found.bytes.end)
                .count();
            mended_keys[next_mended..][..touching]
                .iter_mut()
                .for_each(|keys| Span::extend(keys, found.key));
            entry_bytes += (found.key.len() + found.body.map_or(0, |body| body.size())) as u64;
            if described.is_none_or(|live| {
                &live.first_key[..] <= found.key && found.key <= &live.last_key[..]
            }) {
                live_entries += 1;
                if space::is_catalog(found.key) {
                    catalog.push((
                        found.key.to_vec(),
                        found.commit,
                        found.body.map(Properties::from_body),
                    ));
                }
            }
            visit(found);
        });
        Examined { walk, disagreement, mended_keys, live_entries, entry_bytes, catalog }
    }
}

impl Examined {
    pub(super) fn conclude(
        self,
        state: SegmentState,
        findings: Vec<Finding>,
        file_bytes: u64,
    ) -> Checked {
        let Self { live_entries, entry_bytes, catalog, .. } = self;
        Checked {
            state: SegmentState { live_entries, entry_bytes, ..state },
            findings,
            catalog,
            file_bytes,
        }
    }

    /// The gaps that cost entries, each with the keys that count. With every entry accounted for,
    /// a gap held only definitions.
    pub fn losses(&self, image: &Image, described: Option<&SegmentRef>) -> Vec<(Range<u64>, Span)> {
        let expected = described
            .map(|described| described.summary)
            .or(image.footer.map(|footer| footer.summary));
        let gaps = self.walk.gaps.iter().filter(|_| expected != Some(self.walk.summary));
        let clip = |keys: &Span| {
            described
                .map_or(Some(keys.clone()), |live| keys.within(&live.first_key, &live.last_key))
        };
        gaps.filter_map(|gap| Some((gap.bytes.clone(), clip(&keys_in(gap))?))).collect()
    }

    /// All that is wrong with the file `name`, and so its condition.
    pub fn judge(
        &self,
        name: FileName,
        image: &Image,
        described: Option<&SegmentRef>,
    ) -> (Condition, Vec<Finding>) {
        let losses = self.losses(image, described);
        let healable = |bytes, problem: &str| Finding::new(name, bytes, Verdict::Healable, problem);
        let mut findings = Vec::new();
        for (range, keys) in image
            .mended
            .iter()
            .zip(&self.mended_keys)
            .filter(|(range, _)| range.start < image.file_bytes)
        {
            findings.push(
                healable(range.clone(), "bytes have changed, and parity gives them back")
                    .touching(keys.as_ref()),
            );
        }
        findings.extend(
            image
                .unreadable
                .clone()
                .map(|bytes| healable(bytes, "the disk cannot read part of the file")),
        );
        match image.geometry.map(|geometry| geometry.file_bytes()) {
            Some(len) if len > image.file_bytes => {
                findings.push(healable(image.file_bytes..len, "the file is cut short"))
            }
            Some(len) if len < image.file_bytes => findings
                .push(healable(len..image.file_bytes, "bytes follow the end of the segment")),
            Some(_) => {}
            None => findings.push(healable(
                image.file_bytes..image.file_bytes,
                "the file lacks its footer and its checksum pages",
            )),
        }
        let exactly_healable = findings.len();

        let costs_entries = |bad: &Range<u64>| {
            losses.iter().any(|(gap, _)| gap.start < bad.end && bad.start < gap.end)
        };
        let harmless = image.bad.iter().filter(|bad| !costs_entries(bad));
        findings.extend(harmless.map(|bad| {
            healable(
                bad.clone(),
                "pages are damaged beyond parity, and no live entry is lost there",
            )
        }));
        for (bytes, keys) in &losses {
            findings.push(
                Finding::new(name, bytes.clone(), keys.verdict_of_loss(), "entries are unreadable")
                    .touching(Some(keys)),
            );
        }
        if let Some(gap) = self.walk.gaps.first().filter(|_| image.is_exact && losses.is_empty()) {
            findings.push(healable(
                gap.bytes.clone(),
                "an item is malformed, and no live entry is lost there",
            ));
        } else if let Some(damage) = self.disagreement.filter(|_| losses.is_empty()) {
            findings.push(healable(damage.offset..damage.offset, damage.problem));
        }
        let agrees = |described: &SegmentRef| described.summary == self.walk.summary;
        if findings.len() == exactly_healable && image.is_exact && !described.is_none_or(agrees) {
            findings.push(healable(0..0, "the segment is not as the manifest describes it"));
        }
        let condition = match findings.len() {
            len if len > exactly_healable || !image.is_exact => Condition::Salvageable,
            0 => Condition::Sound,
            _ => Condition::Healable,
        };
        if losses.iter().any(|(_, keys)| !keys.is_in_indexes()) {
            findings
                .iter_mut()
                .filter(|finding| finding.offset >= image.file_bytes)
                .for_each(|cut| cut.verdict = Verdict::Lossy);
        }
        (condition, findings)
    }
}

impl Survey {
    pub(super) fn absorb(
        &mut self,
        Checked { state, findings, catalog, file_bytes }: Checked,
    ) -> SegmentState {
        catalog
            .into_iter()
            .for_each(|(key, commit, record)| self.note_catalog(&key, commit, record));
        self.findings.extend(findings);
        self.checked_bytes += file_bytes;
        state
    }
}
