//! Commits, and ids.

use std::collections::HashSet;

use kindred_db::internals::errors::{outcome_unknown, unsupported, unusable};
use kindred_db::internals::{Condition, Expectation, Write, check_complete, check_put};
use kindred_db::{CommitNumber, Error, Key, Properties, Result, Rules};
use kindred_format::entity::marks;
use kindred_wire::commit_request::TransactionSelector;
use kindred_wire::limits::{self, MAX_REQUEST_BYTES};
use kindred_wire::mutation::Operation;
use kindred_wire::{self as wire, Code, Wire};
use prost::Message;

use super::notes::Survey;
use super::transport::Repeat;
use super::{Remote, malformed, version};

const IDS_PER_REQUEST: usize = 1000;

/// Datastore allocates no others, and its emulator fails to reserve them.
const ALLOCATED_IDS: std::ops::Range<i64> = 1..3 << 51;

/// As many as a local store gives in one call.
const MAX_ALLOCATED_IDS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Atomicity {
    AllOrNone,
    /// Some writes may be made and others not, which costs Datastore less.
    OneByOne,
}

/// One write of a commit.
pub(super) struct Mutation {
    pub key: Key,
    pub operation: Operation,
}

impl Remote {
    /// Checks `write` as a local store would, and gives its key as results have it.
    pub(super) fn check(&self, write: &Write<'_>) -> Result<Key> {
        if write.properties.is_none() || write.expects.is_some_and(|it| it != Expectation::Absent) {
            check_complete(write.key)?;
        }
        write
            .properties
            .map_or(Ok(()), |properties| check_put(Rules::Modern, write.key, properties))?;
        self.own_key(write.key)
    }

    /// Fails if the entity is beyond Datastore's limits.
    pub fn encode(&self, key: &Key, properties: &Properties) -> Result<wire::Entity> {
        let plain = marks::set_aside(properties).map_err(|cause| wire::invalid(cause).within(key));
        let plain = plain.and_then(|plain| limits::check_entity(key, &plain).map(|()| plain));
        let plain = plain.map_err(|fault| unsupported(fault.message))?;
        Ok(self.scope().wire_entity(Some(key), &plain))
    }

    /// Datastore itself checks that an entity is absent or present, and nothing else that is `expected`.
    pub(super) fn mutation(
        &self,
        key: Key,
        properties: Option<&Properties>,
        expected: Option<Expectation>,
    ) -> Result<Mutation> {
        let operation = match (properties.map(|it| self.encode(&key, it)).transpose()?, expected) {
            (None, _) => Operation::Delete(self.scope().wire_key(&key).into()),
            (Some(entity), Some(Expectation::Present)) => Operation::Update(entity.into()),
            (Some(entity), None) if key.is_complete() => Operation::Upsert(entity.into()),
            (Some(entity), _) => Operation::Insert(entity.into()),
        };
        Ok(Mutation { key, operation })
    }

    /// Makes `writes` outside a transaction. Gives their complete keys, and the new version of the first.
    pub fn write(
        &self,
        writes: &[Write<'_>],
        atomicity: Atomicity,
    ) -> Result<(Vec<Key>, CommitNumber)> {
        let mut keys: Vec<Key> =
            writes.iter().map(|write| self.check(write)).collect::<Result<_>>()?;
        let mut survey = Survey::default();
        for (key, write) in keys.iter().zip(writes) {
            write.properties.inspect(|properties| survey.add(key, properties));
        }
        let must_read = |write: &Write<'_>| {
            write.keep_unknown.is_some()
                || !matches!(write.expects, None | Some(Expectation::Absent | Expectation::Present))
        };
        if survey.has_news(self) || writes.iter().any(must_read) {
            let (keys, versions) = self.transact(|work| work.write(writes))?;
            let version = keys.first().and_then(|key| versions.get(key).copied());
            return Ok((keys, version.unwrap_or(CommitNumber::ZERO)));
        }

        // Of the writes to one key, the last counts.
        let mut seen = HashSet::new();
        let is_last =
            |&position: &usize| !keys[position].is_complete() || seen.insert(&keys[position]);
        let mut positions = Vec::from_iter((0..writes.len()).rev().filter(is_last));
        positions.reverse();
        let mutation = |&at: &usize| {
            self.mutation(keys[at].clone(), writes[at].properties, writes[at].expects)
        };
        let mutations: Vec<_> = positions.iter().map(mutation).collect::<Result<_>>()?;
        let selector = (mutations.len() > 1 && atomicity == Atomicity::AllOrNone).then(single_use);
        let written =
            if mutations.is_empty() { Vec::new() } else { self.commit(selector, mutations)? };
        let version = written.first().map_or(CommitNumber::ZERO, |(_, version)| *version);
        positions.into_iter().zip(written).for_each(|(position, (key, _))| keys[position] = key);
        Ok((keys, version))
    }

    /// Gives each mutation's complete key and new version. It is never repeated once it may have been applied.
    pub(super) fn commit(
        &self,
        transaction_selector: Option<TransactionSelector>,
        mutations: Vec<Mutation>,
    ) -> Result<Vec<(Key, CommitNumber)>> {
        let (mode, repeat) = match transaction_selector {
            None => (wire::Mode::NonTransactional, Repeat::IfRefused),
            Some(TransactionSelector::SingleUseTransaction(_)) => {
                (wire::Mode::Transactional, Repeat::IfRefused)
            }
            Some(TransactionSelector::Transaction(_)) => {
                (wire::Mode::Transactional, Repeat::IfUnsent)
            }
        };
        let split = |Mutation { key, operation }| {
            (key, wire::Mutation { operation: Some(operation), ..Default::default() })
        };
        let (keys, mutations): (Vec<_>, Vec<_>) = mutations.into_iter().map(split).unzip();
        let (project_id, database_id) = self.ids();
        let request = wire::CommitRequest {
            mode: mode.into(),
            transaction_selector,
            mutations,
            project_id,
            database_id,
        };
        if request.encoded_len() > MAX_REQUEST_BYTES {
            return Err(unsupported(format!(
                "a commit can take at most {MAX_REQUEST_BYTES} bytes; split it up"
            )));
        }
        let response: wire::CommitResponse =
            self.shared.transport.call("commit", &request, repeat).map_err(|failure| {
                let unmet =
                    |expects, found| Condition { key: &keys[0], expects }.check(found).err();
                match (failure.fault.code, &request.mutations[..]) {
                    (Code::AlreadyExists, [_]) => {
                        unmet(Expectation::Absent, Some(CommitNumber::ZERO))
                    }
                    (
                        Code::NotFound,
                        [wire::Mutation { operation: Some(Operation::Update(_)), .. }],
                    ) => unmet(Expectation::Present, None),
                    _ => None,
                }
                .unwrap_or_else(|| {
                    match failure.is_in_doubt() && !keys.is_empty() {
                        true => outcome_unknown(failure.into()),
                        false => failure.into(),
                    }
                })
            })?;
        if response.mutation_results.len() != keys.len() {
            return Err(outcome_unknown(malformed("a commit lacks the results of its mutations")));
        }
        let written =
            keys.into_iter().zip(response.mutation_results).map(|(key, result)| {
                match key.is_complete() {
                    true => Ok((key, version(result.version))),
                    false => Ok((
                        self.given_key(result.key.as_ref()).map_err(outcome_unknown)?,
                        version(result.version),
                    )),
                }
            });
        written.collect()
    }

    fn given_key(&self, key: Option<&wire::Key>) -> Result<Key> {
        let key = key.and_then(|key| self.scope().key(key).ok()).filter(Key::is_complete);
        key.ok_or_else(|| malformed("a key has not been given an id"))
    }

    fn call_with_keys<R: Wire>(&self, method: &str, keys: &[Key]) -> Result<R> {
        let (project_id, database_id) = self.ids();
        let keys = keys.iter().map(|key| self.scope().wire_key(key)).collect();
        let request = wire::IdsRequest { keys, project_id, database_id };
        self.shared.transport.call(method, &request, Repeat::Freely).map_err(Error::from)
    }

    pub(super) fn complete_all(&self, incomplete: &[Key]) -> Result<Vec<Key>> {
        let mut keys = Vec::with_capacity(incomplete.len());
        for part in incomplete.chunks(IDS_PER_REQUEST) {
            let response: wire::AllocateIdsResponse = self.call_with_keys("allocateIds", part)?;
            for position in 0..part.len() {
                keys.push(self.given_key(response.keys.get(position))?);
            }
        }
        Ok(keys)
    }

    pub fn allocate_ids(&self, incomplete: &Key, count: usize) -> Result<Vec<Key>> {
        if incomplete.is_complete() {
            return Err(unusable(incomplete, "it already has a name or an id"));
        } else if count > MAX_ALLOCATED_IDS {
            return Err(unusable(
                incomplete,
                format!("at most {MAX_ALLOCATED_IDS} ids can be allocated in one call"),
            ));
        }
        self.complete_all(&vec![self.check(&Write::put(incomplete, &Properties::new()))?; count])
    }

    pub fn reserve_ids(&self, keys: &[Key]) -> Result<()> {
        let keys =
            keys.iter().filter(|key| key.as_id().is_some_and(|id| ALLOCATED_IDS.contains(&id)));
        let keys: Vec<Key> = keys.map(|key| self.own_key(key)).collect::<Result<_>>()?;
        let reserve = |part| self.call_with_keys("reserveIds", part).map(|wire::Empty {}| ());
        keys.chunks(IDS_PER_REQUEST).try_for_each(reserve)
    }
}

pub(super) fn single_use() -> TransactionSelector {
    let mode = wire::transaction_options::Mode::ReadWrite(wire::ReadWrite::default());
    TransactionSelector::SingleUseTransaction(wire::TransactionOptions { mode: Some(mode) })
}
