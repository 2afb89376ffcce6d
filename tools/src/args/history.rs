//! The arguments of the commands on a store's past, and the points and periods that they take.

use std::path::PathBuf;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use kindred_db::{CommitNumber, Point, Timestamp};

use super::Writable;
use super::common::folder;

/// Parses a commit's number, a time with its zone, or such a thing as `10m ago`.
pub fn point(text: &str) -> Result<Point, &'static str> {
    let text = text.trim();
    let ago =
        || text.strip_suffix("ago").and_then(|it| period(it).ok()).map(|it| Timestamp::now() - it);
    let commit = text.parse().ok().map(CommitNumber::new).map(Point::Commit);
    commit.or_else(|| text.parse().ok().or_else(ago).map(Point::Time)).ok_or(
        "give a commit's number, a time with its zone such as 2027-01-31T14:05:00Z or \"2027-01-31 15:05+01:00\", or \"10m ago\"",
    )
}

/// Parses a length of time, such as `7d`, `36h` or `off`.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let span = match text.trim() {
        // A bare 0 would be taken for no limit by some.
        "off" => Some(Span::new()),
        // `1M` would be taken for a minute by some, and for a month by others.
        text => text.parse::<Span>().ok().filter(|_| !text.ends_with('M') || text.starts_with('P')),
    };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    duration
        .and_then(|it| it.try_into().ok())
        .ok_or("give a length of time in weeks or less, such as 7d, 36h, 10m or 90s, or off")
}

#[derive(clap::Args)]
pub struct At {
    /// Read the store as it was at a commit, at a time such as 2027-01-31T14:05:00Z, or "10m ago"
    #[arg(id = "at", long = "at", value_name = "COMMIT|TIME", value_parser = point)]
    pub point: Option<Point>,
}

/// Which entities a feed or a revert is for.
#[derive(clap::Args)]
pub struct Scope {
    /// Only this entity and its descendants
    pub ancestor: Option<String>,
    /// Only entities of this kind
    #[arg(long)]
    pub kind: Option<String>,
    /// Only this namespace; the default one is ""
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Changes {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    #[command(flatten)]
    pub scope: Scope,
    /// Start after this commit or time [default: as far back as the store can, or with --follow now]
    #[arg(long, value_name = "COMMIT|TIME", value_parser = point)]
    pub since: Option<Point>,
    /// Go on with each commit as it is made
    #[arg(long)]
    pub follow: bool,
}

#[derive(clap::Args)]
pub struct Revert {
    #[command(flatten)]
    pub target: Writable,
    #[command(flatten)]
    pub scope: Scope,
    /// The state to go back to: a commit, a time such as 2027-01-31T14:05:00Z, or "10m ago"
    #[arg(long, value_name = "COMMIT|TIME", value_parser = point)]
    pub to: Point,
    /// Undo only the changes up to this point, and leave the entities that have changed again later
    #[arg(long, value_name = "COMMIT|TIME", value_parser = point)]
    pub until: Option<Point>,
    /// Print what would be put back or deleted, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[cfg(feature = "replicate")]
#[derive(clap::Args)]
pub struct Replicate {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    /// A folder, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH
    pub url: PathBuf,
    /// End once the replica has all that has been committed so far
    #[arg(long)]
    pub once: bool,
    /// How long earlier states can be restored
    #[arg(long, value_name = "PERIOD", value_parser = period, default_value = "7d")]
    pub retain: Duration,
    /// How long commits are gathered into one request
    #[arg(long, value_name = "PERIOD", value_parser = period, default_value = "1s")]
    pub interval: Duration,
    /// Go on with a replica that another copy of this store has written, which this one replaces
    #[arg(long)]
    pub take_over: bool,
}

#[cfg(feature = "replicate")]
#[derive(clap::Args)]
pub struct Restore {
    /// The replica: a folder, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH
    pub url: PathBuf,
    /// A new or empty folder
    #[arg(value_name = "DEST", value_parser = folder())]
    pub destination: PathBuf,
    /// Restore the store as it was at a commit, at a time such as 2027-01-31T14:05:00Z, or "10m ago"
    #[arg(long, value_name = "COMMIT|TIME", value_parser = point)]
    pub at: Option<Point>,
}
