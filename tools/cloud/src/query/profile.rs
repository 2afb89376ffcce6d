//! What is known of the values that a kind has under a property.

use std::collections::HashMap;

use kindred_db::{Collation, Entity, Result, Value};
use kindred_format::entity::EncodedProperties;
use kindred_format::index::Collator;
use kindred_wire::value::Content;
use kindred_wire::{self as wire, Operator};

use super::candidates::{Candidates, Request};
use crate::remote::Reader;
use crate::remote::notes::{self, Forms, Survey};

/// A type whose values Datastore and Kindred put in the same order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Integer,
    Double,
    Timestamp,
    String,
}

impl Type {
    pub fn of(value: &Value<'_>) -> Option<Self> {
        match value {
            Value::Boolean(_) => Some(Self::Boolean),
            Value::Integer(_) => Some(Self::Integer),
            Value::Double(double) if !double.is_nan() => Some(Self::Double),
            Value::Timestamp(_) => Some(Self::Timestamp),
            Value::String(_) => Some(Self::String),
            _ => None,
        }
    }

    pub fn least(self) -> wire::Value {
        const YEAR_ONE: wire::Time = wire::Time { seconds: -62_135_596_800, nanos: 0 };
        wire::Value::from(match self {
            Self::Boolean => Content::BooleanValue(false),
            Self::Integer => Content::IntegerValue(i64::MIN),
            Self::Double => Content::DoubleValue(f64::NEG_INFINITY),
            Self::Timestamp => Content::TimestampValue(YEAR_ONE),
            Self::String => Content::StringValue(String::new()),
        })
    }
}

/// Why Datastore's index on a property cannot serve a query, as words that follow the property's name.
pub type Obstacle = &'static str;

pub const NEGATIVE_ZERO: Obstacle = "has had -0.0, which Datastore may tell from 0.0";

pub struct Profiles {
    reader: Reader,
    /// For all of the kind.
    all: Request,
    forms: HashMap<String, Forms>,
    types: HashMap<String, Result<Type, Obstacle>>,
}

impl Profiles {
    /// Reads the notes on `names`, which are all that it can be asked about.
    pub fn read(reader: &Reader, all: &Request, names: &[&str]) -> Result<Self> {
        let mut noted =
            all.kind.as_ref().map_or(Ok(Vec::new()), |kind| notes::read(reader, kind, names))?;
        // For what came by an import or from another client, one entity has to stand for all.
        if let Some(kind) = all.kind.as_ref().filter(|_| noted.iter().any(Forms::is_empty)) {
            let mut sample = Survey::default();
            let first = Candidates::new(reader.clone(), all.clone(), Vec::new()).next(1)?;
            first.inspect(|(entity, _)| sample.add(&entity.key, entity));
            noted
                .iter_mut()
                .zip(names)
                .for_each(|(forms, name)| *forms |= sample.forms(kind, name));
        }
        let forms = names.iter().map(|name| (*name).to_owned()).zip(noted).collect();
        Ok(Self { reader: reader.clone(), all: all.clone(), forms, types: HashMap::new() })
    }

    pub fn is_natural(&self) -> bool {
        self.reader.remote.collation == Collation::Natural
    }

    pub fn has(&self, name: &str, forms: Forms) -> bool {
        self.forms.get(name).is_none_or(|own| own.intersects(forms))
    }

    /// Whether the index has every value that an equality can match, as Kindred compares it.
    pub fn check_found(&self, name: &str) -> Result<(), Obstacle> {
        if !self.forms.contains_key(name) {
            Err("has no index across kinds")
        } else if self.is_natural() && self.has(name, Forms::UNINDEXED) {
            Err("has had unindexed values")
        } else if self.has(name, Forms::QUANTITY) {
            Err("has had decimals, or times that are no Timestamp, which Datastore cannot compare")
        } else if self.has(name, Forms::OBSCURE_PATH)
            || self.has(name, Forms::ARRAY) && self.has(name, Forms::EMBEDDED)
        {
            Err(
                "has a dot in a name or lies among embedded entities in an array, which not every Datastore searches",
            )
        } else {
            Ok(())
        }
    }

    /// Whether it has every value, and in an order that Datastore's generations agree on.
    pub fn check_listed(&self, name: &str) -> Result<(), Obstacle> {
        self.check_found(name)?;
        if self.has(name, Forms::LONG) {
            Err("has had values of over 1,500 bytes, which Datastore does not index")
        } else if self.has(name, Forms::NEGATIVE_ZERO) {
            Err(NEGATIVE_ZERO)
        } else if self.has(name, Forms::EMBEDDED | Forms::BLOB) {
            Err("has had blobs or embedded entities, which Datastore does not sort as Kindred does")
        } else {
            Ok(())
        }
    }

    /// The one type of all its values but null. The index is in order of type, so its two ends tell.
    pub fn sole_type(&mut self, name: &str) -> Result<Result<Type, Obstacle>> {
        if let Some(known) =
            self.check_listed(name).err().map(Err).or(self.types.get(name).copied())
        {
            return Ok(known);
        }
        let greatest = self.end_of_index(name, true)?;
        let least = if greatest.is_some() { self.end_of_index(name, false)? } else { None };
        let (mut types, forms) = (Vec::new(), self.forms.entry(name.to_owned()).or_default());
        for entity in greatest.iter().chain(&least) {
            let mut count = 0;
            Collator::default().visit_values(entity.properties.body(), name, &mut |value| {
                count += 1;
                *forms |= Forms::of(&value);
                types.extend((value.value != Value::Null).then(|| Type::of(&value.value)));
            });
            if count > 1 {
                *forms |= Forms::ARRAY;
            }
        }
        types.dedup();
        let found = self.check_listed(name).and(match types[..] {
            [] if greatest.is_none() => Err("is in no index, since no entity has an indexed value for it"),
            // With nothing but nulls, any type will do.
            [] => Ok(Type::Boolean),
            [Some(only)] if !self.forms[name].contains(Forms::INTEGER | Forms::TIMESTAMP) => Ok(only),
            [None] => Err("has values that Datastore may not sort as Kindred does"),
            _ => Err("has values of several types, such as integers and doubles, which Datastore sorts otherwise"),
        });
        self.types.insert(name.to_owned(), found);
        Ok(found)
    }

    fn end_of_index(&self, name: &str, is_descending: bool) -> Result<Option<Entity>> {
        let is_not_null =
            wire::Filter::comparing(name, Operator::NotEqual, Content::NullValue(0).into());
        let request = Request {
            filters: Vec::from_iter((!is_descending).then_some(is_not_null)),
            order: vec![wire::PropertyOrder::new(name, is_descending)],
            ..self.all.clone()
        };
        Ok(Candidates::new(self.reader.clone(), request, Vec::new())
            .next(1)?
            .map(|(entity, _)| entity))
    }
}
