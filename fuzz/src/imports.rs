//! The readers of whole files for `import`.

use std::io::Write;

use kindred_db::internals::check_put;
use kindred_db::{Key, Properties, Rules};
use kindred_tools::testing::json::Objects;
use kindred_tools::testing::managed::encode::Encoder;
use kindred_tools::testing::managed::{decode, framing, shard_list};
use kindred_tools::testing::table::{TableOptions, TableSource};
use kindred_tools::testing::{Input, KeyRule, Source};

use crate::allocation::bounded;

/// The buffers that a reader has whatever its input.
const BUFFER_BYTES: usize = 1 << 20;

/// A file of a Datastore export, or one record without the checksum that would keep a fuzzer out.
pub fn managed_export(data: &[u8]) {
    bounded(BUFFER_BYTES + 128 * data.len(), || {
        let mut records = framing::Reader::new(data);
        while let Ok(Some(record)) = records.read() {
            check_record(record);
        }
        let _ = shard_list(data);
        check_record(data.to_vec());
    });
    let mut framed = framing::Writer::new(Vec::new());
    framed.write(data).expect("memory takes any write");
    assert_eq!(
        framing::Reader::new(&*framed.out).read().expect("it is whole").as_deref(),
        Some(data)
    );
}

/// Whatever could be stored can be exported. The first export may change marks, and no later one.
fn check_record(record: Vec<u8>) {
    let again = |(key, properties): &(Key, Properties)| {
        let record = Encoder { own_project: "own", ..Encoder::default() }.entity(key, properties);
        decode::entity(record.expect("a valid entity can be written"), "own")
            .expect("what was written can be read")
    };
    let Ok(entity) = decode::entity(record, "own") else { return };
    if check_put(Rules::Modern, &entity.0, &entity.1).is_ok() {
        let once = again(&entity);
        assert_eq!((&once.0, once.1.len()), (&entity.0, entity.1.len()));
        assert_eq!(again(&once), once);
    }
}

/// A table, and the same bytes as a file of JSON objects. A type that was inferred fits every cell.
pub fn text_file(data: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    file.write_all(data).expect("the file can be written");
    let input =
        Input::open(file.path(), None, &std::env::temp_dir()).expect("the file can be read");
    bounded(4 * BUFFER_BYTES + 1024 * data.len(), || {
        let _ = Objects::new(data).for_each(|_, node| node.object().map(drop));
        let mut rule = KeyRule::default();
        rule.kind = Some("T".into());
        let Ok(mut table) = TableSource::open(
            input,
            false,
            (&TableOptions::default(), &Default::default()),
            &rule,
            &Default::default(),
        ) else {
            return;
        };
        if let Err(error) = table.read("", &mut |_, _, _| Ok(())) {
            assert!(!format!("{error:#}").contains("give another --type"), "{error:#}");
        }
    });
}
