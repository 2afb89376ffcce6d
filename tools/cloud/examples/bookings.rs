//! A box office, which runs unchanged on a local store and on Datastore.
//!
//! `cargo run --example bookings -- bookings.db`, or `-- datastore://PROJECT`.

use std::thread;

use kindred_cloud::{Error, Store};
use kindred_db::{Change, Key, Model, Op, Query, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Show {
    free_seats: i64,
}

impl Model for Show {
    const KIND: &str = "Show";
}

#[derive(Serialize, Deserialize)]
struct Booking {
    guest: String,
    seats: i64,
    made: Timestamp,
}

impl Model for Booking {
    const KIND: &str = "Booking";
}

/// Gives the booking's key, unless too few seats are left.
fn book(store: &Store, show: &Key, guest: &str, seats: i64) -> Result<Option<Key>, Error> {
    store.transact(|tx| {
        let Some(mut found) = tx.load::<Show>(show)?.filter(|it| it.free_seats >= seats) else {
            return Ok(None);
        };
        found.free_seats -= seats;
        tx.save(show, &found)?;
        tx.add_child(show, &Booking { guest: guest.to_owned(), seats, made: Timestamp::now() })
            .map(Some)
    })
}

fn main() -> Result<(), Error> {
    let store = Store::open(std::env::args().nth(1).unwrap_or("bookings.db".into()))?;
    let tosca = Key::name("Show", "tosca")?;
    let bookings = Query::kind("Booking").ancestor(&tosca);
    store.change(&bookings, &Change::delete())?;
    store.save(&tosca, &Show { free_seats: 12 })?;

    thread::scope(|scope| {
        let (store, tosca) = (&store, &tosca);
        let guests = [("Ann", 4), ("Bo", 1), ("Cy", 3), ("Di", 2)];
        let clerks =
            guests.map(|(guest, seats)| scope.spawn(move || book(store, tosca, guest, seats)));
        clerks.into_iter().try_for_each(|clerk| clerk.join().expect("no clerk panics").map(drop))
    })?;
    if book(&store, &tosca, "Ed", 3)?.is_none() {
        println!("Ed finds too few seats.");
    }

    let mut page = bookings.clone().order_by_desc("seats").limit(3);
    for number in 1..=2 {
        let mut results = store.query(&page)?.models::<Booking>();
        for found in results.by_ref() {
            let (_, Booking { guest, seats, .. }) = found?;
            println!("Page {number}: {guest} has {seats}.");
        }
        page = page.start_at(results.cursor());
    }
    let sold = store.sum(&bookings, "seats")?.as_i64().unwrap_or_default();
    let parties = store.count(bookings.filter("seats", Op::Gt, 1))?;
    println!("{sold} seats are sold, with {parties} parties among the guests.");
    store.close()
}
