//! Runs GQL.

use anyhow::{Context, Result, bail};
use kindred_db::{Error, Explanation, Gql, Index, Options, Statement};
use serde_json::{Map, json};

use super::advice;
use crate::args::Query;
use crate::exit::WrongUsage;
use crate::formats::json::{Node, plain};
use crate::streams::input;
use crate::streams::output::{Output, harmless, message};

/// How much of a line is shown on each side of a mistake.
const CONTEXT_CHARS: usize = 60;

pub fn run(args: &Query, output: &mut Output) -> Result<()> {
    let Statement { mut query, aggregates, aliases, .. } = statement(args)?;
    if let Some(cursor) = &args.cursor {
        // The first page has dealt with the offset.
        query = query.start_at(cursor.clone()).offset(0);
    }
    let options = args
        .sort_budget
        .map_or_else(Options::new, |size| Options::new().sort_budget_bytes(size.as_u64()));
    let db = options.read_only(true).open(&args.store)?;
    // The first page has given the advice, and damage that the query did not meet is no fault of its.
    let advise = |has_results| {
        if args.cursor.is_none() {
            advice::on_query(&db, &query, &aggregates, has_results)
                .iter()
                .flatten()
                .for_each(message);
        }
    };

    if !aggregates.is_empty() {
        let (values, explanation) = db.explain_aggregate(&query, &aggregates)?;
        let figures = values.into_iter().map(|value| plain::write_value(&value));
        let figures = Map::from_iter(aliases.into_iter().zip(figures));
        advise(false);
        return if args.explain {
            show(&explanation, output)
        } else {
            output.value(&figures.into())
        };
    } else if args.explain {
        let explanation = db.explain(&query)?;
        advise(explanation.results > 0);
        return show(&explanation, output);
    }
    let (mut results, mut is_empty) = (db.query(&query)?, true);
    for entity in &mut results {
        let entity = entity?;
        output.row(plain::write_entity(&entity.key, &entity, !output.is_for_people())?)?;
        is_empty = false;
    }
    output.flush()?;
    advise(!is_empty);
    if results.has_reached_limit() && !is_empty {
        message(format_args!("For any further results: --cursor {}", results.cursor()));
    } else if is_empty && output.is_for_people() {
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
    for (name, text) in
        args.bind.iter().filter(|(_, text)| text.parse::<serde_json::Number>().is_ok())
    {
        message(format_args!(
            "@{name} is text, which no number matches; --bind-json {name}={text} gives the number."
        ));
    }
    for (name, json) in &args.bind_json {
        let value = Node::parse(json).and_then(plain::read_value);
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
