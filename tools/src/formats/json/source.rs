//! JSON in either form, as an input.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail};
use kindred_db::{Property, Value};
use kindred_format::entity::quantity::{self, DECIMAL};
use serde_json::Value as Json;

use super::node::{InProperty, Shape};
use super::{KEY, Node, Objects, Record, plain, types};
use crate::formats::{
    FieldOptions, Form, KeyRule, Names, Origin, Place, Precedent, Source, Take, Type,
};
use crate::streams::input::Input;
use crate::streams::output::{listed, quoted_start};

/// What `--records` is given for an object that is itself the record.
const WHOLE: &str = ".";

/// A file of objects, each of which is a record or holds some.
pub struct JsonSource {
    input: Input,
    /// The member with the records.
    records: Option<String>,
    reader: RecordReader,
}

struct RecordReader {
    rule: KeyRule,
    fields: FieldOptions,
    /// The names in flags that no record has had yet.
    unmet: BTreeSet<String>,
    /// That of the records so far.
    form: Option<Form>,
    origin: Option<Origin>,
}

impl JsonSource {
    /// Records without a key get one by `rule`. In JSON Lines, no object is taken for a wrapper.
    pub fn new(
        input: Input,
        is_lines: bool,
        (records, fields): (Option<&str>, &FieldOptions),
        rule: &KeyRule,
        precedent: &Precedent,
    ) -> Self {
        let declared = BTreeSet::from_iter(fields.types.iter().map(|(name, _)| name.clone()));
        let is_declared =
            |name: &Option<String>| name.as_ref().is_some_and(|name| declared.contains(name));
        let renamed = fields.rename.iter().map(|(name, _)| name);
        let unmet = declared
            .iter()
            .chain(&fields.skip)
            .chain(renamed)
            .chain(&rule.parent)
            .cloned()
            .collect();
        let rule = rule.beside(precedent, [&rule.key, &rule.parent].map(is_declared));
        let reader = RecordReader { rule, fields: fields.clone(), unmet, form: None, origin: None };
        Self { input, records: records.or(is_lines.then_some(WHOLE)).map(String::from), reader }
    }
}

impl RecordReader {
    fn read(
        &mut self,
        node: Node<'_>,
        own_project: &str,
        place: Place,
        take: Take<'_>,
    ) -> Result<()> {
        let Self { fields: FieldOptions { types, skip, rename }, unmet, .. } = self;
        let read_member =
            |name: &mut Cow<'_, str>, node: Node<'_>, description: Option<&mut Json>| {
                let given = name.to_string();
                if let Some((_, new)) = rename.iter().find(|(old, _)| *old == given) {
                    *name = new.clone().into();
                }
                let is_named = |wanted: &String| *wanted == given || **wanted == **name;
                unmet.retain(|wanted| !is_named(wanted));
                let declared = types.iter().find(|(wanted, _)| is_named(wanted)).map(|it| it.1);
                let is_skipped = skip.iter().any(is_named);
                match (description, declared) {
                    (Some(description), _) if is_skipped => *description = Json::Null,
                    (Some(description), Some(declared)) => {
                        *description = types::beside(description, declared)
                    }
                    _ => {}
                }
                let value = read_as(node, declared);
                match is_skipped {
                    true => Ok(value.unwrap_or(Value::Null.into())),
                    false => plain::check_name(name).and(value),
                }
            };
        let record = match types.is_empty() && skip.is_empty() && rename.is_empty() {
            true => Record::read(node, own_project),
            false => Record::read_with(node, own_project, read_member),
        };
        let Record { key, mut properties, form, origin } = record.map_err(with_way_out)?;
        match &mut self.form {
            Some(all) => all.join(form),
            None => self.form = Some(form),
        }
        self.origin = self.origin.take().or(origin);
        let (key, has_parent) =
            key.map_or_else(|| self.rule.apply(&properties), |key| Ok((key, false)))?;
        self.rule.parent.as_ref().filter(|_| has_parent).map(|name| self.unmet.remove(name));
        for name in &self.fields.skip {
            properties.remove(self.fields.renamed(name));
        }
        take(place, key, properties)
    }

    /// The way to the records, if `object` may be no more than a wrapper around them.
    fn wrapped(&self, object: Node<'_>) -> Option<String> {
        let members = object
            .object()
            .ok()
            .filter(|it| it.get(KEY).is_none() && !super::datastore::is_entity(it))?;
        let is_named = |name: &str| {
            self.rule
                .key
                .iter()
                .flat_map(|key| key.split(','))
                .any(|key| key.eq_ignore_ascii_case(name))
        };
        let members =
            Some(members.into_vec()).filter(|all| !all.iter().any(|(name, _)| is_named(name)))?;
        let lists_objects = |node: Node<'_>| {
            node.text()
                .strip_prefix('[')
                .is_some_and(|rest| rest.trim_start().starts_with(['{', '[', ']']))
        };
        let inner = |(name, node): &(Cow<'_, str>, Node<'_>)| match node.object() {
            Ok(inner) => inner
                .into_vec()
                .into_iter()
                .find(|it| lists_objects(it.1))
                .map(|it| format!("{name}.{}", it.0)),
            Err(_) => lists_objects(*node).then(|| name.to_string()),
        };
        let has_only_objects =
            members.len() > 1 && members.iter().all(|(_, node)| node.shape() == Shape::Object);
        let listed = members
            .iter()
            .find_map(inner)
            .map(|name| format!("--records '{name}' if that is a list of them"));
        listed.or(has_only_objects
            .then(|| "it to jq -c 'to_entries[] | {key} + .value' if its members are those".into()))
    }
}

fn read_as(node: Node<'_>, declared: Option<Type>) -> Result<Property<'static>> {
    match (declared, node.shape()) {
        (None, _) | (_, Shape::Null) => Ok(plain::read_value(node)?.into()),
        (Some(Type::String), shape) if shape != Shape::String => Ok(node.text().to_owned().into()),
        (Some(Type::Double), Shape::Number) => Ok(node.double()?.into()),
        (Some(Type::Decimal), Shape::Number) if quantity::is_decimal(node.text()) => {
            Ok(quantity::marked(node.text().to_owned(), DECIMAL))
        }
        (Some(wanted), Shape::Array) if wanted != Type::Json => {
            Ok(Value::Array(node.elements(|element| read_as(element, declared))?).into())
        }
        (Some(wanted), _) => types::convert(&plain::read_value(node)?, wanted)
            .with_context(|| format!("{} is not of the type {wanted}", quoted_start(node.text()))),
    }
}

fn with_way_out(error: anyhow::Error) -> anyhow::Error {
    let Some(InProperty(name)) = error.downcast_ref() else { return error };
    let way_out = match plain::check_name(name) {
        Ok(()) => format!("--type '{name}=string' keeps its JSON as text"),
        Err(_) => format!("--rename '{name}=NAME' gives it another name"),
    };
    anyhow!("{error:#}; {way_out}, and --skip '{name}' leaves it out")
}

/// The member of `object` that has the name or the dotted path `path`.
fn member<'a>(object: Node<'a>, path: &str) -> Result<Node<'a>> {
    let members = object.object()?;
    let within =
        || path.split_once('.').and_then(|(first, rest)| member(members.get(first)?, rest).ok());
    members.get(path).or_else(within).with_context(|| {
        format!(
            "there is no member {} for --records, only {}",
            quoted_start(path),
            listed(&Vec::from_iter(members.names()))
        )
    })
}

impl Source for JsonSource {
    fn read(&mut self, own_project: &str, take: Take<'_>) -> Result<()> {
        let (mut objects, mut count) = (Objects::new(self.input.text(Some("Checking"))?), 0u64);
        // Only an object that no other follows may be a wrapper.
        let (mut wrapped, mut element) = (None, 0);
        let outcome = objects.for_each(|place, node| {
            count += 1;
            match self.records.as_deref() {
                Some(path) if path != WHOLE => {
                    element = 0;
                    let read = |record| {
                        element += 1;
                        self.reader.read(record, own_project, Place(place.0, element), take)
                    };
                    return member(node, path)?.elements(read).map(drop);
                }
                None if count == 1 && place.1 == 0 => wrapped = self.reader.wrapped(node),
                _ => wrapped = None,
            }
            self.reader.read(node, own_project, place, take)
        });
        let place = Place(objects.place.0, objects.place.1.max(element));
        drop(objects);
        if let Some(way_in) = wrapped {
            bail!(
                "{} starts with an object that may be one record, or hold the records; give {way_in}, or --records {WHOLE} for the whole",
                self.input.name
            );
        }
        outcome.with_context(|| self.describe(place))?;
        match self.reader.unmet.first().filter(|_| count > 0) {
            Some(name) => bail!(
                "no record in {} has the property {} that a flag names",
                self.input.name,
                quoted_start(name)
            ),
            None => Ok(()),
        }
    }

    fn describe(&self, Place(line, element): Place) -> String {
        match element {
            0 => format!("{}, line {line}", self.input.name),
            _ => format!("{}, line {line}, element {element}", self.input.name),
        }
    }

    fn form(&self) -> Form {
        let RecordReader { form, fields, .. } = &self.reader;
        let mut form = form.clone().unwrap_or(Form::Plain(Names::default()));
        if let Form::Plain(names) = &mut form {
            names
                .declared
                .extend(fields.types.iter().map(|(name, _)| fields.renamed(name).clone()));
        }
        form
    }

    fn origin(&self) -> Option<&Origin> {
        self.reader.origin.as_ref()
    }
}
