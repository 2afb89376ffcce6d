//! The same queries on a store and on one a tenth of its size.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kindred_benches::data::Order;
use kindred_benches::engines::kindred::key;
use kindred_db::{Db, Explanation, Properties, Query};

use crate::{Orders, PAGE, ours};

fn page(db: &Db, query: Query, number: u64) -> Result<Query> {
    let mut earlier = db.query(query.clone().offset((number - 1) * PAGE))?;
    earlier.skip_offset()?;
    Ok(query.start_at(earlier.cursor()).limit(PAGE))
}

fn measure(folder: &Path, data: &[Vec<Order>]) -> Result<Vec<(&'static str, String)>> {
    let folder = tempfile::tempdir_in(folder)?;
    let db = ours::open(folder.path())?;
    for (number, orders) in data.iter().enumerate() {
        db.commit(orders)?;
        if number % data.len().div_ceil(PAGE as usize) == 0 {
            db.put(&key(orders[0].address).child_id("Refund", 1)?, &Properties::new())?;
        }
    }
    db.compact()?;
    let (by_key, newest) = (Query::kind("Order"), Query::kind("Order").order_by_desc("created"));
    let queries = [
        ("all 20 of a rare kind", Query::kind("Refund")),
        ("page 1, by key", page(&db, by_key.clone(), 1)?),
        ("page 1,000, by key", page(&db, by_key.clone(), 1000)?),
        ("page 1, by an index", page(&db, newest.clone(), 1)?),
        ("page 1,000, by an index", page(&db, newest, 1000)?),
    ];
    let time = |(name, query): (&'static str, Query)| {
        let Explanation { index_entries_read, entities_read, results, sort_bytes, .. } =
            db.explain(&query)?;
        ensure!(results == PAGE, "{name} has {results} results");
        let (start, mut runs) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_secs(1) {
            db.query(&query)?.try_for_each(|found| found.map(drop))?;
            runs += 1;
        }
        let sorted =
            if sort_bytes > 0 { format!(", {sort_bytes} bytes to sort") } else { String::new() };
        Ok((
            name,
            format!(
                "{:.0?}, {} read{sorted}",
                start.elapsed() / runs,
                index_entries_read + entities_read
            ),
        ))
    };
    queries.into_iter().map(time).collect()
}

pub fn report(folder: &Path, data: &[Vec<Order>]) -> Result<()> {
    let tenth = &data[..data.len() / 10];
    let [small, large] = [tenth, data].map(|groups| groups.iter().map(Vec::len).sum::<usize>());
    println!("\n| each query | {small} entities | {large} entities |\n|---|---|---|");
    for ((name, small), (_, large)) in
        measure(folder, tenth)?.into_iter().zip(measure(folder, data)?)
    {
        println!("| {name} | {small} | {large} |");
    }
    Ok(())
}
