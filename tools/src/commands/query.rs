//! Runs GQL.

use anyhow::{Context, Result, bail};
use kindred_db::internals::preview;
use kindred_db::{
    Change, Cursor, Entity, Error, Explanation, Gql, Index, Options, Results, Statement,
};
use kindred_format::entity::quantity::is_rounded;
use serde_json::json;

use super::history::offering_undo;
use super::results::{Found, Printer};
use super::{advice, snapshot};
use crate::args::{Query, QueryFormat};
use crate::exit::WrongUsage;
use crate::formats::json::{Node, plain};
use crate::formats::table::Header;
use crate::streams::input;
use crate::streams::output::{Output, counted, harmless, message};

/// How much of a line is shown on each side of a mistake.
const CONTEXT_CHARS: usize = 60;

/// The query, with its figures and its cursor, and what is to be done to its results.
pub fn given_query(args: &Query) -> Result<(kindred_db::Query, Option<Change>)> {
    let Statement { mut query, aggregates, aliases, change, .. } = statement(args)?;
    query = aliases.iter().zip(aggregates).fold(query, |query, (name, it)| query.figure(name, it));
    if let Some(cursor) = &args.cursor {
        // The first page has dealt with the offset.
        query = query.start_at(cursor.clone()).offset(0);
    }
    Ok((query, change))
}

pub fn past_tense(change: &Change) -> &'static str {
    if *change == Change::delete() { "deleted" } else { "updated" }
}

pub fn run(args: &Query, output: &mut Output) -> Result<()> {
    let (query, change) = given_query(args)?;
    let options = args
        .sort_budget
        .map_or_else(Options::new, |size| Options::new().sort_budget_bytes(size.as_u64()));
    let writes = change.is_some() && !args.dry_run && !args.explain;
    if writes && args.at.point.is_some() {
        bail!(WrongUsage(
            "the past cannot be changed; leave --at out, or see `kindred revert`".into()
        ));
    }
    let db = options.create(false).read_only(!writes).open(&args.store)?;
    let store = snapshot(&db, &args.at)?;
    let project = store.settings().project.clone().unwrap_or_default();
    let mut printer = Printer { format: args.format, columns: Vec::new(), project, output };
    // The first page has given the advice, and damage that the query did not meet is no fault of its.
    let advise = |has_results| {
        if args.cursor.is_none() {
            advice::on_query(&store, &query, change.as_ref(), has_results)
                .iter()
                .flatten()
                .for_each(message);
        }
    };

    let parts = query.parts();
    let has_one_row = parts.group_by.is_empty() && !parts.figures.is_empty();
    if args.explain {
        let explanation = store.explain(&query)?;
        advise(explanation.results > 0 && !has_one_row);
        show(&explanation, printer.output)
    } else if let Some(change) = change.as_ref().filter(|_| writes) {
        let notes = advice::on_query(&store, &query, Some(change), false)?;
        notes.iter().for_each(message);
        if !notes.is_empty() && !args.force && store.count(query.clone().limit(1))? > 0 {
            bail!("that looks like a mistake, so nothing was changed; give --force if it is meant");
        }
        // It would keep the space of what is deleted from being freed.
        drop(store);
        let count = offering_undo(&db, || Ok(db.change(&query, change)?), |&count| count > 0)?;
        db.clone().close()?;
        printer.output.value(&json!({past_tense(change): count}))
    } else if has_one_row || !parts.group_by.is_empty() {
        let rows = store.rows(&query)?;
        printer.columns = rows.columns().to_vec();
        let count = printer.print(rows.map(|row| Ok((None, row?))))?;
        advise(count > 0 && !has_one_row);
        Ok(())
    } else {
        let next_page = |results: &Results| results.has_reached_limit().then(|| results.cursor());
        print_entities(
            (|| store.query(&query), next_page),
            &query,
            change.as_ref(),
            &mut printer,
            advise,
        )
    }
}

/// Prints the results, or what `change` would make of them. `run` gives the same each time.
pub fn print_entities<R: Iterator<Item = kindred_db::Result<Entity>>>(
    (run, next_page): (impl Fn() -> kindred_db::Result<R>, fn(&R) -> Option<Cursor>),
    query: &kindred_db::Query,
    change: Option<&Change>,
    printer: &mut Printer<'_>,
    advise: impl Fn(bool),
) -> Result<()> {
    let shown = |found: kindred_db::Result<Entity>| -> Result<Found> {
        let Entity { key, properties, .. } = found?;
        let changed = change.map(|change| preview(change, &key, &properties)).transpose()?;
        Ok((Some(key), changed.flatten().unwrap_or(properties)))
    };
    printer.columns = query.parts().selection.unwrap_or_default().to_vec();
    if printer.columns.is_empty() && printer.format == Some(QueryFormat::Csv) {
        let mut header = Header::default();
        run()?.try_for_each(|found| header.add(&shown(found)?.1))?;
        printer.columns = header.into_columns();
    }
    let mut results = run()?;
    let count = printer.print(results.by_ref().map(shown))?;
    advise(count > 0 && change.is_none());
    if let Some(change) = change {
        message(format_args!(
            "{} would be {}. Nothing was changed.",
            counted(count, "entity", "entities"),
            past_tense(change)
        ));
    } else if let Some(cursor) = next_page(&results).filter(|_| count > 0) {
        message(format_args!("For any further results: --cursor {cursor}"));
    } else if count == 0 && printer.output.is_for_people() {
        message("No results.");
    }
    Ok(())
}

fn statement(args: &Query) -> Result<Statement> {
    let text = match args.gql.as_str() {
        "-" => input::read_all(std::io::stdin()).context("standard input")?,
        text => text.to_owned(),
    };
    let mut gql =
        args.namespace.iter().fold(Gql::new(&text), |gql, namespace| gql.namespace(namespace));
    gql = args.bind.iter().fold(gql, |gql, (name, value)| gql.bind(name, value));
    let is_decimal =
        |name: &str| text.to_lowercase().contains(&format!("decimal(@{name})").to_lowercase());
    let numbers = args.bind.iter().filter(|(_, text)| text.parse::<serde_json::Number>().is_ok());
    for (name, text) in numbers.filter(|(name, _)| !is_decimal(name)) {
        message(format_args!(
            "@{name} is text, which no number matches; --bind-json {name}={text} gives the number."
        ));
    }
    for (name, json) in &args.bind_json {
        let value = Node::parse(json).and_then(|node| match node.has_double(is_rounded) {
            true => bail!("a double cannot hold this number; give fewer digits, or use --bind and DECIMAL(@{name})"),
            false => plain::read_value(node),
        });
        gql = gql.bind(
            name,
            value.map_err(|error| WrongUsage(format!("--bind-json {name}: {error:#}")))?,
        );
    }
    match gql.parse() {
        Err(error @ Error::InvalidGql { offset, .. }) => {
            point_at(&text, offset);
            bail!(WrongUsage(error.to_string()))
        }
        outcome => Ok(outcome?),
    }
}

fn point_at(text: &str, offset: usize) {
    let (before, after) = text.split_at(offset);
    let before = before.rsplit('\n').next().unwrap_or_default();
    let before = String::from_iter(
        before.chars().skip(before.chars().count().saturating_sub(CONTEXT_CHARS)),
    );
    let after =
        String::from_iter(after.lines().next().unwrap_or_default().chars().take(CONTEXT_CHARS));
    let [before, after] =
        [before, after].map(|part| harmless(&part.replace('\t', " ")).into_owned());
    message(format_args!("{before}{after}"));
    message(format_args!("{}^", " ".repeat(unicode_width::UnicodeWidthStr::width(&*before))));
}

fn show(explanation: &Explanation, output: &mut Output) -> Result<()> {
    if output.is_for_people() {
        explanation.to_string().lines().try_for_each(|line| output.say(line))?;
        if !explanation.indexes_to_add.is_empty() {
            output.say("`kindred index add STORE KIND PROPERTY…` creates one without the file.")?;
        }
        return Ok(());
    }
    let names = |indexes: &[Index]| Vec::from_iter(indexes.iter().map(Index::to_string));
    let wanted = &explanation.indexes_to_add;
    output.json(&json!({
        "plan": explanation.plan,
        "indexes_used": names(&explanation.indexes_used),
        "index_entries_read": explanation.index_entries_read,
        "entities_read": explanation.entities_read,
        "sort_bytes": explanation.sort_bytes,
        "results": explanation.results,
        "indexes_to_add": names(wanted),
        "index_yaml": (!wanted.is_empty()).then(|| crate::formats::index_file::write(wanted)),
    }))
}
