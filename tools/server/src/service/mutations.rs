//! The mutations of a commit: checked first, and then worked out against what the store holds.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kindred_db::{CommitNumber, Db, Key, Properties, Property, Timestamp, Transaction};
use kindred_wire::Code;

use super::paths::Mask;
use super::transforms::Transform;
use super::version::Version;
use super::{index_updates, named, one_of};
use kindred_wire::Scope;
use kindred_wire::limits;
use kindred_wire::mutation::{Base, Operation as Given};
use kindred_wire::{self as wire, OnConflict};
use kindred_wire::{Fault, Result};
use kindred_wire::{invalid, require};

/// Each takes about 2 KiB of memory until it is answered, however small it is.
const MAX_MUTATIONS: usize = 50_000;

const MAX_TRANSFORMS: usize = 500;

/// Each step into an embedded entity takes far more memory than the dot that asks for it.
const MAX_DOTS_IN_MASKS: usize = 200_000;

/// Each mask and each transform rewrites a whole entity, and a commit may do that again and again.
const MAX_REWRITTEN_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Insert,
    Update,
    Upsert,
    Delete,
}

pub(super) struct Mutation<'a> {
    operation: Operation,
    pub key: Key,
    properties: Properties,
    mask: Option<Mask>,
    transforms: Vec<Transform<'a>>,
    base: Option<Version>,
    fails_on_conflict: bool,
}

/// What became of a mutation, whose commit has no number yet.
pub(super) enum Effect {
    Put {
        allocated: Option<Key>,
        transform_results: Vec<Property<'static>>,
    },
    Deleted,
    /// It was left out, since its entity is not at its base version.
    Conflict {
        written_by: Option<CommitNumber>,
    },
}

pub(super) fn parse<'a>(
    scope: Scope<'a>,
    given: &'a [wire::Mutation],
    is_transactional: bool,
) -> Result<Vec<Mutation<'a>>> {
    require!(
        given.len() <= MAX_MUTATIONS,
        "a commit can have at most {MAX_MUTATIONS} mutations; split it up"
    );
    let paths = given.iter().flat_map(|own| &own.property_mask).flat_map(|mask| &mask.paths);
    require!(
        paths.map(|path| path.matches('.').count()).sum::<usize>() <= MAX_DOTS_IN_MASKS,
        "the masks of one commit can have at most {MAX_DOTS_IN_MASKS} dots"
    );
    let parse = |(index, given)| {
        Mutation::parse(scope, given)
            .map_err(|fault| fault.within(format_args!("mutations[{index}]")))
    };
    let mutations: Vec<Mutation<'a>> =
        given.iter().enumerate().map(parse).collect::<Result<_>>()?;
    let mut last = BTreeMap::new();
    for Mutation { key, operation, .. } in
        mutations.iter().filter(|mutation| mutation.key.is_complete())
    {
        let Some(earlier) = last.insert(key, *operation) else { continue };
        require!(is_transactional, "{key} is changed twice, which needs a transaction");
        let was_deleted = earlier == Operation::Delete;
        require!(
            was_deleted || *operation != Operation::Insert,
            "{key} is inserted after it has been written"
        );
        require!(
            !was_deleted || *operation != Operation::Update,
            "{key} is updated after it has been deleted"
        );
    }
    Ok(mutations)
}

impl<'a> Mutation<'a> {
    fn parse(scope: Scope<'a>, given: &'a wire::Mutation) -> Result<Self> {
        let put = |operation, entity: &'a wire::Entity| {
            (operation, entity.key.as_ref(), Some(&entity.properties))
        };
        let (operation, key, members) =
            match one_of(given.operation.as_ref(), "insert, update, upsert and delete")? {
                Given::Insert(entity) => put(Operation::Insert, entity),
                Given::Update(entity) => put(Operation::Update, entity),
                Given::Upsert(entity) => put(Operation::Upsert, entity),
                Given::Delete(key) => (Operation::Delete, Some(&**key), None),
            };
        let key = scope.key(key.ok_or_else(|| invalid("the entity has no key"))?)?;
        limits::check_writable(&key)?;
        require!(
            key.is_complete() || matches!(operation, Operation::Insert | Operation::Upsert),
            "{key} has neither a name nor an id, so it cannot be updated or deleted"
        );
        let transforms = &given.property_transforms;
        require!(
            transforms.is_empty() || operation != Operation::Delete,
            "a delete cannot have transforms"
        );
        require!(
            transforms.len() <= MAX_TRANSFORMS,
            "an entity can have at most {MAX_TRANSFORMS} transforms"
        );

        let base = match given.base {
            Some(Base::BaseVersion(number)) => Some(Version::from_number(number)),
            Some(Base::UpdateTime(time)) => Some(Version::at(time.to_timestamp()?)),
            None => None,
        };
        let on_conflict = named::<OnConflict>(given.conflict_resolution_strategy)?;
        require!(
            base.is_some() || on_conflict == OnConflict::StrategyUnspecified,
            "a conflict resolution strategy needs base_version or update_time"
        );
        let mutation = Self {
            operation,
            properties: members
                .map_or_else(|| Ok(Properties::new()), |members| scope.properties(members))
                .map_err(|fault| fault.within(&key))?,
            key,
            mask: Mask::parse(
                given.property_mask.as_ref().filter(|_| operation != Operation::Delete),
            )?,
            transforms: transforms
                .iter()
                .map(|given| Transform::parse(scope, given))
                .collect::<Result<_>>()?,
            base,
            fails_on_conflict: on_conflict == OnConflict::Fail,
        };
        limits::check_entity(&mutation.key, &mutation.properties).map(|()| mutation)
    }

    fn is_blind(&self) -> bool {
        matches!(self.operation, Operation::Upsert | Operation::Delete)
            && self.mask.is_none()
            && self.base.is_none()
    }

    /// What the entity becomes, given what it is.
    fn applied_to(
        &self,
        current: Option<&Properties>,
        request_time: Timestamp,
        rewritten_bytes: &mut usize,
    ) -> Result<(Option<Cow<'_, Properties>>, Effect)> {
        let key = &self.key;
        match (self.operation, current) {
            (Operation::Delete, _) => return Ok((None, Effect::Deleted)),
            (Operation::Insert, Some(_)) => {
                return Err(Fault::new(
                    Code::AlreadyExists,
                    format_args!("{key} already exists; upsert replaces it"),
                ));
            }
            (Operation::Update, None) => {
                return Err(Fault::new(
                    Code::NotFound,
                    format_args!("{key} does not exist; upsert creates it"),
                ));
            }
            _ => {}
        }
        let mut charge = |properties: &Properties| {
            *rewritten_bytes += properties.size_bytes();
            require!(
                *rewritten_bytes <= MAX_REWRITTEN_BYTES,
                "the masks and transforms would rewrite more than {MAX_REWRITTEN_BYTES} bytes; split the commit up"
            );
            Ok(())
        };
        current.filter(|_| self.mask.is_some()).map_or(Ok(()), &mut charge)?;
        let mut properties = match &self.mask {
            Some(mask) => {
                Cow::Owned(mask.merge(current.unwrap_or(&Properties::new()), &self.properties)?)
            }
            None => Cow::Borrowed(&self.properties),
        };
        let transform = |transform: &Transform<'_>| {
            charge(&properties)?;
            transform.apply(properties.to_mut(), request_time)
        };
        let transform_results = self.transforms.iter().map(transform).collect::<Result<_>>()?;
        if let Cow::Owned(changed) = &properties {
            limits::check_entity(key, changed)?;
        }
        Ok((Some(properties), Effect::Put { allocated: None, transform_results }))
    }
}

/// Gives `tx` what `mutations` come to. Each key is written once, after all have been read. Also counts
/// the index updates, from `db`, so that a blind write stays one.
pub(super) fn stage(
    db: &Db,
    tx: &mut Transaction,
    mutations: &[Mutation<'_>],
    request_time: Timestamp,
) -> Result<(Vec<Effect>, usize)> {
    let mut written = BTreeMap::<&Key, Option<Cow<'_, Properties>>>::new();
    let (mut effects, mut needing_ids, mut rewritten_bytes) = (Vec::new(), Vec::new(), 0);
    for mutation in mutations {
        let key = &mutation.key;
        let stored = if key.is_complete() && !mutation.is_blind() { tx.get(key)? } else { None };
        let written_by = stored.as_ref().map(|entity| entity.version);
        if mutation.base.is_some_and(|base| !base.is_current(written_by)) {
            if mutation.fails_on_conflict {
                let message = format!("{key} is not at the mutation's base version; read it again");
                return Err(Fault::new(Code::FailedPrecondition, message));
            }
            effects.push(Effect::Conflict { written_by });
            continue;
        }
        let current = written.get(key).map_or(stored.as_deref(), Option::as_deref);
        let (properties, effect) =
            mutation.applied_to(current, request_time, &mut rewritten_bytes)?;
        match properties {
            Some(properties) if !key.is_complete() => {
                needing_ids.push((effects.len(), key, properties))
            }
            properties => drop(written.insert(key, properties)),
        }
        effects.push(effect);
    }
    let mut updates = 0;
    for (key, properties) in written {
        // Damage to the old entity is no reason not to replace it.
        updates +=
            index_updates::count(db.get(key).ok().flatten().as_deref(), properties.as_deref());
        match properties {
            Some(properties) => drop(tx.put(key, &properties)?),
            None => tx.delete(key)?,
        }
    }
    // These go last, so that no fresh id is one that the commit itself names.
    for (position, key, properties) in needing_ids {
        updates += index_updates::count(None, Some(&properties));
        if let Effect::Put { allocated, .. } = &mut effects[position] {
            *allocated = Some(tx.put(key, &properties)?);
        }
    }
    Ok((effects, updates))
}

impl Effect {
    pub fn into_result(self, scope: Scope<'_>, commit: CommitNumber) -> wire::MutationResult {
        let mut result = wire::MutationResult::default();
        let version = match self {
            Self::Put { allocated, transform_results } => {
                result.key = allocated.map(|key| scope.wire_key(&key));
                result.transform_results =
                    transform_results.iter().map(|value| scope.wire_value(value)).collect();
                Version::of_entity(commit)
            }
            Self::Deleted => Version::of_absence(commit),
            Self::Conflict { written_by } => {
                result.conflict_detected = true;
                written_by.map_or(Version::of_absence(commit), Version::of_entity)
            }
        };
        wire::MutationResult {
            version: version.number(),
            update_time: version.update_time(),
            ..result
        }
    }
}
