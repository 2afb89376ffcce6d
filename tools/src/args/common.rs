//! The arguments that several commands share.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, TypedValueParser};
use kindred_db::Options;

/// Parses the path of a store. Whoever gives `-` means a stream, and would get a folder of that name.
pub fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str() == "-" {
        true => Err("a store is a folder, and cannot be a stream; `kindred export` writes entities to standard output, and ./- names a folder"),
        false if is_datastore(&path) && cfg!(feature = "cloud") => Err("only get, put, delete, query and migrate can reach Datastore"),
        false if path.to_string_lossy().contains("://") => {
            Err("a store is a folder of this machine, or for some commands datastore://PROJECT; `kindred replicate` and `kindred restore` copy one to and from other URLs")
        }
        false => Ok(path),
    })
}

pub fn is_datastore(place: &Path) -> bool {
    place.to_string_lossy().to_ascii_lowercase().starts_with("datastore:")
}

/// Has an argument that names a store take a URL on Datastore as well as a folder.
pub fn or_datastore(argument: clap::Arg) -> clap::Arg {
    #[derive(Clone)]
    struct Place;

    impl TypedValueParser for Place {
        type Value = PathBuf;

        fn parse_ref(
            &self,
            command: &clap::Command,
            argument: Option<&clap::Arg>,
            given: &OsStr,
        ) -> Result<PathBuf, clap::Error> {
            if is_datastore(given.as_ref()) {
                Ok(given.into())
            } else {
                folder().parse_ref(command, argument, given)
            }
        }
    }

    let names_a_store = ["store", "source", "destination"].contains(&argument.get_id().as_str());
    match names_a_store && cfg!(feature = "cloud") {
        true => argument
            .value_parser(Place)
            .help("The store's folder, or datastore://PROJECT[/DATABASE]"),
        false => argument,
    }
}

#[derive(clap::Args)]
pub struct Writable {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    /// The size at which the memory table is flushed, such as 64KiB [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    pub write_buffer: Option<ByteSize>,
}

impl Writable {
    pub fn options(&self) -> Options {
        self.write_buffer
            .map_or_else(Options::new, |size| Options::new().write_buffer_bytes(size.as_u64()))
    }
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace, for keys that do not carry one
    #[arg(long = "namespace", value_name = "NAME")]
    pub name: Option<String>,
}

/// Which entities to read.
#[derive(clap::Args)]
pub struct Selection {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    /// Only this entity and its descendants
    pub ancestor: Option<String>,
    /// Only this namespace; the default one is ""
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub at: super::At,
}
