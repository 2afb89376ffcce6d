//! Binds a handle to one namespace. Every key, range and query passes through here on its way in.

use std::borrow::Cow;
use std::sync::Arc;

use kindred_format::catalog::Settings;
use kindred_format::key::{EncodedKey, Key, Partition, stored};
use kindred_format::space;

use super::Db;
use crate::record::KeyRange;
use crate::{Error, Query, Result, rules};

/// The namespace of a handle, or none for one that reaches the whole store.
#[derive(Clone, Default)]
pub(crate) struct Confinement(Option<Arc<str>>);

impl Db {
    /// A handle that reaches only `namespace`, as do its transactions and snapshots.
    ///
    /// It takes a key or a query that names no namespace to mean its own, and the keys that it gives carry
    /// that. It refuses any other namespace, and whatever concerns them all: backups, settings, indexes and
    /// reserved ids.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Properties, Query};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let (acme, globex) = (db.in_namespace("acme")?, db.in_namespace("globex")?);
    /// let order = acme.put(&Key::id("Order", 1)?, &Properties::new())?;
    /// assert_eq!(order.namespace(), "acme");
    /// assert_eq!(globex.count(Query::kind("Order"))?, 0);
    /// assert!(globex.get(&order).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn in_namespace(&self, namespace: &str) -> Result<Self> {
        let (own, mut bound) = (self.confinement.namespace(namespace)?, self.clone());
        Partition::new("", "", own)?;
        bound.confinement = Confinement(Some(own.into()));
        Ok(bound)
    }
}

impl Confinement {
    #[inline]
    pub fn is_bound(&self) -> bool {
        self.0.is_some()
    }

    #[cold]
    fn refusal(&self, target: impl ToString) -> Error {
        let namespace = self.0.as_deref().unwrap_or_default().to_owned();
        Error::OutsideNamespace { namespace, target: target.to_string() }
    }

    /// Fails for a bound handle, since `target` belongs to all namespaces.
    pub fn require_whole_store(&self, target: &str) -> Result<()> {
        if self.is_bound() { Err(self.refusal(target)) } else { Ok(()) }
    }

    /// `key` as the store holds it: without the store's own project id, and in the handle's namespace.
    #[inline]
    pub fn key<'a>(&self, settings: &Settings, key: &'a Key) -> Result<Cow<'a, Key>> {
        let local = settings.project.as_deref().and_then(|project| key.relative_to(project));
        let local = local.map_or(Cow::Borrowed(key), Cow::Owned);
        match &self.0 {
            None => Ok(local),
            Some(namespace) => self.confine(local, namespace),
        }
    }

    #[inline(never)]
    fn confine<'a>(&self, key: Cow<'a, Key>, namespace: &str) -> Result<Cow<'a, Key>> {
        let own = Partition::new("", "", namespace)?;
        match key.partition() {
            partition if partition == own => Ok(key),
            partition if partition == Partition::DEFAULT => Ok(Cow::Owned(key.in_partition(own))),
            _ => Err(self.refusal(&key)),
        }
    }

    /// The same for a key that must name an entity, whether or not it could be written.
    #[inline]
    pub fn complete_key<'a>(&self, settings: &Settings, key: &'a Key) -> Result<Cow<'a, Key>> {
        rules::check_complete(key).and_then(|()| self.key(settings, key))
    }

    /// The same for a key, perhaps still without its id, under which an entity is to be put.
    #[inline]
    pub fn writable_key<'a>(&self, settings: &Settings, key: &'a Key) -> Result<Cow<'a, Key>> {
        let key = self.key(settings, key)?;
        if key.may_break_a_naming_rule() {
            rules::check_names(settings.rules, &key)?;
        }
        Ok(key)
    }

    pub fn namespace<'a>(&'a self, named: &'a str) -> Result<&'a str> {
        match self.0.as_deref() {
            Some(own) if named.is_empty() || named == own => Ok(own),
            Some(_) => Err(self.refusal(format_args!("the namespace {named:?}"))),
            None => Ok(named),
        }
    }

    /// The stored keys of the namespace that `named` means.
    pub fn keys_of(&self, named: &str) -> Result<KeyRange> {
        Ok(KeyRange::prefixed(&stored::partition_prefix(Partition::new(
            "",
            "",
            self.namespace(named)?,
        )?)))
    }

    /// The stored keys of all the entities that the handle reaches.
    pub fn all_keys(&self) -> Result<KeyRange> {
        if self.is_bound() { self.keys_of("") } else { Ok(KeyRange::prefixed(&[space::ENTITIES])) }
    }

    #[inline]
    pub fn query<'a>(&self, query: &'a Query) -> Result<Cow<'a, Query>> {
        let Some(namespace) = &self.0 else { return Ok(Cow::Borrowed(query)) };
        query
            .confined_to(namespace)
            .map(Cow::Owned)
            .ok_or_else(|| self.refusal("the query's namespace"))
    }
}
