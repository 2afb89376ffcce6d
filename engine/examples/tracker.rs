//! A small ticket tracker. Run it with `--help` for its commands, or with nothing for a demonstration.
//!
//! A project, its tickets and their comments are one entity group, so tickets get consecutive
//! numbers and the project's count of open ones is always right.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use kindred_db::{Db, Key, Model, Options, Timestamp, Transaction};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Project {
    last_number: i64,
    open_tickets: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    Closed { reason: String },
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    title: String,
    status: Status,
}

#[derive(Serialize, Deserialize)]
struct Comment {
    text: String,
    written: Timestamp,
}

impl Model for Project {
    const KIND: &str = "Project";
}

impl Model for Ticket {
    const KIND: &str = "Ticket";
}

impl Model for Comment {
    const KIND: &str = "Comment";
    const UNINDEXED: &[&str] = &["text"];
}

#[derive(Parser)]
struct Args {
    store: PathBuf,
    project: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Change(Change),
    /// Lists the tickets, newest first
    List,
}

#[derive(Subcommand)]
enum Change {
    Open {
        title: String,
    },
    Comment {
        number: i64,
        text: String,
    },
    Close {
        number: i64,
        reason: String,
    },
    /// Deletes the closed tickets with their comments
    Purge,
}

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn load_ticket(tx: &mut Transaction, project: &Key, number: i64) -> Result<(Key, Ticket)> {
    let key = project.child_id(Ticket::KIND, number)?;
    let ticket = tx.load(&key)?.ok_or_else(|| format!("there is no ticket {number}"))?;
    Ok((key, ticket))
}

fn apply(tx: &mut Transaction, key: &Key, change: &Change) -> Result<String> {
    let mut project: Project = tx.load(key)?.unwrap_or_default();
    let answer = match change {
        Change::Open { title } => {
            project.last_number += 1;
            project.open_tickets += 1;
            let ticket = Ticket { title: title.clone(), status: Status::Open };
            tx.save(&key.child_id(Ticket::KIND, project.last_number)?, &ticket)?;
            format!("Opened ticket {}.", project.last_number)
        }
        Change::Comment { number, text } => {
            let (ticket, _) = load_ticket(tx, key, *number)?;
            tx.add_child(&ticket, &Comment { text: text.clone(), written: Timestamp::now() })?;
            format!("Commented on ticket {number}.")
        }
        Change::Close { number, reason } => {
            let (ticket_key, mut ticket) = load_ticket(tx, key, *number)?;
            project.open_tickets -= u32::from(ticket.status == Status::Open);
            ticket.status = Status::Closed { reason: reason.clone() };
            tx.save(&ticket_key, &ticket)?;
            format!("Closed ticket {number}.")
        }
        Change::Purge => {
            let mut deleted = 0;
            for found in tx.scan_tree(key)?.models::<Ticket>() {
                let (ticket_key, ticket) = found?;
                if ticket.status != Status::Open {
                    deleted += tx.delete_tree(&ticket_key)?;
                }
            }
            format!("Deleted {deleted} tickets and comments.")
        }
    };
    tx.save(key, &project)?;
    Ok(answer)
}

fn list(db: &Db, key: &Key) -> Result<()> {
    let snapshot = db.snapshot()?;
    println!("Open tickets: {}", snapshot.load::<Project>(key)?.unwrap_or_default().open_tickets);
    for found in snapshot.scan_tree(key)?.models::<Ticket>().rev() {
        let (ticket_key, Ticket { title, status }) = found?;
        println!("  {}. {title}: {status:?}", ticket_key.as_id().unwrap_or_default());
        for found in snapshot.scan_tree(&ticket_key)?.models::<Comment>() {
            let (_, Comment { text, written }) = found?;
            println!("     {written} {text}");
        }
    }
    Ok(())
}

fn run(Args { store, project, command }: Args) -> Result<()> {
    let key = Key::name(Project::KIND, &Key::escape_name(&project))?;
    let db = Options::new().read_only(matches!(command, Command::List)).open(store)?;
    match command {
        Command::List => list(&db, &key)?,
        Command::Change(change) => println!("{}", db.transact(|tx| apply(tx, &key, &change))?),
    }
    Ok(db.close()?)
}

fn main() -> Result<()> {
    if std::env::args_os().len() > 1 {
        return run(Args::parse());
    }
    let folder = tempfile::tempdir()?;
    for line in [
        "open Crash",
        "open Typo",
        "comment 1 Reproduced",
        "close 2 Fixed",
        "list",
        "purge",
        "list",
    ] {
        let store = folder.path().to_string_lossy();
        run(Args::parse_from(["tracker", &store, "2048-game"].into_iter().chain(line.split(' '))))?;
    }
    Ok(())
}
