//! A store's options and a sequence of operations, decoded from any bytes.

use kindred_db::testing::TestOptions;
use kindred_db::{Compression, Durability, Key, Options, ReadMode, Rules};

/// A put of a value of about this many bytes, or with `None` a delete.
pub(crate) type Write = (Key, Option<usize>);

/// One step of a script.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Op {
    Write(Write),
    PutMany(Vec<(Key, usize)>),
    Batch(Vec<Write>),
    /// Writes to a child of each key, of a kind that has no index.
    BulkLoad(Vec<Write>),
    /// Reads and writes across groups, while `rival` is committed after its snapshot.
    Transact {
        reads: Vec<Key>,
        writes: Vec<Write>,
        rival: Option<Write>,
    },
    DeleteTree(Key),
    AllocateId,
    Get(Key),
    Scan {
        bounds: [Key; 2],
        inclusive: u8,
        directions: u8,
    },
    ScanTree {
        ancestor: Key,
        directions: u8,
    },
    /// These two name one of the harness's indexes by any number.
    DeclareIndex(u8),
    DropIndex(u8),
    IndexingStep,
    CheckQueries,
    /// These two do nothing unless the script [has constraints](Script::has_constraints).
    PutDuplicate,
    DeleteExpired,
    TakeSnapshot,
    CheckSnapshot,
    FlushStep,
    CompactionStep,
    IdleStep,
    Sync,
    Flush,
    Compact,
    Backup,
    Scrub,
    /// The disk flips a bit of a segment.
    Rot {
        file: u8,
        position: u16,
    },
    Reopen,
    Kill,
    CutPower,
}

/// What to do to a store.
#[derive(Clone, Debug)]
pub struct Script {
    /// The operations, in order.
    pub ops: Vec<Op>,
    /// What a commit waits for.
    pub durability: Durability,
    /// Unless it is mapped, neither is the log.
    pub read_mode: ReadMode,
    /// If the operations are a guest's, what its owner's own commits would wait for.
    pub owner: Option<Durability>,
    /// Whether the store keeps a history, which is then checked too.
    pub keeps_history: bool,
    /// Whether the store has a unique index, and entities that expire.
    pub has_constraints: bool,
    /// Whether a simulated disk is [as strict as Windows](crate::SimDisk::keep_files_in_use).
    pub keeps_files_in_use: bool,
    compression: Compression,
    write_buffer_bytes: u64,
    segment_bytes: u64,
}

struct Dice<'a> {
    bytes: std::slice::Iter<'a, u8>,
    roots: u8,
    children: u8,
}

impl Dice<'_> {
    fn roll(&mut self) -> u8 {
        self.bytes.next().copied().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.roll()) % choices.len()]
    }

    fn several<T>(&mut self, most: u8, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.roll() % most).map(|_| make(self)).collect()
    }

    fn key(&mut self) -> Key {
        let (root, child, depth) =
            (self.roll() % self.roots, self.roll() % self.children, self.roll() % 8);
        let namespace = if root % 5 == 4 { "other" } else { "" };
        let root = match root % 2 {
            0 => Key::name("Group", &format!("g{root}")),
            _ => Key::id("Group", 200 * i64::from(root) - 700),
        };
        let mut key = root.and_then(|root| root.in_namespace(namespace));
        for kind in ["Item", "Part"].into_iter().take([0, 1, 1, 1, 1, 1, 2, 2][usize::from(depth)])
        {
            key = key.and_then(|key| key.child_id(kind, 1 + i64::from(child)));
        }
        key.expect("these keys are legal")
    }

    fn size(&mut self) -> usize {
        self.pick(&[0, 5, 20, 20, 60, 60, 60, 200, 200, 700, 700, 5000])
    }

    fn write(&mut self) -> Write {
        (self.key(), (self.roll() >= 64).then(|| self.size()))
    }

    fn op(&mut self) -> Op {
        let roll = self.roll();
        match if roll < 226 { roll % 100 } else { roll } {
            226..231 => Op::DeclareIndex(self.roll()),
            231..233 => Op::DropIndex(self.roll()),
            233..244 => Op::IndexingStep,
            244..249 => Op::Rot {
                file: self.roll(),
                position: u16::from_le_bytes([self.roll(), self.roll() % 32]),
            },
            249 => Op::Scrub,
            250..252 => Op::BulkLoad(self.several(12, Self::write)),
            252.. => Op::CheckQueries,
            0..26 => Op::Write(self.write()),
            32..38 => Op::Batch(self.several(12, Self::write)),
            26..32 => Op::PutMany(self.several(12, |dice| (dice.key(), dice.size()))),
            38..48 => Op::Transact {
                reads: self.several(3, Self::key),
                writes: self.several(4, Self::write),
                rival: (self.roll() < 128).then(|| self.write()),
            },
            48..51 => Op::DeleteTree(self.key()),
            51..53 => Op::AllocateId,
            53..57 => Op::Get(self.key()),
            57..60 => Op::Scan {
                bounds: [self.key(), self.key()],
                inclusive: self.roll(),
                directions: self.directions(),
            },
            60..63 => Op::ScanTree { ancestor: self.key(), directions: self.directions() },
            63..65 => Op::TakeSnapshot,
            65..67 => Op::CheckSnapshot,
            67..74 => Op::FlushStep,
            74..85 => Op::CompactionStep,
            85..87 => Op::IdleStep,
            87..90 => Op::Sync,
            90..93 => Op::Flush,
            93 => Op::Compact,
            94 => Op::Backup,
            95..97 => Op::Reopen,
            97 => Op::Kill,
            _ => Op::CutPower,
        }
    }

    /// A bit for each step of a scan, which says from which end it is taken.
    fn directions(&mut self) -> u8 {
        let mixed = self.roll();
        self.pick(&[0, 0xff, mixed])
    }
}

impl Script {
    /// The script that `bytes` stand for. A small change to them is a small change to it.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut dice = Dice { bytes: bytes.iter(), roots: 1, children: 1 };
        (dice.roots, dice.children) = dice.pick(&[(3, 3), (6, 4), (2, 200), (40, 6)]);
        let (durability, compression) = dice.pick(&[
            (Durability::Synced, Compression::None),
            (Durability::Buffered, Compression::None),
            (Durability::Synced, Compression::Zstd),
            (Durability::Buffered, Compression::None),
            (Durability::Synced, Compression::None),
            (Durability::Buffered, Compression::Zstd),
        ]);
        Self {
            durability,
            owner: None,
            keeps_history: false,
            has_constraints: false,
            keeps_files_in_use: false,
            compression,
            read_mode: dice.pick(&[ReadMode::Mapped, ReadMode::Mapped, ReadMode::Unmapped]),
            write_buffer_bytes: dice.pick(&[300, 2000, 2000, 12_000]),
            segment_bytes: dice.pick(&[600, 6000, 20_000, 1 << 20]),
            ops: std::iter::from_fn(|| (dice.bytes.len() > 0).then(|| dice.op())).collect(),
        }
    }

    /// A random script of `len` operations.
    pub fn from_seed(seed: u64, len: usize) -> Self {
        let mut bytes = vec![0; 64 + 20 * len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        let mut script = Self::from_bytes(&bytes);
        script.ops.truncate(len);
        script
    }

    pub(crate) fn configure(&self, options: Options) -> Options {
        let options =
            options.rules(Rules::Modern).durability(self.durability).read_mode(self.read_mode);
        options
            .compression(self.compression)
            .cache_bytes(100_000)
            .write_buffer_bytes(self.write_buffer_bytes)
            .segment_bytes(self.segment_bytes)
            .group_slots(1)
    }
}
