//! Generates the messages of `datastore.proto`, their JSON, and the walk that weighs them.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto};

/// The messages that are not generated, and the modules that have them.
const EXTERNS: [(&str, &str); 3] = [
    (".google.protobuf", "::pbjson_types"),
    (".google.protobuf.Timestamp", "crate::Time"),
    (".datastore.NestedArray", "crate::NestedArray"),
];

/// These would make every element of a list large.
const BOXED: [&str; 7] = [
    "Value.content.key_value",
    "Value.content.entity_value",
    "Filter.filter_type.property_filter",
    "Mutation.operation.insert",
    "Mutation.operation.update",
    "Mutation.operation.upsert",
    "Mutation.operation.delete",
];

/// Where pbjson departs from protobuf's JSON mapping.
const AMENDMENTS: [(&str, &str); 6] = [
    // Null leaves any field unset,
    ("= Some(map_.next_value()?);", "= map_.next_value()?;"),
    ("::<std::collections::BTreeMap<_, _>>()?", "::<Option<_>>()?.unwrap_or_default()"),
    (
        "Some(map_.next_value::<::pbjson::private::BytesDeserialize<_>>()?.0)",
        "map_.next_value::<Option<::pbjson::private::BytesDeserialize<_>>>()?.map(|x| x.0)",
    ),
    (
        "Some(map_.next_value::<::pbjson::private::NumberDeserialize<_>>()?.0)",
        "map_.next_value::<Option<::pbjson::private::NumberDeserialize<_>>>()?.map(|x| x.0)",
    ),
    // but for the one that stands for null.
    (
        "map_.next_value::<::std::option::Option<::pbjson_types::NullValue>>()?.map(|x| value::Content::NullValue(x as i32))",
        "map_.next_value::<serde::de::IgnoredAny>().map(|_| Some(value::Content::NullValue(0)))?",
    ),
    // NaN and the infinities are strings.
    ("(\"doubleValue\", v)", "(\"doubleValue\", &crate::json::Double(*v))"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=datastore.proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let files = protox::compile(["datastore.proto"], ["."])?;

    let (mut types, mut json) = (prost_build::Config::new(), pbjson_build::Builder::new());
    types.compile_well_known_types().btree_map(["."]);
    json.btree_map(["."]).exclude([".datastore.NestedArray"]);
    for (name, path) in EXTERNS {
        types.extern_path(name, path);
        json.extern_path(name, path);
    }
    for field in BOXED {
        types.boxed(format!(".datastore.{field}"));
    }
    types.compile_fds(files.clone())?;

    let (mut walks, mut enums) = (String::new(), Vec::new());
    for file in files.file {
        for message in file.message_type.iter().filter(|_| file.package() == "datastore") {
            write_walk(&mut walks, message)?;
        }
        enums.extend(file.enum_type.iter().map(|it| it.name().to_owned()));
        json.register_file_descriptor(file);
    }
    fs::write(out.join("datastore.weigh.rs"), walks)?;

    json.build(&[".datastore"])?;
    let path = out.join("datastore.serde.rs");
    let mut code = fs::read_to_string(&path)?;
    for (old, new) in AMENDMENTS {
        assert!(code.contains(old), "pbjson no longer writes {old}");
        code = code.replace(old, new);
    }
    for name in enums {
        let nullable = format!("map_.next_value::<Option<{name}>>()?.map(|x| x as i32)");
        code = code.replace(&format!("Some(map_.next_value::<{name}>()? as i32)"), &nullable);
    }
    Ok(fs::write(path, code)?)
}

/// The Rust type of a field, if that is a message of the file's own.
fn own_type(field: &FieldDescriptorProto) -> Option<&str> {
    field.type_name().strip_prefix(".datastore.").filter(|_| field.r#type() == Type::Message)
}

fn write_walk(out: &mut String, message: &DescriptorProto) -> std::fmt::Result {
    let name = message.name();
    if name == "NestedArray" {
        return Ok(());
    }
    writeln!(
        out,
        "impl Weigh for {name} {{ fn weigh(field: Field<'_>, room: &Room) -> crate::Result<()> {{"
    )?;
    writeln!(out, "match field.number {{")?;
    for field in &message.field {
        let is_entry = |entry: &&DescriptorProto| field.type_name().ends_with(entry.name());
        let entry = message.nested_type.iter().find(is_entry);
        let is_boxed = |path: &&str| path.starts_with(name) && path.ends_with(field.name());
        let call = match (entry.and_then(|entry| own_type(&entry.field[1])), own_type(field)) {
            (Some(value), _) => format!("map_entry::<{value}>"),
            (_, Some(own)) if field.label() == Label::Repeated => format!("element::<{own}>"),
            (_, Some(own)) if BOXED.iter().any(is_boxed) => format!("boxed::<{own}>"),
            (_, Some(own)) => format!("inline::<{own}>"),
            _ if field.label() == Label::Repeated => "element::<String>".to_owned(),
            _ => continue,
        };
        writeln!(out, "{} => room.{call}(field),", field.number())?;
    }
    writeln!(out, "_ => room.inline::<String>(field), }} }} }}")
}
