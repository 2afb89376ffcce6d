//! `get`, `put`, `delete` and `query` on Cloud Datastore.

use anyhow::{Context, Result, bail};
use kindred_cloud::{Results, Store};
use kindred_db::internals::{check_change, without_figures};
use kindred_db::{Change, Key, Properties};
use serde_json::json;

use super::entities::given_entity;
use super::query::{given_query, past_tense, print_entities};
use super::results::Printer;
use super::sample::note_on_absent_kind;
use crate::args::{Delete, Get, Put, Query};
use crate::exit::WrongUsage;
use crate::formats::json::plain;
use crate::keys;
use crate::streams::output::{Output, message};

const KEYS_PER_COMMIT: usize = 500;

fn refuse(flags: &[(&str, bool)]) -> Result<()> {
    match flags.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => {
            bail!(WrongUsage(format!("{flag} works only on a store of this machine")))
        }
        None => Ok(()),
    }
}

pub fn put(args: &Put, output: &mut Output) -> Result<()> {
    refuse(&[("--write-buffer", args.target.write_buffer.is_some())])?;
    let (key, properties, form) = given_entity(args)?;
    let key = Store::open(&args.target.store)?.transact(|tx| {
        anyhow::Ok(match key.is_complete().then(|| tx.get(&key)).transpose()?.flatten() {
            Some(stored) => tx.put(&key, &form.complete(properties.clone(), &stored)?)?,
            None => tx.put(&key, &properties)?,
        })
    })?;
    output.value(&key.to_string().into())
}

pub fn get(args: &Get, output: &mut Output) -> Result<()> {
    refuse(&[("--at", args.at.point.is_some())])?;
    let key = keys::complete_argument(&args.entity.key, args.entity.namespace.name.as_deref())?;
    let entity = Store::open(&args.entity.store)?
        .get(&key)?
        .with_context(|| format!("{key} was not found"))?;
    output.value(&plain::write_entity(&entity.key, &entity, !output.is_for_people())?)
}

pub fn delete(args: &Delete, output: &mut Output) -> Result<()> {
    refuse(&[("--write-buffer", args.target.write_buffer.is_some())])?;
    let namespace = args.namespace.name.as_deref();
    let key = args.key.as_ref().map(|key| keys::complete_argument(key, namespace)).transpose()?;
    let store = Store::open(&args.target.store)?;
    let deleted = match key {
        Some(key) if args.tree => store.delete_tree(&key)?,
        Some(key) => {
            let was_there = store.transact(|tx| {
                tx.get(&key).and_then(|found| tx.delete(&key).map(|()| found.is_some()))
            })?;
            if store
                .query(kindred_db::Query::kindless().ancestor(&key).keys_only().limit(1))?
                .count()
                > 0
            {
                message(format_args!("The descendants of {key} stay; --tree deletes them too."));
            }
            was_there.into()
        }
        None => delete_all(&store, args.kind.as_deref(), namespace.unwrap_or_default())?,
    };
    output.value(&json!({"deleted": deleted}))
}

fn delete_all(store: &Store, kind: Option<&str>, namespace: &str) -> Result<u64> {
    let all =
        kind.map_or_else(kindred_db::Query::kindless, kindred_db::Query::kind).namespace(namespace);
    check_change(&Change::delete(), &all)?;
    let (mut page, mut deleted) = (all.keys_only().limit(KEYS_PER_COMMIT as u64), 0);
    loop {
        let mut results = store.query(&page)?;
        let keys: Vec<Key> =
            results.by_ref().map(|found| found.map(|it| it.key)).collect::<Result<_, _>>()?;
        store
            .delete_many(&keys)
            .context("some entities may be deleted, and the same command deletes the rest")?;
        deleted += keys.len() as u64;
        if keys.len() < KEYS_PER_COMMIT {
            kind.filter(|_| deleted == 0).map(note_on_absent_kind).into_iter().for_each(message);
            return Ok(deleted);
        }
        page = page.start_at(results.cursor());
    }
}

pub fn query(args: &Query, output: &mut Output) -> Result<()> {
    refuse(&[
        ("--at", args.at.point.is_some()),
        ("--explain", args.explain),
        ("--sort-budget", args.sort_budget.is_some()),
    ])?;
    let (query, change) = given_query(args)?;
    // The checks for a likely mistake need a sample of a local store.
    if change.is_some() && !args.dry_run && !args.force {
        bail!(
            "on Datastore a change is not checked for mistakes and cannot be reverted; look at it with --dry-run, and make it with --force"
        );
    }
    let store = Store::open(&args.store)?;
    let project = store.project()?.unwrap_or_default();
    let mut printer = Printer { format: args.format, columns: Vec::new(), project, output };
    let parts = query.parts();
    if let Some(change) = change.as_ref().filter(|_| !args.dry_run) {
        printer.output.value(&json!({past_tense(change): store.change(&query, change)?}))
    } else if parts.group_by.is_empty() && !parts.figures.is_empty() {
        let (names, aggregates): (Vec<_>, Vec<_>) = parts.figures.iter().cloned().unzip();
        let figures = store.aggregate(without_figures(&query)?, &aggregates)?;
        let row = Properties::from_iter(names.iter().zip(figures));
        printer.columns = names;
        printer.print([Ok((None, row))].into_iter()).map(drop)
    } else {
        let (run, next_page) =
            (store.snapshot()?, |it: &Results| it.has_reached_limit().then(|| it.cursor()));
        let advise = |has_results: bool| {
            let (Some(kind), false) = (parts.kind, has_results) else { return };
            let all = kindred_db::Query::kind(kind)
                .namespace(args.namespace.as_deref().unwrap_or_default());
            if run(&all.keys_only().limit(1)).is_ok_and(|mut found| found.next().is_none()) {
                message(note_on_absent_kind(kind));
            }
        };
        print_entities((|| run(&query), next_page), &query, change.as_ref(), &mut printer, advise)
    }
}
