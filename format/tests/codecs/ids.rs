use kindred_format::catalog::IdLedger;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::seeded;

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_ledger_gives_exactly_the_ids_not_withheld(ranges in vec((-5..200i64, 0..9i64), 0..30)) {
        let mut ledger = IdLedger::default();
        ranges.iter().for_each(|&(first, len)| ledger.withhold(first..=first + len - 1));
        let mut ledger = IdLedger::decode(&ledger.encode()).unwrap();
        let free = |id: &i64| !ranges.iter().any(|&(first, len)| (first..first + len).contains(id));
        for expected in (1..250).filter(free) {
            prop_assert_eq!(ledger.take(), Some(expected));
        }
    }
}

#[test]
fn many_scattered_ranges_keep_the_record_small_and_stay_withheld() {
    let mut ledger = IdLedger::default();
    (1..=5000).for_each(|n| ledger.withhold(n * 3..=n * 3));
    assert!(ledger.encode().size_bytes() < 4096);
    assert!((0..2000).map(|_| ledger.take().unwrap()).all(|id| id > 15_000 || id % 3 != 0));
}

#[test]
fn ids_run_out_rather_than_repeat() {
    let mut ledger = IdLedger::default();
    ledger.withhold(2..=i64::MAX);
    assert_eq!([ledger.take(), ledger.take()], [Some(1), None]);
}
