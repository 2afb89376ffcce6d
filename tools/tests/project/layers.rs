//! Within each crate, imports point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex_lite::Regex;

/// Each crate's top-level modules. One may import only those after it.
const LAYERS: [(&str, &str); 9] = [
    (
        "format/src",
        "json replica manifest history head segment log index typed catalog entity space key header checksum bytes limits numbers error",
    ),
    (
        "engine/src",
        "testing internals api query store commit tree files options settings_change rules meter entity record sync interrupt error fs limits",
    ),
    ("tools/cloud/src", "migrate calls store transaction results query remote options"),
    ("tools/offline/src", "explain repair survey log segment report files handle error"),
    (
        "tools/python/src",
        "feed upkeep handle results arrow query link from_python to_python origin values rows shapes times key calls",
    ),
    ("tools/replica/src", "donor replicate verify restore retention segments entries bucket error"),
    ("tools/server/src", "client http service"),
    ("tools/wire/src", "encoding json scope limits queries messages room fault"),
    ("tools/src", "commands args formats keys exit streams"),
];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The module that defines each name which `lib.rs` exports.
fn homes(lib: &str) -> BTreeMap<&str, &str> {
    let export = Regex::new(r"pub use (?:self::)?(\w+)::([^;]+);").unwrap();
    let exports = export.captures_iter(lib).map(|found| found.extract().1);
    exports.flat_map(|[module, names]| words(names).map(move |name| (name, module))).collect()
}

#[test]
fn no_module_imports_one_above_it() {
    let comment = Regex::new("//.*").unwrap();
    let import = Regex::new(r"\bcrate::(\{[^}]*\}|\w+)").unwrap();
    let mut upward = Vec::new();
    for (folder, layers) in LAYERS {
        let lib = fs::read_to_string(crate::root().join(folder).join("lib.rs")).unwrap();
        let homes = homes(&lib);
        let depth = |module: &str| words(layers).position(|layer| layer == module);
        for path in crate::files_in(folder, ".rs") {
            let name = path.strip_prefix(crate::root().join(folder)).unwrap().to_str().unwrap();
            if matches!(name, "lib.rs" | "main.rs") {
                continue;
            }
            let own = depth(words(name).next().unwrap());
            assert!(own.is_some(), "give {folder}/{name} its place among the layers");
            let source = fs::read_to_string(&path).unwrap();
            for found in import.captures_iter(&comment.replace_all(&source, "")) {
                let modules = words(&found[1]).map(|name| homes.get(name).copied().unwrap_or(name));
                let above = modules.filter(|module| depth(module).is_some() && depth(module) < own);
                upward.extend(above.map(|module| format!("{folder}/{name} imports {module}")));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_two_files_of_a_folder_import_each_other() {
    let import = Regex::new(r"\buse super::(\w+)::").unwrap();
    let mut imports = BTreeSet::new();
    for path in LAYERS.iter().flat_map(|(folder, _)| crate::files_in(folder, ".rs")) {
        let module = match path.ends_with("mod.rs") {
            true => path.parent().unwrap().to_owned(),
            false => path.with_extension(""),
        };
        let source = fs::read_to_string(&path).unwrap();
        let siblings = import.captures_iter(&source).map(|found| module.with_file_name(&found[1]));
        imports.extend(siblings.map(|sibling| (module.clone(), sibling)));
    }
    let mutual = Vec::from_iter(
        imports.iter().filter(|(own, other)| imports.contains(&(other.clone(), own.clone()))),
    );
    assert!(imports.len() > 100 && mutual.is_empty(), "{mutual:#?}");
}
