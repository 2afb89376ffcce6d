//! Which project an input's entities go into. Queries see only the store's own, in its default database.

use anyhow::Result;
use kindred_db::{Key, Partition, Properties, Property, Value};

use crate::args::Project;

/// Moves an entity into `target`, together with the keys in it that point into its own database.
pub fn relocate(
    key: &Key,
    properties: &mut Properties,
    target: &Project,
    own_project: &str,
) -> Result<Key> {
    let project = if target.id == own_project { "" } else { &target.id };
    let relocation =
        Relocation { from: key.partition(), to: Partition::new(project, &target.database, "")? };
    properties.check()?;
    *properties = relocation.properties(properties)?;
    relocation.key(key)
}

struct Relocation<'a> {
    from: Partition<'a>,
    to: Partition<'a>,
}

impl Relocation<'_> {
    fn key(&self, key: &Key) -> Result<Key> {
        let (own, Self { from, to }) = (key.partition(), self);
        if (own.project(), own.database()) != (from.project(), from.database()) {
            return Ok(key.clone());
        }
        Ok(Key::from_path(
            Partition::new(to.project(), to.database(), own.namespace())?,
            key.path(),
        )?)
    }

    fn properties(&self, properties: &Properties) -> Result<Properties> {
        properties
            .iter()
            .map(|(name, mut it)| self.property(&mut it).map(|()| (name, it)))
            .collect()
    }

    fn property(&self, property: &mut Property<'_>) -> Result<()> {
        match &mut property.value {
            Value::Key(key) => **key = self.key(key)?,
            Value::Array(elements) => elements.iter_mut().try_for_each(|it| self.property(it))?,
            Value::Entity(inner) => {
                inner.key = inner.key.as_ref().map(|key| self.key(key)).transpose()?;
                inner.properties = self.properties(&inner.properties)?;
            }
            _ => {}
        }
        Ok(())
    }
}
