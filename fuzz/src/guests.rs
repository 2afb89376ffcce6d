//! What a guest sends to a store's owner.

use std::path::Path;

use kindred_db::internals::{FileSystem, check_indexes};
use kindred_db::{Index, Key, Properties};
use kindred_harness::{SimDisk, contents};

/// Where a welcome has its seat and its token, and where `LIVE` has the epoch and the first seat's proof.
const SEAT: usize = 9;
const TOKEN: usize = 17;
const EPOCH_WORD: u64 = 16;
const PROOFS: u64 = 4096;

/// It stands for the owner's epoch, which is random, and which a transaction has to name.
const EPOCH: &[u8; 8] = b"EPOCHxxx";

/// Requests, each after its length in two bytes, from a guest that may write. Whatever they make of the store,
/// it stays sound, and is the same once it has been recovered.
pub fn guest(data: &[u8]) {
    drop(granted_requests(data));
}

/// The same check, which also says of each request whether it was granted.
pub fn granted_requests(mut data: &[u8]) -> Vec<bool> {
    let disk = SimDisk::new(1);
    let db = disk.options().write_buffer_bytes(2000).open("/store").unwrap();
    db.create_index(Index::new("A", ["n"]).unique()).unwrap();
    let entity = |id| (Key::id("A", id).unwrap(), Properties::new().with("n", id));
    db.put_many((1..=3).map(entity)).unwrap();

    let folder = disk.working_directory().open_directory(Path::new("/store")).unwrap();
    let channel = folder.connect(Path::new("SOCKET")).unwrap();
    let mut reply = vec![0; 1 << 16];
    // The simulated owner sends each message whole, and hangs up on what is no request.
    let receive =
        |reply: &mut [u8]| std::iter::repeat_with(|| channel.read(reply)).find_map(Result::ok);
    receive(&mut reply);
    let word = |start: usize| u64::from_le_bytes(*reply[start..].first_chunk().unwrap());
    let live = folder.open_for_writing(Path::new("LIVE")).unwrap();
    live.write_all_at(&word(TOKEN).to_ne_bytes(), PROOFS + 32 * word(SEAT)).unwrap();
    let mut granted = Vec::new();
    while let Some((len, rest)) = data.split_first_chunk() {
        let request;
        (request, data) = rest.split_at(rest.len().min(u16::from_le_bytes(*len).into()));
        let mut message = [&(request.len() as u32).to_le_bytes(), request].concat();
        if let Some(start) = message.windows(EPOCH.len()).position(|window| window == EPOCH) {
            live.read_exact_at(&mut message[start..][..EPOCH.len()], EPOCH_WORD).unwrap();
        }
        if channel.write(&message).is_err() || receive(&mut reply) == Some(0) {
            break;
        }
        granted.push(reply[4] == 0);
    }
    drop(channel);

    db.wait_for_indexes().unwrap();
    assert!(check_indexes(&db).unwrap().is_empty());
    let before = contents(db.scan(..)).unwrap();
    assert!(before.iter().all(|(key, properties)| key.is_complete() && properties.check().is_ok()));
    disk.kill(db);
    assert!(contents(disk.options().open("/store").unwrap().scan(..)).unwrap() == before);
    granted
}
