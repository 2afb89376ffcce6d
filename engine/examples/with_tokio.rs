//! Kindred's calls block, so an async program makes them through `spawn_blocking`.
//!
//! Concurrent tasks then share their syncs, as threads do.

use kindred_db::{Db, Key, Properties};
use tokio::task::{JoinSet, spawn_blocking};

type Failure = Box<dyn std::error::Error + Send + Sync>;

async fn record_visit(db: Db, page: &'static str) -> Result<Key, Failure> {
    let visit = Key::name("Page", page)?.child_incomplete("Visit")?;
    Ok(spawn_blocking(move || db.put(&visit, &Properties::new().with("status", 200))).await??)
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().to_owned();
    let db = spawn_blocking(move || Db::open(path)).await??;

    let visits: JoinSet<_> = (0..100).map(|_| record_visit(db.clone(), "home")).collect();
    let keys = visits.join_all().await.into_iter().collect::<Result<Vec<Key>, _>>()?;
    println!("Recorded {} visits, such as {}.", keys.len(), keys[0]);

    // Closing flushes, so it blocks too.
    Ok(spawn_blocking(move || db.close()).await??)
}
