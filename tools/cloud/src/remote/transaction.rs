//! A transaction on Datastore, whose writes wait here until its commit, where its reads see them.

use std::collections::{BTreeMap, HashMap};

use kindred_db::internals::{Condition, Expectation, Write, entity};
use kindred_db::{CommitNumber, Entity, Error, Key, Properties, Remedy, Result};
use kindred_wire::commit_request::TransactionSelector;
use kindred_wire::{self as wire, transaction_options::Mode};

use super::notes::Survey;
use super::transport::Repeat;
use super::writes::single_use;
use super::{Reader, Remote};

/// One attempt. Dropping it rolls it back.
pub struct Work {
    remote: Remote,
    /// The id of the attempt before, which gives this one its place in the queues for locks.
    previous: Vec<u8>,
    /// From its first read on.
    reader: Option<Reader>,
    /// What it has found, which it does not ask for twice.
    read: HashMap<Key, Option<Entity>>,
    written: BTreeMap<Key, Written>,
    /// What it is to note, beside the forms that it writes.
    survey: Survey,
}

#[derive(Clone)]
struct Written {
    /// `None` for a delete.
    properties: Option<Properties>,
    /// Its id has just been allocated, so it must not replace an entity that was given the same by hand.
    is_fresh: bool,
}

/// Of each entity that a commit has written.
pub type Versions = HashMap<Key, CommitNumber>;

impl Remote {
    /// Notes the forms of entities that are there already.
    pub fn note(&self, survey: &Survey) -> Result<()> {
        let note = |work: &mut Work| {
            work.survey = survey.clone();
            Ok(())
        };
        self.transact(note).map(drop)
    }

    /// Runs `run` and commits, again and again while Datastore aborts that.
    pub fn transact<T, E: From<Error>>(
        &self,
        mut run: impl FnMut(&mut Work) -> Result<T, E>,
    ) -> Result<(T, Versions), E> {
        let (mut backoff, mut previous) = (self.backoff(), Vec::new());
        loop {
            let mut work = Work {
                remote: self.clone(),
                previous,
                reader: None,
                read: HashMap::new(),
                written: BTreeMap::new(),
                survey: Survey::default(),
            };
            let (error, is_worth_retrying) =
                match run(&mut work).map(|value| (value, work.commit())) {
                    Ok((value, Ok(versions))) => return Ok((value, versions)),
                    Ok((_, Err(error))) => {
                        let is_transient = error.remedy() == Remedy::Retry;
                        (error.into(), is_transient)
                    }
                    // The caller's error may hide that of a read.
                    Err(error) => (error, work.reader.as_ref().is_some_and(Reader::is_aborted)),
                };
            previous =
                work.reader.as_ref().and_then(Reader::transaction).unwrap_or_default().to_vec();
            drop(work);
            if !is_worth_retrying || !backoff.may_retry() {
                return Err(error);
            }
        }
    }
}

impl Work {
    /// It is begun by a request of its own, since a read that began it would leave locks behind if its answer were lost.
    pub fn reader(&mut self) -> Result<Reader> {
        if let Some(reader) = &self.reader {
            return Ok(reader.clone());
        }
        let mode = Mode::ReadWrite(wire::ReadWrite { previous_transaction: self.previous.clone() });
        let (project_id, database_id) = self.remote.ids();
        let transaction_options = Some(wire::TransactionOptions { mode: Some(mode) });
        let request =
            wire::BeginTransactionRequest { project_id, database_id, transaction_options };
        let wire::BeginTransactionResponse { transaction } =
            self.remote.shared.transport.call("beginTransaction", &request, Repeat::Freely)?;
        Ok(self.reader.insert(self.remote.reader_in(transaction)).clone())
    }

    /// Its puts, and as `None` its deletes.
    pub fn own_writes(&self) -> BTreeMap<Key, Option<Entity>> {
        self.written.keys().map(|key| (key.clone(), self.known(key))).collect()
    }

    fn known(&self, key: &Key) -> Option<Entity> {
        match self.written.get(key) {
            Some(own) => Some(entity(key.clone(), CommitNumber::ZERO, own.properties.clone()?)),
            None => self.read.get(key)?.clone(),
        }
    }

    fn fetch<'k>(&mut self, keys: impl Iterator<Item = &'k Key>) -> Result<()> {
        let is_new = |key: &&Key| !self.written.contains_key(key) && !self.read.contains_key(key);
        let keys = Vec::from_iter(keys.filter(is_new).cloned());
        if !keys.is_empty() {
            let found = self.reader()?.lookup(&keys)?;
            self.read.extend(keys.into_iter().zip(found));
        }
        Ok(())
    }

    pub fn get_many<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k Key>,
    ) -> Result<Vec<Option<Entity>>> {
        let keys: Vec<Key> =
            keys.map(|key| self.remote.complete_key(key)).collect::<Result<_>>()?;
        self.fetch(keys.iter())?;
        Ok(keys.iter().map(|key| self.known(key)).collect())
    }

    /// Takes all of `writes` or none, and gives their complete keys.
    pub fn write(&mut self, writes: &[Write<'_>]) -> Result<Vec<Key>> {
        let mut keys: Vec<Key> =
            writes.iter().map(|write| self.remote.check(write)).collect::<Result<_>>()?;
        let must_read = |write: &Write<'_>| {
            write.key.is_complete() && (write.keep_unknown.is_some() || write.expects.is_some())
        };
        self.fetch(
            keys.iter().zip(writes).filter(|(_, write)| must_read(write)).map(|(key, _)| key),
        )?;
        let incomplete = Vec::from_iter(keys.iter().filter(|key| !key.is_complete()).cloned());
        let completed = self.remote.complete_all(&incomplete)?;
        keys.iter_mut()
            .filter(|key| !key.is_complete())
            .zip(completed)
            .for_each(|(key, with_id)| *key = with_id);

        let mut taken = Vec::new();
        for (key, write) in keys.iter().zip(writes) {
            let stored = must_read(write).then(|| self.known(key)).flatten();
            let found = stored.as_ref().map(|entity| entity.version);
            write.expects.map_or(Ok(()), |expects| Condition { key, expects }.check(found))?;
            let merged =
                stored.map(|stored| write.merged_with(key, &stored)).transpose()?.flatten();
            let properties = merged.or_else(|| write.properties.cloned());
            properties
                .as_ref()
                .map(|properties| self.remote.encode(key, properties))
                .transpose()?;
            let is_fresh =
                !write.key.is_complete() || self.written.get(key).is_some_and(|own| own.is_fresh);
            taken.push((key.clone(), Written { properties, is_fresh }));
        }
        self.written.extend(taken);
        Ok(keys)
    }

    fn commit(&mut self) -> Result<Versions> {
        let (mut survey, mut mutations) = (std::mem::take(&mut self.survey), Vec::new());
        for (key, Written { properties, is_fresh }) in &self.written {
            properties.as_ref().inspect(|properties| survey.add(key, properties));
            if properties.is_some() || !is_fresh {
                let expected = is_fresh.then_some(Expectation::Absent);
                mutations.push(self.remote.mutation(key.clone(), properties.as_ref(), expected)?);
            }
        }
        if survey.has_news(&self.remote) {
            for (key, note) in survey.amendments(&self.reader()?)? {
                mutations.push(self.remote.mutation(key, Some(&note), None)?);
            }
        }
        let selector = match self.reader.as_ref().and_then(Reader::transaction) {
            Some(id) => TransactionSelector::Transaction(id.to_vec()),
            None if mutations.is_empty() => return Ok(Versions::new()),
            None => single_use(),
        };
        let written = self.remote.commit(Some(selector), mutations)?;
        self.reader.as_ref().map(Reader::end);
        survey.remember(&self.remote);
        Ok(Versions::from_iter(written))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let Some(id) = self.reader.as_ref().filter(|it| it.end()).and_then(Reader::transaction)
        else {
            return;
        };
        let (project_id, database_id) = self.remote.ids();
        let request = wire::RollbackRequest { transaction: id.to_vec(), project_id, database_id };
        // It only frees the locks early, and after a commit it changes nothing.
        let _ =
            self.remote.shared.transport.call::<wire::Empty>("rollback", &request, Repeat::Briefly);
    }
}
