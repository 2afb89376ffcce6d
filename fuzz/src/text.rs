//! The command's readers of text.

use kindred_db::Rules;
use kindred_db::internals::check_put;
use kindred_tools::testing::Form;
use kindred_tools::testing::json::{Node, Record, datastore, plain};

use crate::allocation::in_proportion_to;

/// An entity in either JSON form. Whatever could be stored must come back from it.
pub fn json(data: &[u8]) {
    let read = |text: &str| Record::read(Node::parse(text)?, "own");
    in_proportion_to(data, || {
        let Some(Record { key: Some(key), properties, form, .. }) =
            str::from_utf8(data).ok().and_then(|text| read(text).ok())
        else {
            return;
        };
        if check_put(Rules::Modern, &key, &properties).is_err() {
            return;
        }
        let written = match form == Form::Exact {
            true => datastore::write_entity(&key, &properties, "own"),
            false => plain::write_entity(&key, &properties, true),
        };
        let again = read(&written.expect("a valid entity can be written").to_string())
            .expect("what was written can be read");
        assert_eq!((again.key, again.properties), (Some(key), properties));
    });
}
