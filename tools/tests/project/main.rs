//! The repository keeps its word: what the README and `--help` show works, and the code is laid
//! out as `docs/architecture.md` says.

mod folder;
mod help;
mod layers;
mod links;
mod readme;

fn root() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files under `folder` whose names end with `suffix`, in order.
fn files_in(folder: &str, suffix: &str) -> Vec<std::path::PathBuf> {
    let entries = walkdir::WalkDir::new(root().join(folder)).sort_by_file_name().into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
}
