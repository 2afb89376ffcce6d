//! Requests to the Datastore server.

use kindred_db::{Collation, Key, Properties, Rules};
use kindred_harness::{SimDisk, contents};
use kindred_server::{Datastore, Method};
use kindred_wire::{Code, Encoding};

/// A digit for the method, `j` for JSON or else protobuf, and then the body. A refusal must be the
/// request's own fault, and must change no entity.
pub fn request(data: &[u8]) {
    let [method, encoding, body @ ..] = data else { return };
    let method = Method::ALL[usize::from(method.wrapping_sub(b'0')) % Method::ALL.len()];
    let encoding = if *encoding == b'j' { Encoding::Json } else { Encoding::Protobuf };
    let options = SimDisk::new(1).options().rules(Rules::Modern).collation(Collation::Datastore);
    let db = options.open("/store").unwrap();
    let entity = |n| Properties::new().with("n", n).with("in", Properties::new().with("n", n));
    db.put_many((1..=3).map(|id| (Key::id("A", id).unwrap(), entity(id)))).unwrap();
    let (before, datastore) = (contents(db.scan(..)).unwrap(), Datastore::new(db.clone()).unwrap());
    if let Err(fault) = datastore.call(method, encoding, Some("p"), body) {
        use Code::{AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Unimplemented};
        let is_its_own = matches!(
            fault.code,
            InvalidArgument | AlreadyExists | NotFound | FailedPrecondition | Unimplemented
        );
        assert!(is_its_own && contents(db.scan(..)).unwrap() == before, "{fault}");
    }
    datastore.call(Method::RunQuery, Encoding::Json, Some("p"), br#"{"query": {}}"#).unwrap();
}
