//! The README's example. It keeps its store in the folder `orders.db`.

use kindred_db::{Db, Key, Model, Op, Query};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Customer {
    orders: u32,
}

#[derive(Serialize, Deserialize)]
struct Order {
    total: f64,
}

impl Model for Customer {
    const KIND: &str = "Customer";
}

impl Model for Order {
    const KIND: &str = "Order";
}

pub(crate) fn main() -> kindred_db::Result<()> {
    let db = Db::open("orders.db")?;
    let alice = Key::name("Customer", "alice")?;

    // Both writes or neither, on disk when this returns. After a conflict it runs again.
    db.transact(|tx| {
        let mut customer: Customer = tx.load(&alice)?.unwrap_or_default();
        customer.orders += 1;
        tx.save(&alice, &customer)?;
        tx.add_child(&alice, &Order { total: 19.5 })
    })?;

    let big = Query::kind("Order").ancestor(&alice).filter("total", Op::Gt, 10);
    for found in db.query(big)?.models::<Order>() {
        let (key, order) = found?;
        println!("{key}: {}", order.total); // Customer:alice/Order:1798604205408794: 19.5
    }
    db.close()
}
