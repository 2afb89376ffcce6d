use kindred_format::key::{EncodedKey, Key, KeyError, Partition};
use kindred_format::space;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{key, plain_key, seeded, text};

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn byte_order_is_key_order(mut plain in vec(plain_key(), 2..12)) {
        plain.sort();
        for pair in plain.windows(2) {
            let (left, right) = (pair[0].build(), pair[1].build());
            prop_assert_eq!(left.encoded().cmp(right.encoded()), pair[0].cmp(&pair[1]));
        }
    }

    #[test]
    fn only_an_ancestor_is_a_prefix(a in plain_key(), b in plain_key(), related: bool) {
        let mut b = b;
        if related {
            b.partition = a.partition;
            b.path.splice(0..0, a.path.clone());
        }
        let is_ancestor = a.partition == b.partition && b.path.starts_with(&a.path);
        let (a, b) = (a.build(), b.build());
        let end = [a.encoded(), &[space::SUBTREE_END]].concat();
        prop_assert_eq!(b.starts_with(&a), is_ancestor);
        prop_assert_eq!((a.encoded()..&end[..]).contains(&b.encoded()), is_ancestor);
    }

    #[test]
    fn a_key_gives_back_its_parts(plain in plain_key()) {
        let key = Key::from_encoded(plain.build().encoded()).unwrap();
        let partition = key.partition();
        prop_assert_eq!(key.path().collect::<Vec<_>>(), plain.elements().collect::<Vec<_>>());
        prop_assert_eq!([partition.project(), partition.database(), partition.namespace()], plain.partition);
        prop_assert_eq!(key.kind(), &plain.path.last().unwrap().0);
        prop_assert_eq!(space::root(key.encoded()), key.encoded_root());
        prop_assert_eq!(key.root().path().count(), 1);
        prop_assert_eq!(key.parent().map_or(0, |parent| parent.path().count()), plain.path.len() - 1);
    }

    #[test]
    fn both_text_forms_parse_back(key in key(), incomplete: bool) {
        let key = if incomplete { key.child_incomplete("K").unwrap() } else { key };
        prop_assert!(!key.to_string().contains(char::is_control));
        prop_assert_eq!(&key.to_string().parse::<Key>().unwrap(), &key);
        prop_assert_eq!(&Key::from_urlsafe(&key.to_urlsafe()).unwrap(), &key);
    }

    #[test]
    fn a_key_has_one_encoding(key in key(), at: prop::sample::Index, byte: u8) {
        let mut bytes = key.encoded().to_vec();
        *at.get_mut(&mut bytes) = byte;
        if let Some(changed) = Key::from_encoded(&bytes) {
            let rebuilt = Key::from_path(changed.partition(), changed.path()).unwrap();
            prop_assert_eq!(rebuilt.encoded(), bytes);
        }
    }

    #[test]
    fn any_text_escapes_to_a_legal_name(text in prop_oneof![text(), "[_~1]{1,5}"]) {
        let name = Key::escape_name(&text);
        prop_assert!(Key::name("K", &name).is_ok() && !name.starts_with(|c: char| c.is_ascii_digit()));
        prop_assert_eq!(Key::unescape_name(&name), text);
    }
}

#[test]
fn the_written_form_tells_ids_from_names() {
    for (text, expected) in [
        ("Customer:17", Key::id("Customer", 17)),
        ("Customer:-17", Key::id("Customer", -17)),
        ("Customer:\"17\"", Key::name("Customer", "17")),
        ("Customer:17a", Key::name("Customer", "17a")),
        ("User:\"a/b\"", Key::name("User", "a/b")),
        ("User:ann@example.com", Key::name("User", "ann@example.com")),
        ("История:ключ", Key::name("История", "ключ")),
        ("Order", Key::incomplete("Order")),
        ("shop::Order:1", Key::id("Order", 1).and_then(|key| key.in_namespace("shop"))),
    ] {
        assert_eq!(text.parse::<Key>(), expected, "{text}");
        assert_eq!(expected.unwrap().to_string(), text);
    }
}

#[test]
fn a_malformed_key_names_its_fault() {
    for (text, expected) in [
        ("", "expected a kind at character 1"),
        ("A:", "expected a name or an id at character 3"),
        ("A:1/", "expected a kind at character 5"),
        ("A:a b", "double quotes around text with punctuation at character 4"),
        ("A:\"open", "a whole JSON string at character 3"),
        ("A:9223372036854775808", "fits in 64 bits"),
        ("A:0", "an id cannot be 0"),
        ("A:\"\"", "name cannot be empty"),
        ("A/B:1", "only the last element"),
        ("A:__x__", "is reserved"),
        ("\"a b\"::A:1", "not a legal namespace"),
        ("p::n::A:1", "PROJECT::DATABASE::NAMESPACE::"),
    ] {
        let message = text.parse::<Key>().unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn limits_hold_exactly() {
    assert!(Key::name("K", &"n".repeat(1500)).is_ok());
    assert!(matches!(Key::name("K", &"n".repeat(1501)), Err(KeyError::TextTooLong { .. })));
    assert!(Partition::new("", "", &"n".repeat(100)).is_ok());
    assert!(Partition::new("", "", &"n".repeat(101)).is_err());

    let deepest = (1..100).try_fold(Key::id("K", 1).unwrap(), |key, _| key.child_id("K", 1));
    assert_eq!(deepest.unwrap().child_id("K", 1), Err(KeyError::TooDeep));

    // Zero bytes double in the encoding, and must not count double.
    let long = "\0".repeat(1500);
    let large = Key::name(&long, &long).unwrap().child_name(&long, &long).unwrap();
    let largest = large.child_id(&"k".repeat(136), 1).unwrap();
    assert_eq!(Key::from_encoded(largest.encoded()), Some(largest));
    assert_eq!(large.child_id(&"k".repeat(137), 1), Err(KeyError::TooLarge));
}
