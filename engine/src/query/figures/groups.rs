//! Gathers a query's results into groups, and gives those in order.
//!
//! One table holds each group under its codes, and after it the different values that are being counted.
//! When that outgrows the budget its last entries are dropped, and another pass over the results finds them again.

use std::collections::BTreeMap;

#[cfg(feature = "internals")]
use kindred_format::entity::EncodedProperties;
use kindred_format::entity::{Body, Properties, Property, Value, quantity};
use kindred_format::index::{Collator, code};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::limits::MAX_ENTITY_INDEX_ENTRIES;

use super::tally::{Aggregate, Tally};
use crate::query::compile::Slots;
use crate::query::mixture::Forms;
use crate::query::run::{MAX_PASSES, without_lost_indexes};
use crate::query::{Execution, Explanation, Purpose, Query, Source, invalid};
use crate::{Collation, Error, Result};

/// An entry's share of a B-tree whose nodes are two thirds full, and of the allocator's own bytes.
const ENTRY_OVERHEAD_BYTES: usize = size_of::<(Box<[u8]>, Entry)>() * 3 / 2 + 16;

enum Entry {
    Group(Box<Group>),
    /// One more value for the figure of this number.
    Distinct(usize),
}

struct Group {
    /// What it is grouped by, under no names.
    values: Vec<Properties>,
    tallies: Box<[Tally]>,
}

impl Group {
    fn count_another(&mut self, figure: usize) {
        if let Tally::Count(count) = &mut self.tallies[figure] {
            *count += 1;
        }
    }
}

impl Entry {
    fn size_bytes(&self, key: &[u8]) -> usize {
        let Self::Group(group) = self else { return ENTRY_OVERHEAD_BYTES + key.len() };
        let values =
            group.values.iter().map(|value| size_of::<Properties>() + 16 + value.size_bytes());
        let tallies = group.tallies.iter().map(|tally| size_of::<Tally>() + tally.heap_bytes());
        2 * ENTRY_OVERHEAD_BYTES + key.len() + values.chain(tallies).sum::<usize>()
    }
}

pub(super) struct Groups {
    query: Query,
    source: Source,
    table: Table,
    /// The group whose different values are being counted.
    current: Option<Box<Group>>,
    passes: u64,
    pub explanation: Explanation,
}

struct Table {
    by: Vec<(String, Forms)>,
    figures: Vec<(Aggregate, Forms)>,
    /// The store's says which values there are. They are always compared naturally.
    seeing: Collator,
    comparing: Collator,
    is_for_server: bool,
    entries: BTreeMap<Box<[u8]>, Entry>,
    /// This pass keeps the entries from the first on and, once it has dropped any, below the second.
    window: (Box<[u8]>, Option<Box<[u8]>>),
    budget_bytes: u64,
    size_bytes: usize,
    peak_bytes: usize,
    key: Vec<u8>,
    code: Vec<u8>,
}

impl Groups {
    /// With nothing to group `by`, there is always one group.
    pub fn new(
        query: &Query,
        by: &[String],
        figures: Vec<Aggregate>,
        source: Source,
        budget_bytes: u64,
    ) -> Result<Self> {
        let seeing = Collator::of(&source.moment.view.settings);
        let (table, query) = Table::new(query, by, figures, seeing, budget_bytes)?;
        let explanation = table.execution(&query, &source)?.explain();
        let mut groups = Self { query, source, table, current: None, passes: 0, explanation };
        groups.rewind();
        Ok(groups)
    }

    /// Starts again from the first group.
    pub fn rewind(&mut self) {
        self.table.entries.clear();
        (self.table.window.1, self.current, self.passes) = (Some(Box::default()), None, 0);
    }

    /// The values of the next group, and then its figures.
    pub fn next(&mut self) -> Result<Option<Vec<Property<'static>>>> {
        let finished = loop {
            match self.table.entries.pop_first() {
                Some((_, Entry::Group(group))) => match self.current.replace(group) {
                    None => {}
                    finished => break finished,
                },
                Some((_, Entry::Distinct(figure))) => {
                    self.current.iter_mut().for_each(|group| group.count_another(figure));
                }
                None => match self.table.window.1.take() {
                    Some(start) => self.read_from(start)?,
                    None => break self.current.take(),
                },
            }
        };
        Ok(finished.map(|group| {
            let values = group.values.iter().filter_map(|value| value.property(""));
            let tallies = group.tallies.iter().zip(&self.table.figures);
            let figures = tallies.map(|(tally, (aggregate, _))| tally.figure(aggregate));
            values.map(Property::into_owned).chain(figures).collect()
        }))
    }

    fn read_from(&mut self, start: Box<[u8]>) -> Result<()> {
        self.passes += 1;
        if self.passes > MAX_PASSES {
            return Err(Error::SortTooLarge {
                budget_bytes: self.table.budget_bytes,
                indexes: Vec::new(),
            });
        }
        let Self { query, source, table, passes, .. } = self;
        table.window.0 = start;
        let execution = without_lost_indexes(|| {
            let mut execution = table.execution(query, source)?;
            table.entries.clear();
            (table.window.1, table.size_bytes) = (None, 0);
            if table.by.is_empty() && *passes == 1 {
                table.key.clear();
                table.start_group(Vec::new());
            }
            execution.for_each(|key, _, body| table.add(key, body)).map(|()| execution)
        })?;
        let mut read = execution.explain();
        read.entities_read += self.explanation.entities_read;
        read.index_entries_read += self.explanation.index_entries_read;
        read.sort_bytes += table.peak_bytes as u64;
        self.explanation = read;
        Ok(())
    }
}

/// Figures about entities that come from outside any store, in one pass.
#[cfg(feature = "internals")]
pub struct Figures(Table);

#[cfg(feature = "internals")]
impl Figures {
    /// Also gives the query for the entities to add.
    pub fn new(
        query: &Query,
        figures: &[Aggregate],
        collation: Collation,
    ) -> Result<(Self, Query)> {
        let seeing = Collator { collation, project: None };
        let (mut table, query) = Table::new(query, &[], figures.to_vec(), seeing, 512 << 20)?;
        table.start_group(Vec::new());
        Ok((Self(table), query))
    }

    /// Takes in one result of that query.
    pub fn add(&mut self, entity: &crate::Entity) -> Result<()> {
        self.0.add(entity.key.encoded(), entity.body())
    }

    /// The value of each figure.
    pub fn finish(self) -> Result<Vec<Value<'static>>> {
        let Table { mut entries, figures, window, budget_bytes, .. } = self.0;
        let (Some((_, Entry::Group(mut group))), None) = (entries.pop_first(), window.1) else {
            return Err(Error::SortTooLarge { budget_bytes, indexes: Vec::new() });
        };
        for entry in entries.values() {
            if let Entry::Distinct(figure) = entry {
                group.count_another(*figure);
            }
        }
        let tallies = group.tallies.iter().zip(&figures);
        Ok(tallies.map(|(tally, (aggregate, _))| tally.figure(aggregate).value).collect())
    }
}

impl Table {
    /// Also gives the query for the entities that it is about.
    fn new(
        query: &Query,
        by: &[String],
        figures: Vec<Aggregate>,
        seeing: Collator,
        budget_bytes: u64,
    ) -> Result<(Self, Query)> {
        let mut names =
            by.iter().map(String::as_str).chain(figures.iter().flat_map(Aggregate::property));
        names.try_for_each(|name| Slots::default().of(name).map(drop))?;
        let mut query = query.without_figures();
        if let Some(selection) = query.selection.as_ref().filter(|_| !query.is_for_server) {
            let mut needed = figures.iter().flat_map(Aggregate::property);
            if let Some(name) = needed.find(|name| !selection.iter().any(|own| own == name)) {
                return Err(invalid(format!("a figure needs `{name}`, so select that too")));
            }
        }
        let enough =
            |own: &Aggregate| if let Aggregate::CountUpTo(most) = own { *most } else { u64::MAX };
        let enough = figures.iter().map(enough).max().filter(|&it| it < u64::MAX && by.is_empty());
        query.limit = query.limit.into_iter().chain(enough).min();

        let mut forms = Forms::default();
        forms.settle(seeing.is_natural(), true);
        let table = Self {
            by: by.iter().map(|name| (name.clone(), forms)).collect(),
            figures: figures.into_iter().map(|figure| (figure, forms)).collect(),
            comparing: Collator { collation: Collation::Natural, ..seeing.clone() },
            seeing,
            is_for_server: query.is_for_server,
            entries: BTreeMap::new(),
            window: Default::default(),
            // The execution has as much again, to keep from giving an entity twice.
            budget_bytes: budget_bytes / 2,
            size_bytes: 0,
            peak_bytes: 0,
            key: Vec::new(),
            code: Vec::new(),
        };
        Ok((table, query))
    }

    fn execution(&self, query: &Query, source: &Source) -> Result<Box<Execution>> {
        let is_counting =
            self.by.is_empty() && self.figures.iter().all(|(own, _)| own.property().is_none());
        let purpose = if is_counting { Purpose::Counting } else { Purpose::Summing };
        Execution::new(query, source.clone(), self.budget_bytes, purpose)
    }

    /// Adds the entity under the stored key `entity` to each of its groups.
    #[inline]
    fn add(&mut self, entity: &[u8], body: Body<'_>) -> Result<()> {
        self.key.clear();
        let mut has_several = false;
        for (name, forms) in &mut self.by {
            let start = self.key.len();
            self.seeing.visit_values(body, name, &mut |value| {
                has_several |= self.key.len() > start;
                forms.add_value(&value);
                self.comparing.put(&mut self.key, &value);
            });
            self.key.extend((self.key.len() == start).then_some(code::NULL));
            forms.check(entity, name)?;
        }
        if !has_several && self.tally(entity, body, true)? {
            return Ok(());
        }
        self.add_to_each(entity, body)
    }

    /// An entity is in the group of each different element of an array.
    #[inline(never)]
    fn add_to_each(&mut self, entity: &[u8], body: Body<'_>) -> Result<()> {
        let choices_of = |(name, _): &(String, Forms)| {
            let mut choices = BTreeMap::new();
            self.seeing.visit_values(body, name, &mut |value| {
                let mut code = Vec::new();
                self.comparing.put(&mut code, &value);
                choices.entry(code).or_insert(value);
            });
            if choices.is_empty() {
                vec![(vec![code::NULL], Value::Null.into())]
            } else {
                Vec::from_iter(choices)
            }
        };
        let choices = Vec::from_iter(self.by.iter().map(choices_of));
        let count = choices.iter().fold(1usize, |count, own| count.saturating_mul(own.len()));
        if count > choices.iter().map(Vec::len).fold(MAX_ENTITY_INDEX_ENTRIES, usize::max) {
            return Err(invalid(format!(
                "the arrays of {} put it in more than {MAX_ENTITY_INDEX_ENTRIES} groups; group by fewer of them",
                name_of(entity)
            )));
        }
        for mut combination in 0..count {
            self.key.clear();
            let mut values = Vec::with_capacity(choices.len());
            for own in &choices {
                let (code, value) = &own[combination % own.len()];
                combination /= own.len();
                self.key.extend_from_slice(code);
                values.push(Properties::from([("", value.clone())]));
            }
            if is_within(&self.window, &self.key) && !self.entries.contains_key(&self.key[..]) {
                self.start_group(values);
            }
            self.tally(entity, body, false)?;
        }
        Ok(())
    }

    fn start_group(&mut self, values: Vec<Properties>) {
        let tallies = self.figures.iter().map(|(aggregate, _)| Tally::new(aggregate)).collect();
        let entry = Entry::Group(Group { values, tallies }.into());
        self.size_bytes += entry.size_bytes(&self.key);
        self.entries.insert(self.key[..].into(), entry);
    }

    /// Adds the entity to the group of `key`. With `may_be_new`, it says `false` if that has yet to be started.
    #[inline]
    fn tally(&mut self, entity: &[u8], body: Body<'_>, may_be_new: bool) -> Result<bool> {
        let Self { seeing, comparing, code, size_bytes, .. } = self;
        let mut tallies = match self.entries.get_mut(&self.key[..]) {
            Some(Entry::Group(group)) => group.tallies.iter_mut(),
            _ if may_be_new && is_within(&self.window, &self.key) => return Ok(false),
            _ => Default::default(),
        };
        let mut counts_distinct = false;
        for (aggregate, forms) in &mut self.figures {
            let (tally, name) = match (tallies.next(), &*aggregate) {
                (_, Aggregate::CountDistinct(_)) => {
                    counts_distinct = true;
                    continue;
                }
                (Some(Tally::Count(count)), Aggregate::Count | Aggregate::CountUpTo(_)) => {
                    *count += 1;
                    continue;
                }
                (Some(tally), _) => (tally, aggregate.property().unwrap_or_default()),
                (None, _) => continue,
            };
            let (earlier_bytes, mut misfit) = (tally.heap_bytes(), None);
            seeing.visit_values(body, name, &mut |value| match (&mut *tally, &value.value) {
                (_, Value::Null) => {}
                (Tally::Count(count), _) => *count += 1,
                (Tally::Sum(sum), Value::Timestamp(time)) if self.is_for_server => {
                    sum.add(&time.unix_micros().into());
                }
                (Tally::Sum(_), Value::String(_) | Value::Entity(_)) if self.is_for_server => {}
                (Tally::Sum(sum), _) => {
                    if !sum.add(&value) {
                        misfit = Some(value);
                    }
                }
                (Tally::Extreme(extreme), _) => {
                    code.clear();
                    forms.add_value(&value);
                    comparing.put(code, &value);
                    extreme.add(code, value);
                }
            });
            *size_bytes = *size_bytes + tally.heap_bytes() - earlier_bytes;
            forms.check(entity, name)?;
            if let Some(value) = misfit.filter(|_| seeing.is_natural() && !self.is_for_server) {
                return Err(no_number(entity, name, &value));
            }
        }
        if counts_distinct {
            self.add_distinct(entity, body)?;
        }
        self.keep_to_budget();
        Ok(true)
    }

    fn add_distinct(&mut self, entity: &[u8], body: Body<'_>) -> Result<()> {
        let (group_len, key) = (self.key.len(), &mut self.key);
        for (figure, (aggregate, forms)) in self.figures.iter_mut().enumerate() {
            let Aggregate::CountDistinct(name) = aggregate else { continue };
            self.seeing.visit_values(body, name, &mut |value| {
                forms.add_value(&value);
                key.extend((figure as u32).to_be_bytes());
                self.comparing.put(key, &value);
                if value.value != Value::Null
                    && is_within(&self.window, key)
                    && !self.entries.contains_key(&key[..])
                {
                    self.size_bytes += Entry::Distinct(figure).size_bytes(key);
                    self.entries.insert(key[..].into(), Entry::Distinct(figure));
                }
                key.truncate(group_len);
            });
            forms.check(entity, name)?;
        }
        Ok(())
    }

    #[inline]
    fn keep_to_budget(&mut self) {
        while self.size_bytes as u64 > self.budget_bytes
            && self.entries.len() > 1
            && let Some((key, entry)) = self.entries.pop_last()
        {
            self.size_bytes -= entry.size_bytes(&key);
            self.window.1 = Some(key);
        }
        self.peak_bytes = self.peak_bytes.max(self.size_bytes);
    }
}

fn is_within((start, end): &(Box<[u8]>, Option<Box<[u8]>>), key: &[u8]) -> bool {
    **start <= *key && end.as_ref().is_none_or(|end| *key < **end)
}

fn name_of(entity: &[u8]) -> String {
    Key::from_encoded(entity).map(|key| key.to_string()).unwrap_or_default()
}

#[cold]
fn no_number(entity: &[u8], name: &str, value: &Property<'_>) -> Error {
    let kind = Key::from_encoded(entity).map(|key| key.kind().to_owned()).unwrap_or_default();
    let way_out = match value.value.as_str() {
        Some(text) if quantity::spells_number(text) => format!(
            "convert it with Db::backfill, or with: UPDATE `{kind}` SET `{name}` = DECIMAL(`{name}`)"
        ),
        _ => format!("a filter such as `{name}` > -1e300 keeps only numbers"),
    };
    let (entity, found) = (name_of(entity), value.value.type_name());
    invalid(format!(
        "`{name}` of {entity} is of the type {found}, and cannot be added up; {way_out}"
    ))
}
