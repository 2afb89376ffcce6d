//! Loads the sample shop into a temporary store, reopens it, and reads each customer's group.

use kindred_db::{Db, Key, Model, Properties};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct SampleLine {
    #[serde(rename = "__key__")]
    key: Key,
    #[serde(flatten)]
    properties: Properties,
}

#[derive(Serialize, Deserialize)]
struct Order {
    items: Vec<String>,
    total: f64,
}

impl Model for Order {
    const KIND: &str = "Order";
}

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let sample = include_str!("shop.jsonl").lines().map(serde_json::from_str::<SampleLine>);
    let sample: Vec<SampleLine> = sample.collect::<Result<_, _>>()?;

    let db = Db::open(folder.path())?;
    let keys = db.put_many(sample.iter().map(|line| (&line.key, &line.properties)))?;
    db.close()?;
    println!("Loaded {} entities.", keys.len());

    let db = Db::open(folder.path())?;
    for customer in keys.iter().filter(|key| key.kind() == "Customer") {
        println!("{customer}");
        for found in db.scan_tree(customer)?.models::<Order>() {
            let (key, order) = found?;
            println!("  {:<24}{:>7.2}  {}", key.to_string(), order.total, order.items.join(", "));
        }
    }
    Ok(())
}
