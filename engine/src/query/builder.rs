//! A query as the caller states it. Nothing is checked until it is run.

use kindred_format::index::KEY_PROPERTY;
use kindred_format::key::{Key, Partition};
use serde::Serialize;

use super::{Aggregate, Choice, Cursor, Filter, Op};
use crate::record::Direction;

/// Which entities to find, and in what order. Run it with [`Db::query`](crate::Db::query).
///
/// Every query works without an index, and gives the same results with one. A missing property
/// acts as null, except under [`Collation::Datastore`](crate::Collation::Datastore).
///
/// Results follow the sort orders, and then the key. With no sort order, they follow the properties
/// that have an inequality.
///
/// - Selected properties sort after the sort orders and before the key. They, and the properties with an
///   inequality, go in order of name.
/// - The property `a.b` is both `b` in the embedded entities under `a`, and a property of that very name.
/// - An empty array acts as a missing property. Null is a value, so it can be compared with and listed for `IN`.
/// - `!=`, `NOT IN` and `LIKE` are inequalities. Both zeros are equal, and so are all NaNs.
/// - An entity comes once, however many of its elements match, unless the query selects that array. Selected
///   values keep their types.
/// - The offset applies after the cursor and before the limit. A sort with a limit holds only the limit and the
///   offset in memory.
/// - Under Datastore's collation, a decimal compares as the nearest double.
/// - The kinds `__namespace__`, `__kind__` and `__property__` list what they do in Datastore. The last reads the
///   whole namespace.
/// - A long scan that keeps few entities uses up to four threads.
///
/// ```
/// # use kindred_db::{Db, Key, Op, Properties, Query};
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// let alice = Key::name("Customer", "alice")?;
/// for (id, total) in [(1, 8.0), (2, 19.5), (3, 12.0)] {
///     db.put(&alice.child_id("Order", id)?, &Properties::new().with("total", total))?;
/// }
///
/// let big = Query::kind("Order").ancestor(&alice).filter("total", Op::Gt, 10);
/// let largest = db.query(big.clone().order_by_desc("total").limit(1))?.next().unwrap()?;
/// assert_eq!(largest.key.as_id(), Some(2));
/// assert_eq!(db.count(big)?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a query does nothing until a store runs it"]
pub struct Query {
    pub(super) kind: Option<String>,
    /// The project, database and namespace, if the caller has named them.
    pub(super) partition: Option<[String; 3]>,
    pub(super) filters: Vec<Filter>,
    pub(super) order: Vec<(String, Direction)>,
    /// `None` for whole entities.
    pub(super) selection: Option<Vec<String>>,
    pub(super) distinct_on: Vec<String>,
    pub(super) offset: u64,
    pub(super) limit: Option<u64>,
    pub(super) start: Option<Cursor>,
    pub(super) end: Option<Cursor>,
    pub(crate) choice: Choice,
    pub(super) grouping: Option<Box<Grouping>>,
    /// For the server: it keeps to Datastore, and so sums timestamps and refuses no mix of types.
    pub(crate) is_for_server: bool,
    /// Whether it is run through a handle that is bound to its namespace.
    pub(super) is_confined: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Grouping {
    pub by: Vec<String>,
    pub figures: Vec<(String, Aggregate)>,
    pub having: Vec<Filter>,
}

fn owned(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

impl Query {
    /// All entities of `kind`.
    pub fn kind(kind: &str) -> Self {
        Self { kind: Some(kind.to_owned()), ..Self::kindless() }
    }

    /// All entities, of any kind.
    pub fn kindless() -> Self {
        Self {
            kind: None,
            partition: None,
            filters: Vec::new(),
            order: Vec::new(),
            selection: None,
            distinct_on: Vec::new(),
            offset: 0,
            limit: None,
            start: None,
            end: None,
            choice: Choice::Best,
            grouping: None,
            is_for_server: false,
            is_confined: false,
        }
    }

    /// Looks in `namespace`. Otherwise a query looks in that of its ancestor or its key filters, and
    /// failing that in the default one.
    pub fn namespace(self, namespace: &str) -> Self {
        let [project, database, _] = self.partition.unwrap_or_default();
        Self { partition: Some([project, database, namespace.to_owned()]), ..self }
    }

    /// Looks in a namespace of another project or database.
    pub fn partition(self, partition: Partition<'_>) -> Self {
        let texts = [partition.project(), partition.database(), partition.namespace()];
        Self { partition: Some(texts.map(str::to_owned)), ..self }
    }

    /// Keeps the entity under `ancestor` and its descendants. The ancestor need not exist.
    pub fn ancestor(self, ancestor: &Key) -> Self {
        self.matching(Filter::comparing(KEY_PROPERTY, Op::HasAncestor, ancestor))
    }

    /// Keeps the direct children of `parent`, which need not exist.
    pub fn parent(self, parent: &Key) -> Self {
        self.matching(Filter::comparing(KEY_PROPERTY, Op::HasParent, parent))
    }

    /// Keeps the entities whose `property` compares so with `value`. The property may be a dotted
    /// path into embedded entities, or `__key__`. The value can be of any type that a model's field can.
    pub fn filter(self, property: &str, op: Op, value: impl Serialize) -> Self {
        self.matching(Filter::new(property, op, value))
    }

    /// Keeps the entities that `filter` matches.
    pub fn matching(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// Sorts by `property`, or `__key__`, after any earlier sort orders. An array sorts by its least
    /// element that the filters match.
    pub fn order_by(mut self, property: &str) -> Self {
        self.order.push((property.to_owned(), Direction::Forward));
        self
    }

    /// The same from the greatest down. Entities with equal values still come in rising key order.
    pub fn order_by_desc(mut self, property: &str) -> Self {
        self.order.push((property.to_owned(), Direction::Backward));
        self
    }

    /// Gives entities without their properties or versions.
    pub fn keys_only(self) -> Self {
        Self { selection: Some(Vec::new()), ..self }
    }

    /// Gives only `properties`, with a result for each distinct element of an array. They follow the
    /// sort orders as further ones, in order of name. A missing property stays missing.
    pub fn select(self, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { selection: Some(owned(properties)), ..self }
    }

    /// Keeps the first result for each combination of values of `properties`, which must come before
    /// any other sort orders.
    pub fn distinct_on(self, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { distinct_on: owned(properties), ..self }
    }

    /// Has [`Db::rows`](crate::Db::rows) give a row for each combination of values of `properties`, in
    /// their order. Sort orders, the selection, the offset and the limit then apply to those rows.
    ///
    /// ```
    /// # use kindred_db::{Aggregate, Db, Key, Op, Properties, Query};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// for (status, total) in [("paid", 8), ("open", 5), ("paid", 12)] {
    ///     db.put(&Key::incomplete("Order")?, &Properties::new().with("status", status).with("total", total))?;
    /// }
    /// let takings = Query::kind("Order")
    ///     .group_by(["status"])
    ///     .figure("takings", Aggregate::Sum("total".into()))
    ///     .having("takings", Op::Gt, 1)
    ///     .order_by_desc("takings");
    /// let best = db.rows(takings)?.next().unwrap()?;
    /// assert_eq!((best.get_str("status"), best.get_i64("takings")), (Some("paid"), Some(20)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn group_by(mut self, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.grouping.get_or_insert_default().by = owned(properties);
        self
    }

    /// Adds the column `name` to each [group's](Self::group_by) row. With no groups there is one row,
    /// about all the results.
    pub fn figure(mut self, name: &str, aggregate: Aggregate) -> Self {
        self.grouping.get_or_insert_default().figures.push((name.to_owned(), aggregate));
        self
    }

    /// Keeps the [groups](Self::group_by) whose `column` compares so with `value`.
    pub fn having(mut self, column: &str, op: Op, value: impl Serialize) -> Self {
        self.grouping.get_or_insert_default().having.push(Filter::new(column, op, value));
        self
    }

    /// Passes over the first `count` results. They are still read: to page, use a cursor.
    pub fn offset(self, count: u64) -> Self {
        Self { offset: count, ..self }
    }

    /// Gives at most `count` results.
    pub fn limit(self, count: u64) -> Self {
        Self { limit: Some(count), ..self }
    }

    /// Starts where [`Results::cursor`](crate::Results::cursor) stood.
    pub fn start_at(self, cursor: Cursor) -> Self {
        Self { start: Some(cursor), ..self }
    }

    /// Ends where [`Results::cursor`](crate::Results::cursor) stood.
    pub fn end_at(self, cursor: Cursor) -> Self {
        Self { end: Some(cursor), ..self }
    }

    /// The query as a handle that is bound to `namespace` runs it, unless it names another.
    pub(crate) fn confined_to(&self, namespace: &str) -> Option<Self> {
        let is_own = |[_, database, own]: &[String; 3]| {
            database.is_empty() && (own.is_empty() || own == namespace)
        };
        let confined = || Self { is_confined: true, ..self.clone() }.namespace(namespace);
        self.partition.as_ref().is_none_or(is_own).then(confined)
    }

    pub(crate) fn kind_name(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    pub(crate) fn has_figures(&self) -> bool {
        self.grouping.is_some()
    }

    /// The query for the entities that this one's figures are about.
    pub(super) fn without_figures(&self) -> Self {
        let mut query = self.clone();
        if query.grouping.take().is_some_and(|grouping| !grouping.by.is_empty()) {
            (query.selection, query.offset, query.limit) = (None, 0, None);
            query.order.clear();
        }
        query.selection.take_if(|selection| selection.iter().all(|name| name == KEY_PROPERTY));
        query
    }
}
