//! What a commit passes through: its encoding, its groups' locks, the journal, and the log writer.

mod claims;
pub(crate) mod clock;
mod groups;
mod index_changes;
mod journal;
mod log_writer;
mod progress;
mod proposal;
mod turns;

pub(crate) use self::claims::Claims;
pub(crate) use self::groups::{GroupHash, GroupTable, GroupVersion, Locks};
pub(crate) use self::index_changes::{IndexChanges, Prerequisite};
pub(crate) use self::journal::Journal;
pub(crate) use self::log_writer::LogWriter;
pub(crate) use self::proposal::Proposal;
pub(crate) use self::turns::{Priority, TakenTurns, act_for};
