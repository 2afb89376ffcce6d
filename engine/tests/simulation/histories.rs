//! Histories that real threads record, on hot groups and across flushes, are strictly serializable.

use std::thread;

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Durability, Rules};
use kindred_harness::{History, SimDisk};

#[test]
fn concurrent_histories_are_strictly_serializable() {
    let (mut conflicts, mut flushes) = (0, 0);
    for seed in 0..12u64 {
        let durability = [Durability::Synced, Durability::Buffered][seed as usize % 2];
        let options = SimDisk::new(seed)
            .options()
            .rules(Rules::Modern)
            .durability(durability)
            .background_threads(true);
        let db = options
            .write_buffer_bytes(20_000)
            .group_slots([2, 1024][seed as usize / 6 % 2])
            .open("/store")
            .unwrap();
        let history = History::new([1, 3, 20][seed as usize % 3]);
        thread::scope(|scope| {
            for client in 0..6 {
                let (db, history, mut rng) =
                    (&db, &history, fastrand::Rng::with_seed(seed << 8 | client));
                scope.spawn(move || (0..2000).for_each(|_| history.perform(db, &mut rng).unwrap()));
            }
        });
        history.assert_serializable(&db);
        let stats = db.stats().unwrap();
        (conflicts, flushes) = (conflicts + stats.conflicts, flushes + stats.flushes);
    }
    assert!(
        conflicts > 10 && flushes > 100,
        "{conflicts} conflicts and {flushes} flushes prove little"
    );
}

#[test]
fn so_are_those_of_guests_whose_owners_keep_dying() {
    let mut takeovers = 0;
    for seed in 0..6u64 {
        let (disk, history) = (SimDisk::new(seed), History::new([1, 3, 20][seed as usize % 3]));
        let durability = [Durability::Synced, Durability::Buffered][seed as usize % 2];
        let options = |process: &SimDisk| {
            let options = process.options().durability(durability).write_buffer_bytes(20_000);
            options.max_retries(1000).group_slots(2).background_threads(true)
        };
        // The owners that die make no calls of their own, since a client's must all end.
        let owners =
            [(); 8].map(|()| disk.spawn()).map(|it| (options(&it).open("/store").unwrap(), it));
        let guests = [(); 3].map(|()| options(&disk).open("/store").unwrap());
        thread::scope(|scope| {
            let clients = (0..6).map(|client| {
                let (db, history) = (&guests[client % 3], &history);
                let mut rng = fastrand::Rng::with_seed(seed << 8 | client as u64);
                scope.spawn(move || (0..500).for_each(|_| history.perform(db, &mut rng).unwrap()))
            });
            let clients = Vec::from_iter(clients);
            let has_ended = || clients.iter().all(|client| client.is_finished());
            for (turn, pair) in (1..).zip(owners.windows(2)) {
                while history.mark() < 300 * turn && !has_ended() {
                    thread::yield_now();
                }
                pair[0].1.die();
                // A client may be quicker.
                pair[1].0.idle_step().unwrap();
                takeovers += usize::from(pair[1].0.stats().unwrap().is_owner);
            }
        });
        history.assert_serializable(&guests[0]);
    }
    assert!(takeovers > 3, "{takeovers} takeovers prove little");
}
