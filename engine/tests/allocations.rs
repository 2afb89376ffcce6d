//! The calls that promise to allocate nothing for each entity keep that promise.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use kindred_db::{Batch, Db, Durability, Key, Options, Properties};

const ENTITIES: i64 = 10_000;

thread_local!(static ALLOCATIONS: Cell<i64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How often `work` allocates when it is done for the second time.
fn allocations(mut work: impl FnMut()) -> i64 {
    work();
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

fn key(id: i64) -> Key {
    Key::id("Customer", id / 10 + 1).and_then(|root| root.child_id("Order", id + 1)).unwrap()
}

fn fill(batch: &mut Batch) {
    for id in (0..ENTITIES).rev() {
        batch.put_values(&key(id), &[("status", "paid".into()), ("id", id.into())]).unwrap();
    }
}

fn open(folder: &tempfile::TempDir) -> Db {
    Options::new().durability(Durability::Buffered).open(folder.path()).unwrap()
}

#[test]
fn a_batch_that_is_used_again_allocates_nothing_for_each_entity() {
    let (folder, mut batch) = (tempfile::tempdir().unwrap(), Batch::new());
    let properties = Properties::new().with("status", "paid");
    let refill = || {
        batch.clear();
        fill(&mut batch);
        batch.put(&key(0), &properties).and_then(|()| batch.delete(&key(1))).unwrap();
    };
    assert_eq!(allocations(refill), 0);

    let db = open(&folder);
    let commit = || {
        fill(&mut batch);
        db.write(&mut batch).unwrap();
        // Unread, the first commit would be indexed only along with the second.
        db.get_with(&key(0), |_| ()).unwrap();
    };
    // The table's lists grow now and then.
    assert!(allocations(commit) < ENTITIES / 50);
}

#[test]
fn reads_that_lend_allocate_nothing_for_each_entity() {
    let (folder, mut batch) = (tempfile::tempdir().unwrap(), Batch::new());
    let db = open(&folder);
    fill(&mut batch);
    db.write(&mut batch).unwrap();
    for most_for_scan in [ENTITIES / 50, 12] {
        let get = |id| db.get_with(&key(id), |order| order.get_i64("id")).unwrap().flatten();
        assert_eq!(allocations(|| (0..ENTITIES).for_each(|id| assert_eq!(get(id), Some(id)))), 0);
        let scan = || {
            let (mut scan, mut id) = (db.scan(..).unwrap(), 0);
            while let Some(order) = scan.next_ref().unwrap() {
                assert_eq!((order.key().unwrap(), order.iter().count()), (key(id), 2));
                id += 1;
            }
            assert_eq!(id, ENTITIES);
        };
        let for_scan = allocations(scan);
        assert!(for_scan <= most_for_scan, "{for_scan}");
        assert!(allocations(|| assert!(db.get(&key(0)).unwrap().is_some())) > 0);
        db.flush().unwrap();
    }
}
