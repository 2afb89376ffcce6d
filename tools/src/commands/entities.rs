//! Commands on single entities and subtrees.

use anyhow::{Context, Error, Result, bail};
use kindred_db::internals::{check_put, unless_lost};
use kindred_db::{Key, Properties, Remedy, Rules};
use serde_json::json;

use super::history::offering_undo;
use super::sample::note_on_absent_kind;
use super::{open_existing, open_if_present, open_read_only, select, snapshot};
use crate::args::{Delete, Get, Put, Scan};
use crate::formats::Form;
use crate::formats::json::{Node, Record, plain};
use crate::keys;
use crate::streams::input;
use crate::streams::output::{Output, message};

/// What `put` has been given.
pub fn given_entity(args: &Put) -> Result<(Key, Properties, Form)> {
    let namespace = args.namespace.name.as_deref();
    let key = keys::argument(&args.key, namespace)?;
    let text = match args.properties.as_str() {
        "-" => input::read_all(std::io::stdin()).context("standard input")?,
        text => text.to_owned(),
    };
    let Record { key: own_key, properties, form, .. } = Record::read(Node::parse(&text)?, "")?;
    if form == Form::Exact {
        bail!(
            "this is an entity in Datastore's form, and put takes plain JSON; give it to `kindred import` or `kindred apply`"
        );
    }
    if let Some(own_key) = own_key
        && keys::in_namespace(own_key.clone(), namespace)? != key
    {
        bail!("the JSON has the key {own_key}, which is not {key}; remove its \"__key__\"");
    }
    Ok((key, properties, form))
}

pub fn put(args: &Put, output: &mut Output) -> Result<()> {
    let (key, mut properties, form) = given_entity(args)?;
    let db = match open_if_present(args.target.options(), &args.target.store)? {
        Some(db) => db,
        None => check_put(Rules::default(), &key, &properties)
            .and_then(|()| args.target.options().open(&args.target.store))?,
    };
    check_put(db.settings()?.rules, &key, &properties)?;
    keys::adopt_project(&db, key.partition().project())?;
    if let Some(stored) =
        key.is_complete().then(|| unless_lost(db.get(&key))).transpose()?.flatten()
    {
        properties = form.complete(properties, &stored)?;
    }
    let key = db.put(&key, &properties)?;
    // The entity is stored by now, so its key is printed even if closing fails.
    output.value(&key.to_string().into()).and(db.close().map_err(Into::into))
}

pub fn get(args: &Get, output: &mut Output) -> Result<()> {
    let key = keys::complete_argument(&args.entity.key, args.entity.namespace.name.as_deref())?;
    let db = open_read_only(&args.entity.store)?;
    let store = snapshot(&db, &args.at)?;
    let entity = store
        .get(&keys::locate(&store, key.clone())?)?
        .with_context(|| format!("{key} was not found"))?;
    output.value(&plain::write_entity(&entity.key, &entity, !output.is_for_people())?)
}

pub fn delete(args: &Delete, output: &mut Output) -> Result<()> {
    let namespace = args.namespace.name.as_deref();
    let Some(key) = &args.key else {
        return delete_all(args, namespace.unwrap_or_default(), output);
    };
    let key = keys::complete_argument(key, namespace)?;
    let db = open_existing(&args.target)?;
    let key = keys::locate(&db.snapshot()?, key)?;
    let delete = || match args.tree {
        true => db.delete_tree(&key),
        false => match db.get(&key) {
            Ok(None) => Ok(0),
            // One that is lost may be there.
            found => unless_lost(found).and_then(|_| db.delete(&key)).map(|()| 1),
        },
    };
    let deleted = offering_undo(&db, || Ok(delete()?), |&count| count > 0)?;
    if !args.tree && db.scan_tree(&key)?.next().is_some_and(|found| found.is_ok()) {
        message(format_args!("The descendants of {key} stay; --tree deletes them too."));
    }
    db.close()?;
    output.value(&json!({"deleted": deleted}))
}

fn delete_all(args: &Delete, namespace: &str, output: &mut Output) -> Result<()> {
    let db = open_existing(&args.target)?;
    let delete = || match &args.kind {
        Some(kind) => db.delete_kind(namespace, kind),
        None => db.delete_namespace(namespace),
    };
    let explain = |error: kindred_db::Error| match error.remedy() {
        Remedy::FixCall => Error::from(error),
        _ => Error::from(error)
            .context("some entities may be deleted, and the same command deletes the rest"),
    };
    let deleted = offering_undo(&db, || delete().map_err(explain), |&count| count > 0)?;
    db.close()?;
    match (deleted, &args.kind) {
        (0, Some(kind)) => message(note_on_absent_kind(kind)),
        (0, None) => message(format_args!("No entity has the namespace {namespace:?}.")),
        _ => {}
    }
    output.value(&json!({"deleted": deleted}))
}

pub fn scan(args: &Scan, output: &mut Output) -> Result<()> {
    let db = open_read_only(&args.selection.store)?;
    let mut scan = select(&args.selection, &snapshot(&db, &args.selection.at)?)?;
    let entities = std::iter::from_fn(|| if args.reverse { scan.next_back() } else { scan.next() });
    for entity in entities.take(args.limit.unwrap_or(usize::MAX)) {
        let entity = entity?;
        output.row(plain::write_entity(&entity.key, &entity, !output.is_for_people())?)?;
    }
    Ok(())
}
