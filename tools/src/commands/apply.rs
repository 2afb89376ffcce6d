//! Commits each line of standard input as one transaction.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use kindred_db::internals::{transact_numbered, unless_lost};
use kindred_db::{CommitNumber, Db, Key, Properties, Transaction};
use kindred_format::key::EncodedKey;

use crate::args::Apply;
use crate::exit::Unfinished;
use crate::formats::Form;
use crate::formats::json::{Node, Record, plain};
use crate::keys;
use crate::streams::input;
use crate::streams::output::Output;

pub fn run(args: &Apply, output: &mut Output) -> Result<()> {
    let db = args.target.options().open(&args.target.store)?;
    input::for_each_line("standard input", std::io::stdin(), |line| {
        let commit = apply_line(&db, line, args.namespace.name.as_deref())?;
        output.value(&commit.get().into()).and_then(|()| output.flush()).context(Unfinished)
    })?;
    Ok(db.close()?)
}

struct Changes {
    puts: Vec<(Key, Properties, Form)>,
    deletes: Vec<Key>,
}

fn read_changes(line: &str, namespace: Option<&str>, own_project: &str) -> Result<Changes> {
    let read_put = |node| {
        let Record { key, properties, form, .. } = Record::read(node, own_project)?;
        Ok((
            keys::in_namespace(key.context("an entity to put needs a \"__key__\"")?, namespace)?,
            properties,
            form,
        ))
    };
    let read_delete = |node| keys::in_namespace(plain::read_key(node)?, namespace);
    let mut members = Node::parse(line)?.object()?;
    let puts = members.take("put", |node| node.elements(read_put))?;
    let deletes = members.take("delete", |node| node.elements(read_delete))?;
    // The lines of `changes`, and those that a repair holds back, say which commit each was.
    members.take("commit", |_| Ok(()))?;
    members.take("time", |_| Ok(()))?;
    members.finish("a line, which is {\"put\":[entities],\"delete\":[keys]},")?;
    Ok(Changes { puts: puts.unwrap_or_default(), deletes: deletes.unwrap_or_default() })
}

fn apply_line(db: &Db, line: &str, namespace: Option<&str>) -> Result<CommitNumber> {
    let known_project = db.settings()?.project;
    let mut changes = read_changes(line, namespace, known_project.as_deref().unwrap_or_default())?;
    let mut named = changes.puts.iter().map(|(key, ..)| key).chain(&changes.deletes);
    let with_project = named.find(|key| !key.partition().project().is_empty());
    if let Some(key) = with_project.filter(|_| known_project.is_none()).cloned() {
        // A project id is set for good, so the line is first tried as it would be afterwards.
        let mut trial = read_changes(line, namespace, key.partition().project())?;
        for named in trial.puts.iter_mut().map(|(key, ..)| key).chain(&mut trial.deletes) {
            *named = named.relative_to(key.partition().project()).unwrap_or_else(|| named.clone());
        }
        stage(&mut db.begin()?, &trial)?;
        if keys::adopt_project(db, key.partition().project())?.is_some() {
            changes = trial;
        }
    }
    Ok(transact_numbered(db, false, |tx| stage(tx, &changes))?.1)
}

fn stage(tx: &mut Transaction, changes: &Changes) -> Result<()> {
    let deleted: BTreeSet<&Key> = changes.deletes.iter().collect();
    if let Some((key, ..)) = changes.puts.iter().find(|(key, ..)| deleted.contains(key)) {
        bail!("{key} is both put and deleted; use a line for each");
    }
    tx.delete_many(&changes.deletes)?;
    // A key that is put twice takes its types from the store both times.
    let read = |(key, _, form): &(Key, _, Form)| match key.is_complete() && *form != Form::Exact {
        true => unless_lost(tx.get(key)),
        false => Ok(None),
    };
    let stored: Vec<_> = changes.puts.iter().map(read).collect::<Result<_, _>>()?;
    for ((key, properties, form), stored) in changes.puts.iter().zip(stored) {
        match stored {
            Some(stored) => tx.put(key, &form.complete(properties.clone(), &stored)?)?,
            None => tx.put(key, properties)?,
        };
    }
    Ok(())
}
