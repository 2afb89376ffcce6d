//! Makes items on one thread while another uses them.
//!
//! Items travel in batches, which come back to be filled again. So their buffers are reused, or at
//! least freed by the thread that made them, and the two threads do not meet in the allocator.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, panic, thread};

use anyhow::{Context, Result};

const BATCH_ITEMS: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;

/// A batch with a larger item is not filled again, or in time each of its places would stay that large.
const MAX_REUSED_BYTES: usize = 4 << 10;

#[derive(Default)]
struct Batch<T> {
    places: Vec<T>,
    len: usize,
    bytes: usize,
    has_large_item: bool,
}

/// Where items are put.
pub struct Feed<T> {
    batch: Batch<T>,
    full: SyncSender<Batch<T>>,
    used: Receiver<Batch<T>>,
}

impl<T: Default> Feed<T> {
    /// The place for the next item. It may hold an old one.
    #[inline]
    pub fn next_item(&mut self) -> &mut T {
        if self.batch.len == self.batch.places.len() {
            self.batch.places.push(T::default());
        }
        &mut self.batch.places[self.batch.len]
    }

    /// Passes on the item that has been put there. This fails if no more are wanted.
    #[inline]
    pub fn send(&mut self, item_bytes: usize) -> Result<()> {
        self.batch.len += 1;
        self.batch.bytes += item_bytes;
        self.batch.has_large_item |= item_bytes > MAX_REUSED_BYTES;
        if self.batch.len < BATCH_ITEMS && self.batch.bytes < BATCH_BYTES {
            return Ok(());
        }
        let places = self.used.try_recv().map(|used| used.places).unwrap_or_default();
        let full = mem::replace(&mut self.batch, Batch { places, ..Batch::default() });
        self.full.send(full).ok().context("an earlier item has a fault")
    }
}

/// Gives `take` each item that `make` sends. Of their errors it gives the one that a single thread
/// would have met first.
pub fn run<T: Default + Send>(
    make: impl FnOnce(&mut Feed<T>) -> Result<()> + Send,
    mut take: impl FnMut(&mut T) -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let ((full, batches), (give_back, used)) = (mpsc::sync_channel(2), mpsc::channel());
        let maker = thread::Builder::new().spawn_scoped(scope, move || {
            let mut feed = Feed { batch: Batch::default(), full, used };
            let made = make(&mut feed);
            // If this fails, the other thread has an error to tell.
            let _ = feed.full.send(feed.batch);
            made
        })?;
        let taken = batches.into_iter().try_for_each(|mut batch: Batch<T>| {
            batch.places[..batch.len].iter_mut().try_for_each(&mut take)?;
            if !batch.has_large_item {
                let _ = give_back.send(batch);
            }
            Ok(())
        });
        taken.and(maker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

#[cfg(test)]
mod tests {
    use anyhow::{bail, ensure};

    use super::*;

    #[test]
    fn items_arrive_in_order_until_the_earliest_error() {
        for (made, refused, expected) in
            [(5000, 9999, "maker"), (5000, 4999, "taker"), (99_999, 7, "taker")]
        {
            let mut taken = Vec::new();
            let make = |feed: &mut Feed<usize>| {
                for item in 0..made {
                    *feed.next_item() = item;
                    feed.send(item % 5000)?;
                }
                bail!("maker")
            };
            let outcome = run(make, |&mut item| {
                ensure!(item != refused, "taker");
                taken.push(item);
                Ok(())
            });
            assert_eq!(outcome.unwrap_err().to_string(), expected);
            assert!(taken.into_iter().eq(0..made.min(refused)));
        }
    }
}
