//! The README's commands and example. `.ci/release` runs those that build or install.

use std::{env, fs};

use kindred_db::{Db, Query};

use crate::folder::Folder;

const README: &str = include_str!("../../../README.md");

#[path = "../../../engine/examples/first_order.rs"]
mod first_order;
#[path = "../../../engine/examples/tour.rs"]
mod tour;

/// The text of each block of code in `language`.
fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = README.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_commands_work_in_the_order_in_which_they_stand() {
    let (folder, mut printed) = (Folder::new(), String::new());
    let lines = blocks("sh").into_iter().flat_map(str::lines);
    let (builds, others): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("cargo "));
    others.iter().for_each(|line| printed += &folder.run(line));
    let shown = blocks("json").concat();
    assert!(!shown.is_empty() && printed.contains(&shown), "{printed}");

    let builds = Vec::from_iter(builds.iter().map(|line| line.split('#').next().unwrap().trim()));
    let [_install, run, test] = builds[..] else { panic!("{builds:?}") };
    assert!(fs::read_to_string(crate::root().join(".ci/run")).unwrap().contains(test));
    assert_eq!(run, "cargo run --example tour");
    tour::main().unwrap();
}

#[test]
fn the_example_is_a_program_that_does_what_it_says() {
    let source = include_str!("../../../engine/examples/first_order.rs");
    let (_header, program) = source.split_once("\n\n").unwrap();
    assert_eq!(blocks("rust"), [program.replace("pub(crate) fn main", "fn main")]);

    // No other test here depends on the current folder.
    let folder = Folder::new();
    env::set_current_dir(folder.path()).unwrap();
    let outcome = first_order::main().and_then(|()| first_order::main());
    env::set_current_dir(crate::root()).unwrap();
    outcome.unwrap();
    let db = Db::open(folder.path().join("orders.db")).unwrap();
    let alice = db.get(&"Customer:alice".parse().unwrap()).unwrap().unwrap();
    assert_eq!((alice.get_i64("orders"), db.count(Query::kind("Order")).unwrap()), (Some(2), 2));
}
