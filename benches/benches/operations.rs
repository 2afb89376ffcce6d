//! The cost of single operations, for finding what a change has made slower or faster.

#![allow(missing_docs)]

use std::hint::black_box;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, criterion_group, criterion_main};
use kindred_benches::data::{Address, Order};
use kindred_benches::engines::kindred::{commit, key, properties};
use kindred_db::{Durability, Key, Options, ReadMode};
use kindred_format::checksum::Salt;
use kindred_format::entity::EncodedProperties;
use kindred_format::key::EncodedKey;

const GROUPS: u64 = 10_000;

fn codecs(c: &mut Criterion) {
    let order = Order::at(Address { group: 1, id: 1 });
    let (built, encoded) = (key(order.address), properties(&order));
    c.bench_function("key/build", |b| b.iter(|| key(black_box(order.address))));
    c.bench_function("key/decode", |b| b.iter(|| Key::from_encoded(black_box(built.encoded()))));
    c.bench_function("entity/encode", |b| b.iter(|| properties(black_box(&order))));
    c.bench_function("entity/check", |b| b.iter(|| black_box(&encoded).body().check()));
    c.bench_function("entity/one property", |b| b.iter(|| black_box(&encoded).get_f64("total")));
    c.bench_function("entity/checksum", |b| {
        b.iter(|| Salt(1).checksum(64, black_box(&encoded).body().values))
    });
}

fn stores(c: &mut Criterion) {
    store(&mut c.benchmark_group("mapped"), ReadMode::Mapped);
    store(&mut c.benchmark_group("unmapped"), ReadMode::Unmapped);
}

fn store(c: &mut BenchmarkGroup<'_, WallTime>, mode: ReadMode) {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().durability(Durability::Buffered).read_mode(mode);
    let db = options.open(folder.path()).unwrap();
    (0..GROUPS).for_each(|group| commit(&db, &Order::group(group)).unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut any_key = || key(Address::random(&mut rng, GROUPS));
    for place in ["table", "segment"] {
        c.bench_function(format!("{place}/get"), |b| {
            b.iter(|| db.get(&any_key()).unwrap().unwrap())
        });
        c.bench_function(format!("{place}/group"), |b| {
            b.iter(|| db.scan_tree(&any_key().root()).unwrap().count())
        });
        c.bench_function(format!("{place}/scan 1000"), |b| {
            b.iter(|| db.scan(..).unwrap().take(1000).count())
        });
        db.compact().unwrap();
    }
    let entity = properties(&Order::at(Address { group: 1, id: 1 }));
    c.bench_function("unsynced/put", |b| b.iter(|| db.put(&any_key(), &entity).unwrap()));
    c.bench_function("unsynced/transaction", |b| {
        b.iter(|| {
            let key = any_key();
            db.transact(|tx| tx.get(&key).and_then(|found| tx.put(&key, &found.unwrap()))).unwrap()
        })
    });
}

criterion_group!(operations, codecs, stores);
criterion_main!(operations);
