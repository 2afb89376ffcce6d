//! A shop for several tenants, with exact money, unique names and sessions that expire.

use chrono::{DateTime, TimeDelta, Utc};
use kindred_db::{Aggregate, Change, Db, Error, Index, Key, Model, Op, Query};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Serialize, Deserialize)]
struct User {
    name: String,
}

#[derive(Serialize, Deserialize)]
struct Session {
    user: Key,
    expires: DateTime<Utc>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    Paid,
    Late,
}

#[derive(Serialize, Deserialize)]
struct Order {
    status: Status,
    total: Decimal,
    due: DateTime<Utc>,
}

impl Model for User {
    const KIND: &str = "User";
}

impl Model for Session {
    const KIND: &str = "Session";
}

impl Model for Order {
    const KIND: &str = "Order";
}

#[derive(Debug, PartialEq, Deserialize)]
struct Takings {
    status: Status,
    orders: u64,
    total: Decimal,
}

/// One tenant's part of the store. It cannot reach another's.
struct Shop(Db);

impl Shop {
    /// The new user, unless the name is taken.
    fn register(&self, name: &str) -> kindred_db::Result<Option<Key>> {
        match self.0.add(&User { name: name.into() }) {
            Err(Error::Duplicate { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn log_in(&self, user: &Key, token: Uuid, lifetime: TimeDelta) -> kindred_db::Result<Key> {
        let session = Session { user: user.clone(), expires: Utc::now() + lifetime };
        self.0.save_new(&Key::name("Session", &token.to_string())?, &session)
    }

    fn user_of(&self, token: Uuid) -> kindred_db::Result<Option<Key>> {
        let session = self.0.load::<Session>(&Key::name("Session", &token.to_string())?)?;
        Ok(session.map(|session| session.user))
    }

    /// Takes the order, unless the shop would then be owed more than `credit`.
    fn order(
        &self,
        user: &Key,
        order: &Order,
        credit: Decimal,
    ) -> Result<bool, Box<dyn std::error::Error>> {
        self.0.transact(|tx| {
            let unpaid =
                Query::kind("Order").filter("status", Op::In, [Status::Open, Status::Late]);
            let owed: Decimal = tx.sum(unpaid, "total")?.to_serde()?;
            let is_taken = order.status == Status::Paid || owed + order.total <= credit;
            if is_taken {
                tx.add_child(user, order)?;
            }
            Ok(is_taken)
        })
    }

    fn charge_late_fees(&self, fee: Decimal) -> kindred_db::Result<u64> {
        let overdue = Query::kind("Order").filter("status", Op::Eq, Status::Open).filter(
            "due",
            Op::Lt,
            Utc::now(),
        );
        self.0.change(overdue, &Change::new().set("status", Status::Late).add("total", fee))
    }

    fn takings(&self) -> Result<Vec<Takings>, Box<dyn std::error::Error>> {
        let query = Query::kind("Order")
            .group_by(["status"])
            .figure("orders", Aggregate::Count)
            .figure("total", Aggregate::Sum("total".into()))
            .order_by_desc("total");
        self.0.rows(query)?.map(|row| Ok(row?.to_serde()?)).collect()
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(folder.path())?;
    db.create_indexes([
        Index::new("User", ["name"]).unique(),
        Index::expiry("Session", "expires"),
        Index::new("Order", ["status", "due"]),
    ])?;
    let (acme, globex) = (Shop(db.in_namespace("acme")?), Shop(db.in_namespace("globex")?));

    let alice = acme.register("alice")?.ok_or("the name is free")?;
    assert!(acme.register("alice")?.is_none() && globex.register("alice")?.is_some());

    let [fresh, stale] = [1, 2].map(Uuid::from_u128);
    acme.log_in(&alice, fresh, TimeDelta::hours(1))?;
    acme.log_in(&alice, stale, TimeDelta::zero())?;
    assert_eq!(acme.user_of(fresh)?, Some(alice.clone()));
    assert_eq!((acme.user_of(stale)?, globex.user_of(fresh)?), (None, None));

    for (status, total, days, is_taken) in [
        (Status::Open, "9.50", -1, true),
        (Status::Paid, "100.00", 0, true),
        (Status::Open, "25.00", 30, true),
        (Status::Open, "15.51", 30, false),
    ] {
        let order =
            Order { status, total: total.parse()?, due: Utc::now() + TimeDelta::days(days) };
        assert_eq!(acme.order(&alice, &order, 50.into())?, is_taken);
    }
    assert_eq!(acme.charge_late_fees("0.10".parse()?)?, 1);

    let takings = acme.takings()?;
    for Takings { status, orders, total } in &takings {
        println!("{status:?}: {orders} for {total}");
    }
    assert_eq!(takings[2], Takings { status: Status::Late, orders: 1, total: "9.60".parse()? });
    assert!(globex.takings()?.is_empty());
    Ok(db.close()?)
}
