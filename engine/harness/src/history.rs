//! Records what concurrent clients read and write, and checks that it is strictly serializable.
//!
//! Every write replaces the version of a key that its writer has just read with the next. So the
//! values alone give each key's order of versions, and the check takes nothing else on trust: it
//! looks for a cycle among the orders that reads, writes and real time impose.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use kindred_db::{Db, Entity, Error, Key, Properties, Result, Transaction};
use parking_lot::Mutex;

/// A value of a key: how many writes it has had, and the start time of the last one's attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Version {
    count: i64,
    writer: usize,
}

impl Version {
    fn of(entity: Option<&Entity>) -> Self {
        let field =
            |entity: &Entity, name| entity.get_i64(name).expect("only clients write these keys");
        entity
            .map(|entity| Self {
                count: field(entity, "count"),
                writer: field(entity, "writer") as usize,
            })
            .unwrap_or_default()
    }

    fn properties(self) -> Properties {
        Properties::new().with("count", self.count).with("writer", self.writer as i64)
    }
}

/// One operation that returned, with its reads and the writes that took effect.
#[derive(Clone, Debug, Default)]
struct Event {
    start: usize,
    end: usize,
    reads: Vec<(usize, Version)>,
    writes: Vec<(usize, Version)>,
}

/// The operations of any number of clients on a few hot groups of a store with modern rules.
pub struct History {
    keys: Vec<Key>,
    clock: AtomicUsize,
    events: Mutex<Vec<Event>>,
}

impl History {
    /// A history over `groups` groups of two keys each.
    pub fn new(groups: i64) -> Self {
        let roots = (1..=groups).map(|id| Key::id("Group", id).expect("the key is legal"));
        let keys = roots
            .flat_map(|root| [root.child_id("Item", 1).expect("the key is legal"), root])
            .collect();
        Self { keys, clock: AtomicUsize::new(1), events: Mutex::default() }
    }

    fn begin(&self) -> Event {
        Event { start: self.clock.fetch_add(1, Ordering::SeqCst), ..Event::default() }
    }

    fn record(&self, event: Event) {
        self.events.lock().push(Event { end: self.clock.fetch_add(1, Ordering::SeqCst), ..event });
    }

    /// Reads each key of `plan`, and writes those that it marks.
    fn attempt(
        &self,
        tx: &mut Transaction,
        plan: &BTreeMap<usize, bool>,
        event: &mut Event,
    ) -> Result<()> {
        (event.reads, event.writes) = Default::default();
        let writer = self.begin().start;
        for (&key, &writes) in plan {
            let seen = Version::of(tx.get(&self.keys[key])?.as_ref());
            event.reads.push((key, seen));
            if writes {
                let next = Version { count: seen.count + 1, writer };
                tx.put(&self.keys[key], &next.properties())?;
                event.writes.push((key, next));
            }
        }
        Ok(())
    }

    /// Performs and records one random operation. Losing a race is not an error.
    pub fn perform(&self, db: &Db, rng: &mut Rng) -> Result<()> {
        let plan: BTreeMap<usize, bool> =
            (0..rng.usize(1..4)).map(|_| (rng.usize(..self.keys.len()), rng.u8(..3) > 0)).collect();
        let mut event = self.begin();
        match rng.u8(..10) {
            0..4 => db.transact(|tx| self.attempt(tx, &plan, &mut event))?,
            choice @ 4..7 => {
                let mut tx = db.begin()?;
                self.attempt(&mut tx, &plan, &mut event)?;
                match if choice == 4 {
                    tx.rollback().map(|()| false)
                } else {
                    tx.commit().map(|_| true)
                } {
                    Ok(true) => {}
                    Ok(false) | Err(Error::Conflict { .. }) => event.writes.clear(),
                    Err(other) => return Err(other),
                }
            }
            7 => self.read_all(db, &mut event)?,
            _ => {
                let key = rng.usize(..self.keys.len());
                let found = db.get(&self.keys[key])?;
                let seen = Version::of(found.as_ref());
                event.reads.push((key, seen));
                self.record(event.clone());
                let next = Version { count: seen.count + 1, writer: event.start };
                event.start = self.begin().start;
                event.writes.push((key, next));
                let outcome = match found {
                    Some(entity) => {
                        db.put_if_version(&entity.key, &next.properties(), entity.version).map(drop)
                    }
                    None => db.insert(&self.keys[key], &next.properties()).map(drop),
                };
                match outcome {
                    Err(Error::VersionMismatch { .. } | Error::AlreadyExists { .. }) => {
                        return Ok(());
                    }
                    other => other?,
                }
            }
        }
        self.record(event);
        Ok(())
    }

    fn read_all(&self, db: &Db, event: &mut Event) -> Result<()> {
        let found: Vec<Entity> = db.scan(..)?.collect::<Result<_>>()?;
        let version = |key: &Key| Version::of(found.iter().find(|entity| entity.key == *key));
        event.reads = self.keys.iter().map(version).enumerate().collect();
        Ok(())
    }

    /// A mark in the history, for [`assert_kept`](Self::assert_kept).
    pub fn mark(&self) -> usize {
        self.events.lock().len()
    }

    /// Checks that `db` has lost nothing that a client had been told before `mark`.
    pub fn assert_kept(&self, db: &Db, mark: usize) {
        let mut now = Event::default();
        self.read_all(db, &mut now).expect("the store can be read");
        for event in &self.events.lock()[..mark] {
            for &(key, told) in event.reads.iter().chain(&event.writes) {
                let found = now.reads[key].1;
                assert!(
                    found.count > told.count || found == told,
                    "{} went back from {told:?} to {found:?}",
                    self.keys[key]
                );
            }
        }
    }

    /// Adds a last read of everything in `db`, and checks the whole history. No client has failed.
    pub fn assert_serializable(&self, db: &Db) {
        let mut last = self.begin();
        self.read_all(db, &mut last).expect("the store can be read");
        self.record(last);
        let (events, end) = (self.events.lock().clone(), self.begin().start);
        check(&events, end)
            .unwrap_or_else(|anomaly| panic!("the history is not serializable: {anomaly}"));
    }
}

/// The graph has a node for each moment up to `end`, and then one for each event.
fn check(events: &[Event], end: usize) -> Result<(), String> {
    let mut edges: Vec<Vec<usize>> = (1..=end).map(|next| vec![next]).collect();
    edges.resize(end + 1 + events.len(), Vec::new());
    let mut writers = BTreeMap::new();
    for (node, event) in (end + 1..).zip(events) {
        edges[event.start].push(node);
        edges[node].push(event.end);
        for &(key, version) in &event.writes {
            if writers.insert((key, version.count), (node, version)).is_some() {
                return Err(format!("a lost update in {event:?}"));
            }
        }
    }
    for (node, event) in (end + 1..).zip(events) {
        for &(key, seen) in &event.reads {
            match writers.get(&(key, seen.count)) {
                Some(&(writer, written)) if written == seen => edges[writer].push(node),
                None if seen.count == 0 => {}
                _ => return Err(format!("a read of a write that did not commit in {event:?}")),
            }
            let next_writer = writers.get(&(key, seen.count + 1)).map(|&(writer, _)| writer);
            edges[node].extend(next_writer.filter(|&writer| writer != node));
        }
    }

    let mut blockers = vec![0usize; edges.len()];
    edges.iter().flatten().for_each(|&target| blockers[target] += 1);
    let mut ready: Vec<usize> = (0..edges.len()).filter(|&node| blockers[node] == 0).collect();
    while let Some(node) = ready.pop() {
        for &target in &edges[node] {
            blockers[target] -= 1;
            ready.extend((blockers[target] == 0).then_some(target));
        }
    }
    let stuck = events.iter().zip(&blockers[end + 1..]).find(|(_, blockers)| **blockers > 0);
    stuck.map_or(Ok(()), |(event, _)| Err(format!("a cycle at or before {event:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event([start, end]: [usize; 2], reads: &[(usize, i64)], writes: &[(usize, i64)]) -> Event {
        let versions = |list: &[(usize, i64)]| {
            list.iter().map(|&(key, count)| (key, Version { count, writer: 0 })).collect()
        };
        Event { start, end, reads: versions(reads), writes: versions(writes) }
    }

    #[test]
    fn the_check_finds_each_classic_anomaly() {
        let first = event([1, 3], &[(0, 0), (1, 0)], &[(0, 1)]);
        let verdict = |second| check(&[first.clone(), second], 9).err().unwrap_or_default();
        assert_eq!(verdict(event([2, 4], &[(0, 1), (1, 0)], &[(1, 1)])), "");
        assert_eq!(verdict(event([2, 4], &[(0, 0)], &[])), "");
        assert!(verdict(event([2, 4], &[(0, 0)], &[(0, 1)])).starts_with("a lost update"));
        assert!(
            verdict(event([2, 4], &[(1, 1)], &[]))
                .starts_with("a read of a write that did not commit")
        );
        let write_skew = event([2, 4], &[(0, 0), (1, 0)], &[(1, 1)]);
        let stale_read = event([4, 5], &[(0, 0)], &[]);
        assert!(
            [write_skew, stale_read]
                .map(verdict)
                .iter()
                .all(|anomaly| anomaly.starts_with("a cycle"))
        );
    }
}
