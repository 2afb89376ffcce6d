//! Histories that real threads record, on hot groups and across flushes, are strictly serializable.

use std::thread;

use kindred_db::testing::TestOptions;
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
