//! Makes a row of each group, and filters, sorts and limits those as a query does entities.

use kindred_format::CommitNumber;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::index::Collator;

use super::groups::Groups;
use crate::query::builder::Grouping;
use crate::query::compile::{Compiled, Slots};
use crate::query::cursor::Gap;
use crate::query::evaluate::Evaluator;
use crate::query::run::{Held, Sorter};
use crate::query::{Explanation, Query, Source, invalid};
use crate::{Collation, Error, Result};

pub(crate) struct Summary {
    /// The names of a row's values, in the order that was asked for.
    pub columns: Vec<String>,
    groups: Groups,
    /// Those of a group's values and figures.
    names: Vec<String>,
    /// What is asked of the rows, each of which has its number for a path.
    arrangement: Compiled,
    evaluator: Evaluator,
    number: u64,
    /// `None` if the rows keep the order of the groups.
    sorter: Option<Sorter>,
    budget_bytes: u64,
    floor: Gap,
    offset: u64,
    /// How many more rows are wanted, with those that the offset passes over.
    wanted: u64,
    given: u64,
}

impl Summary {
    pub fn new(query: &Query, source: Source, budget_bytes: u64) -> Result<Self> {
        let Grouping { by, figures, having } =
            query.grouping.as_deref().cloned().unwrap_or_default();
        let (figure_names, aggregates): (Vec<_>, Vec<_>) = figures.into_iter().unzip();
        let (names, mut known) = ([&by[..], &figure_names].concat(), Slots::default());
        for (place, name) in names.iter().enumerate() {
            if known.of(name)?.0 != place {
                return Err(invalid(format!("two columns are named {name:?}")));
            }
        }
        let mut of_rows = Query { filters: having, ..Query::kindless() };
        if !by.is_empty() {
            if query.start.is_some() || query.end.is_some() || !query.distinct_on.is_empty() {
                return Err(invalid(
                    "groups take neither cursors nor DISTINCT; page with an offset",
                ));
            }
            (of_rows.offset, of_rows.limit) = (query.offset, query.limit);
            of_rows.order.clone_from(&query.order);
            of_rows.selection.clone_from(&query.selection);
        }
        let (columns, is_sorted) = (of_rows.selection.take(), !of_rows.order.is_empty());
        let columns = columns.unwrap_or_else(|| names.clone());
        let settings = &source.moment.view.settings;
        let collator = Collator { collation: Collation::Natural, ..Collator::of(settings) };
        let arrangement = Compiled::new(&of_rows, collator)?;
        let named = of_rows.order.iter().map(|(name, _)| name).chain(&arrangement.slots.names);
        if let Some(stray) = named.chain(&columns).find(|name| known.find(name).is_none()) {
            return Err(invalid(format!(
                "a group has no one value of `{stray}`; group by it too, or take a figure of it, such as MIN"
            )));
        }
        let sorter_bytes = if is_sorted { budget_bytes / 3 } else { 0 };
        Ok(Self {
            columns,
            groups: Groups::new(query, &by, aggregates, source, budget_bytes - sorter_bytes)?,
            names,
            evaluator: Evaluator::new(&arrangement),
            arrangement,
            number: 0,
            sorter: is_sorted.then(|| Sorter::new(sorter_bytes)),
            budget_bytes,
            floor: Gap::default(),
            offset: of_rows.offset,
            wanted: of_rows.limit.map_or(u64::MAX, |limit| limit.saturating_add(of_rows.offset)),
            given: 0,
        })
    }

    pub fn next(&mut self) -> Result<Option<Properties>> {
        while self.wanted > 0 {
            let row = if self.sorter.is_some() { self.next_sorted() } else { self.next_kept() };
            let Some(row) =
                row.map_err(|error| super::of_whole_budget(error, self.budget_bytes))?
            else {
                break;
            };
            self.wanted -= 1;
            match self.offset.checked_sub(1) {
                Some(rest) => self.offset = rest,
                None => {
                    self.given += 1;
                    return Ok(Some(row));
                }
            }
        }
        self.wanted = 0;
        Ok(None)
    }

    /// The next row that passes the filters, on which the evaluator then stands.
    fn next_kept(&mut self) -> Result<Option<Properties>> {
        while let Some(values) = self.groups.next()? {
            let row = Properties::from_iter(self.names.iter().zip(values));
            self.number += 1;
            self.evaluator.read(&self.arrangement, &[], row.body())?;
            let path = self.number.to_be_bytes();
            if self.evaluator.evaluate(&self.arrangement, &path).is_ok()
                && !self.evaluator.rows.is_empty()
            {
                let is_asked_for =
                    |(name, _): &(&str, _)| self.columns.iter().any(|own| own == name);
                return Ok(Some(row.iter().filter(is_asked_for).collect()));
            }
        }
        Ok(None)
    }

    fn next_sorted(&mut self) -> Result<Option<Properties>> {
        let Some(mut sorter) = self.sorter.take() else { return Ok(None) };
        if sorter.is_empty() && (self.number == 0 || sorter.take_overflow()) {
            self.groups.rewind();
            self.number = 0;
            while let Some(row) = self.next_kept()? {
                let position = self.evaluator.position(&self.evaluator.rows[0]);
                if !self.floor.is_above(position) && sorter.would_keep(position, self.wanted) {
                    let content = Some(Box::new((CommitNumber::ZERO, row)));
                    sorter.insert(
                        position,
                        Held { identifying_bytes: position.len(), content },
                        self.wanted,
                    );
                }
                if sorter.needs_too_many_passes(self.wanted) {
                    return Err(Error::SortTooLarge {
                        budget_bytes: self.budget_bytes,
                        indexes: Vec::new(),
                    });
                }
            }
        }
        let first = sorter.pop_first();
        self.sorter = Some(sorter);
        Ok(first.and_then(|(position, held)| {
            self.floor.move_after(&position);
            Some(held.content?.1)
        }))
    }

    pub fn explain(&self) -> Explanation {
        let mut explanation =
            Explanation { results: self.given, ..self.groups.explanation.clone() };
        explanation.plan.push(format!("work out {}", self.names.join(", ")));
        if let Some(sorter) = &self.sorter {
            explanation.plan.push("sort the groups".into());
            explanation.sort_bytes += sorter.peak_bytes as u64;
        }
        explanation
    }
}
