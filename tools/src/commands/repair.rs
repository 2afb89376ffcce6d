//! Presents verification and repair.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use kindred_db::internals::{Folder, OsFileSystem, owner_stats};
use kindred_db::{CommitNumber, Db, KeyBounds};
use kindred_offline::{Affected, Finding, Outcome, RepairOptions, Report, Risk, Verdict};
use serde_json::{Value as Json, json};

use super::offline;
use crate::args::{Repair, Verify};
use crate::exit::{Trouble, is_closed_pipe};
use crate::streams::output::{Output, counted, message};

pub fn verify(args: &Verify, output: &mut Output) -> Result<()> {
    let report = offline(&args.store)?.verify()?;
    let shown = show(&report, Occasion::Verify, output);
    fail_if_damaged_or(shown, &report, &args.store)
}

pub fn repair(args: &Repair, output: &mut Output) -> Result<()> {
    let (store, options) = (offline(&args.store)?, RepairOptions { prefix_only: args.prefix_only });
    if args.dry_run {
        let report = store.plan_repair(&options)?;
        let shown = show(&report, Occasion::DryRun, output);
        return fail_if_damaged_or(shown, &report, &args.store);
    }
    #[cfg(feature = "replicate")]
    let report = match args.from.as_deref().map(kindred_replica::Replica::open).transpose()? {
        Some(replica) => store.repair_from(&replica, &options)?,
        None => store.repair(&options)?,
    };
    #[cfg(not(feature = "replicate"))]
    let report = store.repair(&options)?;
    let shown = show(&report, Occasion::Repair, output);
    // The repair is whole without this, and its outcome must not be hidden.
    if !report.rebuilt_indexes.is_empty()
        && let Err(error) =
            Db::open(&args.store).and_then(|db| db.wait_for_indexes().and(db.close()))
    {
        message(format_args!("The indexes will be built when the store is next opened: {error}"));
    }
    let kept = args.store.join(report.kept_in.as_deref().unwrap_or_default());
    let kept_note = format!("The replaced files and the report are in {kept:?}.");
    match report.outcome {
        Outcome::Healed if output.is_for_people() => {
            shown.and(output.say(format_args!("Healed. Nothing was lost. {kept_note}")))
        }
        Outcome::Clean | Outcome::Healed => shown,
        Outcome::Lossy => {
            let held_back = " Look through held-back.jsonl there, and give what you want of it to `kindred apply`.";
            let held_back = if report.held_back_commits > 0 { held_back } else { "" };
            bail!(Trouble::RepairedWithLoss(format!(
                "The store works again, and what is listed above may not have been saved. {kept_note}{held_back}"
            )))
        }
    }
}

/// Ends a command that has found damage with status 3, and says what to do next. A failure to print
/// comes first, unless it is a closed pipe, which would turn damage into success.
pub fn fail_if_damaged_or(printed: Result<()>, report: &Report, store: &Path) -> Result<()> {
    let prospect = match report.outcome {
        _ if printed.as_ref().is_err_and(|error| !is_closed_pipe(error)) => return printed,
        Outcome::Clean => return printed,
        Outcome::Healed => "will heal it with no loss",
        Outcome::Lossy => {
            "will make it usable, and may not save everything. A recent backup may have more. If you have a replica, give `--from` on that first repair"
        }
    };
    let owner = Folder::new(Arc::new(OsFileSystem), store).and_then(|folder| owner_stats(&folder));
    let (is_in_use, store) = (owner.is_ok_and(|it| it.is_some()), store.display());
    let first = match is_in_use {
        true => format!(
            "Before you stop its owner, run `kindred scrub {store}`, which heals a log and all that parity can. If damage is left, "
        ),
        false => String::new(),
    };
    bail!(Trouble::DamageFound(format!(
        "The store is damaged. {first}`kindred repair {store}` {prospect}."
    )))
}

pub fn finding_row(finding: &Finding) -> Json {
    let verdict = match finding.verdict {
        Verdict::Normal => "not damage",
        Verdict::Healable => "repair heals it",
        Verdict::Lossy => "may cost data",
    };
    let keys = finding.keys.as_ref().map(KeyBounds::to_string);
    json!({"file": finding.file, "offset": finding.offset, "bytes": finding.bytes, "problem": finding.problem, "keys": keys.unwrap_or_default(), "verdict": verdict})
}

/// What cannot be saved, a sentence at a time.
pub fn losses(report: &Report) -> Vec<String> {
    let range = |Affected { first, last, risk, .. }: &Affected| {
        let risk = if *risk == Risk::Lost {
            "Possibly lost: entities"
        } else {
            "Possibly stale, or back after a delete: entities"
        };
        format!("{risk} in {}", KeyBounds { first: first.clone(), last: last.clone() })
    };
    let commits = |&[first, last]: &[u64; 2]| {
        let [from, to] = [first, last].map(|number| CommitNumber::new(number).time());
        let when = match from.zip(to) {
            Some((at, _)) if first == last => format!(", made at {at}"),
            Some((from, to)) => format!(", made from {from} to {to}"),
            None => String::new(),
        };
        match first == last {
            true => format!("Lost or held back: commit {first}{when}"),
            false => format!("Lost or held back: commits {first} to {last}{when}"),
        }
    };
    let entries = (report.lost_entries > 0).then(|| {
        let entries = counted(report.lost_entries, "entry is", "entries are");
        format!("{entries} unreadable, counting older versions and those of indexes.")
    });
    let ranges = [Risk::Lost, Risk::Stale]
        .into_iter()
        .flat_map(|risk| report.affected.iter().filter(move |range| range.risk == risk));
    let lines =
        entries.into_iter().chain(ranges.map(range)).chain(report.lost_commits.iter().map(commits));
    lines.chain(report.warnings.iter().cloned()).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Verify,
    DryRun,
    Repair,
}

fn show(report: &Report, occasion: Occasion, output: &mut Output) -> Result<()> {
    if !output.is_for_people() {
        let mut json = serde_json::to_value(report)?;
        match occasion {
            Occasion::Verify if report.outcome == Outcome::Healed => {
                json["outcome"] = "healable".into()
            }
            Occasion::Verify => {}
            _ => json["dry_run"] = (occasion == Occasion::DryRun).into(),
        }
        return output.json(&json);
    }
    output.titled("Findings", report.findings.iter().map(finding_row))?;
    if report.outcome == Outcome::Clean {
        return output.say(format_args!("No damage in {}.", ByteSize(report.checked_bytes)));
    }
    if occasion != Occasion::Verify {
        output.say(if occasion == Occasion::DryRun {
            "A repair would:"
        } else {
            "The repair had to:"
        })?;
        report.actions.iter().try_for_each(|action| output.say(format_args!("  - {action}")))?;
    }
    losses(report).iter().try_for_each(|line| output.say(line))
}
