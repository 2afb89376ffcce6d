//! Finds an export's shards from whichever of its folders or files is given, and reads them.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use walkdir::WalkDir;

use super::messages::{KindFile, Overall};
use super::{KIND_SUFFIX, OVERALL_SUFFIX, OVERALL_VERSION, SHARD_PREFIX, decode, framing};
use crate::formats::{Form, Origin, Place, Source, Take};
use crate::streams::input::{Input, read_all};
use crate::streams::output::{listed, progress_bar};

/// A shard lies this deep under the folder that Firebase's emulator writes its export into.
const MAX_FOLDER_DEPTH: usize = 4;

/// A whole export, some of its kinds, or one shard.
#[derive(Default)]
pub struct ManagedSource {
    shards: Vec<PathBuf>,
    /// A shard that was given on its own, and may have come through a pipe.
    lone: Option<Input>,
    promises: Vec<Promise>,
    origin: Option<Origin>,
}

/// How many entities the overall file says that some shards hold. Nothing else shows that a shard
/// was cut off between two records.
struct Promise {
    kind_file: PathBuf,
    shards: Range<usize>,
    entities: u64,
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether `path` is a folder, or has the name of an export's metadata.
pub fn leads_to_shards(path: &Path) -> bool {
    path.is_dir()
        || [OVERALL_SUFFIX, KIND_SUFFIX].iter().any(|suffix| file_name(path).ends_with(suffix))
}

/// Whether `path` has the name of a shard.
pub fn is_shard(path: &Path) -> bool {
    file_name(path).strip_prefix(SHARD_PREFIX).is_some_and(|number| number.parse::<u64>().is_ok())
}

/// The file that the metadata at `from` names.
fn named_by(from: &Path, relative: &str) -> Result<PathBuf> {
    let stays_inside =
        Path::new(relative).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays_inside, "it names {relative:?}, which is outside its folder");
    let path = from.with_file_name(relative);
    ensure!(
        path.is_file(),
        "it names {}, which is missing; copy the whole export, or import one kind's folder or one shard",
        path.display()
    );
    Ok(path)
}

/// The names of the shards that an `.export_metadata` file lists.
pub fn shard_list(file: impl Read) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    file.take(framing::MAX_RECORD_BYTES as u64).read_to_end(&mut bytes)?;
    let kinds = KindFile::decode(&*bytes).context("it is damaged")?.kinds;
    ensure!(!kinds.is_empty(), "it lists no shards, so it is cut short");
    Ok(kinds.into_iter().flat_map(|kind| kind.names).collect())
}

impl ManagedSource {
    /// `path` is any folder of an export, or one of its metadata files.
    pub fn open(path: &Path) -> Result<Self> {
        let files = if path.is_dir() { files_under(path)? } else { vec![path.to_owned()] };
        let ending = |suffix| {
            files.iter().filter(|path| file_name(path).ends_with(suffix)).collect::<Vec<_>>()
        };
        let mut source = Self::default();
        match (&ending(OVERALL_SUFFIX)[..], &ending(KIND_SUFFIX)[..]) {
            ([overall], kind_files) => {
                let named =
                    source.add_overall(overall).with_context(|| overall.display().to_string())?;
                if let Some(other) = kind_files.iter().find(|path| !named.contains(path)) {
                    bail!(
                        "{} is no part of the export {}; import each on its own",
                        other.display(),
                        overall.display()
                    );
                }
            }
            ([], []) => {
                source.shards.extend(files.iter().filter(|path| is_shard(path)).cloned());
                ensure!(
                    !source.shards.is_empty(),
                    "{} is a folder, and has no Datastore export in it; to import a file, give its name",
                    path.display()
                );
            }
            ([], kind_files) => kind_files.iter().try_for_each(|path| source.add_kind(path))?,
            (several, _) => {
                let names: Vec<_> = several.iter().map(|path| path.to_string_lossy()).collect();
                bail!("{} holds several exports; give one of {}", path.display(), listed(&names))
            }
        }
        Ok(source)
    }

    /// One shard alone.
    pub fn of_shard(input: Input) -> Self {
        Self { shards: vec![input.name.clone().into()], lone: Some(input), ..Self::default() }
    }

    /// Gives the `.export_metadata` files that it names.
    fn add_overall(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut records = framing::Reader::new(File::open(path)?);
        ensure!(
            records.read()?.as_deref() == Some(OVERALL_VERSION),
            "it is not of a known version"
        );
        let record = records.read()?.context("it is cut short")?;
        if let Ok(file) = File::open(path.with_file_name(Origin::FILE)) {
            self.origin = Some(Origin::parse(&read_all(file)?)?);
        }
        let mut named = Vec::new();
        for part in Overall::decode(&*record).context("it is damaged")?.parts {
            let (kind_file, first) = (named_by(path, &part.path)?, self.shards.len());
            self.add_kind(&kind_file)?;
            named.push(kind_file.clone());
            let shards = first..self.shards.len();
            self.promises.extend(part.entities.map(|entities| Promise {
                kind_file,
                shards,
                entities,
            }));
        }
        Ok(named)
    }

    fn add_kind(&mut self, path: &Path) -> Result<()> {
        let shards =
            || shard_list(File::open(path)?)?.iter().map(|name| named_by(path, name)).collect();
        let shards: Result<Vec<_>> = shards();
        self.shards.extend(shards.with_context(|| path.display().to_string())?);
        Ok(())
    }

    fn open_shard(&self, path: &Path) -> Result<File> {
        Ok(match &self.lone {
            Some(input) => input.bytes()?.try_clone()?,
            None => File::open(path)?,
        })
    }
}

/// The files under `folder`, less the hidden ones that macOS and unfinished exports leave.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder)
        .follow_links(true)
        .max_depth(MAX_FOLDER_DEPTH)
        .sort_by_file_name()
        .into_iter();
    let shown =
        walk.filter_entry(|entry| entry.depth() == 0 || !file_name(entry.path()).starts_with('.'));
    let paths =
        shown.map(|entry| entry.map(|entry| entry.into_path())).collect::<Result<Vec<_>, _>>();
    paths.with_context(|| format!("cannot read {}", folder.display()))
}

impl Source for ManagedSource {
    fn read(&mut self, own_project: &str, take: Take<'_>) -> Result<()> {
        let sizes = self.shards.iter().flat_map(fs::metadata).map(|metadata| metadata.len());
        let progress =
            progress_bar("Checking", self.lone.as_ref().map_or(sizes.sum(), |input| input.len));
        let mut counts = Vec::new();
        for (number, path) in (0..).zip(&self.shards) {
            let file =
                self.open_shard(path).with_context(|| format!("cannot read {}", path.display()))?;
            let (mut records, mut count) = (framing::Reader::new(progress.wrap_read(file)), 0);
            let mut read_all = || {
                while let Some(record) = records.read()? {
                    let (key, properties) = decode::entity(record, own_project)?;
                    take(Place(number, records.offset), key, properties)?;
                    count += 1;
                }
                anyhow::Ok(())
            };
            read_all().with_context(|| self.describe(Place(number, records.offset)))?;
            counts.push(count);
        }
        for Promise { kind_file, shards, entities } in &self.promises {
            let found: u64 = counts[shards.clone()].iter().sum();
            ensure!(
                found == *entities,
                "the export says that {} has {entities} entities, and its shards hold {found}; copy it \
                 again, or give that folder to import what is there",
                kind_file.parent().unwrap_or(kind_file).display()
            );
        }
        Ok(())
    }

    fn describe(&self, Place(shard, offset): Place) -> String {
        format!("{}, offset {offset}", self.shards[shard as usize].display())
    }

    fn form(&self) -> Form {
        Form::Exact
    }

    fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }
}
