//! Passes over most of a scan's entities at a glance, and shares that work among threads.
//!
//! The sieve compares only the heads of codes. It keeps whatever it is not sure of, so the evaluator
//! still decides every result.
//!
//! While it keeps few, several threads sift the next pieces of the range, in each run apart, and look up the newest
//! version of what they keep.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use kindred_format::CommitNumber;
use kindred_format::entity::{Body, EncodedProperties, Properties};
use kindred_format::index::code::{Head, head};
use kindred_format::key::{EncodedKey, stored};

use crate::query::Source;
use crate::query::compile::{Branch, Compiled, Condition, Slot};
use crate::query::mixture::Forms;
use crate::record::{Direction, KeyBuffer, KeyRange, Record};

const MAX_THREADS: usize = 4;

/// A thread gives a piece up once it has kept this much of it, since the sieve is then not where the time goes.
const MAX_KEPT_ENTITIES: usize = 2000;
const MAX_KEPT_BYTES: usize = 1 << 20;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS));

/// The heads that one property may have.
struct Mesh {
    name: Box<str>,
    shuns_digits: bool,
    /// In order.
    heads: Vec<RangeInclusive<Head>>,
}

#[derive(Default)]
pub(in crate::query) struct Sieve {
    /// An entity must pass all the meshes of some branch, if there are any.
    branches: Vec<Vec<Mesh>>,
    /// And this one, once the sorter has all that it wants.
    cutoff: Option<Mesh>,
}

impl Mesh {
    fn new(
        query: &Compiled,
        slot: Slot,
        forms: Forms,
        heads: Vec<RangeInclusive<Head>>,
    ) -> Option<Self> {
        let is_plain = !query.slots.name(slot).contains('.');
        is_plain.then(|| Self {
            name: query.slots.name(slot).into(),
            shuns_digits: forms.awaits_text(),
            heads,
        })
    }

    #[inline(always)]
    fn passes(&self, query: &Compiled, body: Body<'_>) -> bool {
        let found = query.collator.head_of(body, &self.name, self.shuns_digits);
        found.is_none_or(|found| {
            let heads = &self.heads;
            let next =
                if let [_] = heads[..] { 0 } else { heads.partition_point(|it| *it.end() < found) };
            heads.get(next).is_some_and(|range| *range.start() <= found && found <= *range.end())
        })
    }
}

impl Sieve {
    pub fn new(query: &Compiled) -> Self {
        let mesh = |Condition { slot, equalities, range, .. }: &Condition| {
            let heads = match equalities.first() {
                Some(set) => set.iter().map(|code| head(code)..=head(code)).collect(),
                None => range
                    .as_ref()?
                    .ranges()
                    .iter()
                    .map(|it| head(&it.start)..=head(&it.end))
                    .collect(),
            };
            let forms =
                Some(query.slots.forms[slot.0]).filter(|forms| !forms.awaits_timestamp())?;
            Mesh::new(query, *slot, forms, heads)
        };
        let meshes = |branch: &Branch| {
            Some(Vec::from_iter(branch.conditions.iter().filter_map(mesh)))
                .filter(|all| !all.is_empty())
        };
        let branches = query.branches.iter().map(meshes).collect::<Option<_>>();
        Self { branches: branches.unwrap_or_default(), cutoff: None }
    }

    /// Has it keep only what may come before the result at `position`, or with `None` anywhere.
    pub fn cut_off_at(&mut self, query: &Compiled, forms: &[Forms], position: Option<&[u8]>) {
        let first = query.order.columns[0];
        self.cutoff = first.slot.zip(position).and_then(|(slot, position)| {
            let last = head(query.order.split(position)?.first()?);
            let heads =
                if first.direction == Direction::Forward { 0..=last } else { last..=Head::MAX };
            Mesh::new(query, slot, forms[slot.0], vec![heads])
        });
    }

    #[inline]
    pub fn keeps_all(&self) -> bool {
        self.branches.is_empty() && self.cutoff.is_none()
    }

    #[inline(always)]
    pub fn keeps(&self, query: &Compiled, body: Body<'_>) -> bool {
        // Written as loops, all of this is inlined into the walk.
        if let Some(cutoff) = &self.cutoff
            && !cutoff.passes(query, body)
        {
            return false;
        }
        'branches: for meshes in &self.branches {
            for mesh in meshes {
                if !mesh.passes(query, body) {
                    continue 'branches;
                }
            }
            return true;
        }
        self.branches.is_empty()
    }

    /// Sifts up to `pieces` pieces from the start of `rest` on several threads, and takes them out of that.
    /// It stops before a piece that fails, which the caller's own walk then comes to.
    pub fn sift(
        &self,
        query: &Compiled,
        source: &Source,
        rest: &mut KeyRange,
        pieces: usize,
    ) -> Sifted {
        let mut bounds = vec![rest.start.clone()];
        bounds.extend(source.moment.piece_ends(rest).take(pieces));
        let next = AtomicUsize::new(0);
        let work = || {
            let take = || {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let [start, end] = bounds.get(number..)?.first_chunk()?.clone();
                Some((number, self.sift_piece(query, source, KeyRange { start, end })))
            };
            Vec::from_iter(std::iter::from_fn(take))
        };
        let mut done = thread::scope(|scope| {
            let spawn = |_| {
                thread::Builder::new().name("kindred-query".into()).spawn_scoped(scope, work).ok()
            };
            let helpers = Vec::from_iter((1..THREADS.min(bounds.len() - 1)).filter_map(spawn));
            let mut done = work();
            for helper in helpers {
                done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            done
        });
        done.sort_unstable_by_key(|(number, _)| *number);
        let (mut all, mut count) = (Sifted::default(), 0);
        for piece in done.into_iter().map_while(|(_, piece)| piece) {
            all.kept.extend(piece.kept);
            (all.steps, count) = (all.steps + piece.steps, count + 1);
        }
        rest.start = bounds.swap_remove(count);
        all.kept.reverse();
        Sifted { may_go_on: count == pieces, ..all }
    }

    fn sift_piece(&self, query: &Compiled, source: &Source, piece: KeyRange) -> Option<Sifted> {
        let (kind, keeps) =
            (query.escaped_kind.as_deref(), |body: Body<'_>| self.keeps(query, body));
        let (mut keys, steps) =
            source.moment.sift((&piece, kind), keeps, MAX_KEPT_ENTITIES).ok()??;
        keys.extend(source.own_writes_in(&piece).iter().map(|(key, _)| key.encoded().into()));
        keys.retain(|key| stored::kind(key).is_some_and(|own| kind.is_none_or(|kind| kind == own)));
        keys.sort_unstable();
        keys.dedup();
        let (mut sifted, mut kept_bytes) = (Sifted { steps, ..Sifted::default() }, 0);
        for key in keys {
            // What was kept may be an old version.
            let Some((version, properties)) = source.get(&key).ok()? else { continue };
            kept_bytes += properties.size_bytes();
            sifted.kept.push((kept_bytes <= MAX_KEPT_BYTES).then_some(Kept {
                key,
                version,
                properties,
            })?);
        }
        Some(sifted)
    }
}

#[derive(Default)]
pub(in crate::query) struct Sifted {
    /// With the next last.
    pub kept: Vec<Kept>,
    /// How many stored keys were stepped onto.
    pub steps: u64,
    /// Whether all the pieces were sifted, so that more are worth trying.
    pub may_go_on: bool,
}

pub(in crate::query) struct Kept {
    key: KeyBuffer,
    version: CommitNumber,
    properties: Properties,
}

impl Kept {
    pub fn record(&self) -> Record<'_> {
        Record { key: &self.key, commit: self.version, body: Some(self.properties.body()) }
    }
}
