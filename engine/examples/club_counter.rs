//! Many threads add members to one club, and no update is lost.

use std::thread;

use kindred_db::{Db, Key, Model, Result};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Club {
    members: u64,
}

impl Model for Club {
    const KIND: &str = "Club";
}

fn join(db: &Db, key: &Key) -> Result<()> {
    // If another thread gets in between the load and the commit, the closure runs again.
    db.transact(|tx| {
        let mut club: Club = tx.load(key)?.unwrap_or_default();
        club.members += 1;
        tx.save(key, &club)?;
        Ok(())
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let db = Db::open(folder.path())?;
    let chess = Key::name("Club", "chess")?;

    thread::scope(|scope| {
        let threads =
            [(); 8].map(|()| scope.spawn(|| (0..250).try_for_each(|_| join(&db, &chess))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;

    let club: Club = db.load(&chess)?.unwrap_or_default();
    println!("{} members joined, with {} retries.", club.members, db.stats()?.conflicts);
    Ok(db.close()?)
}
