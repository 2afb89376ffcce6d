//! Version 1 stores become version 2 stores, whatever happens at whichever step.

use kindred_db::{Db, Entity, Error, Key, Options, Properties, Result};
use kindred_format::header::Header;
use kindred_harness::{Fault, SimDisk};

use crate::golden::{VERSION_1, copy_of};

const STORE: &str = "/store";

fn on_simulated_disk(name: &str, seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.options().open(STORE).unwrap().close().unwrap();
    disk.files(STORE).keys().for_each(|own| disk.set_file(format!("{STORE}/{own}"), None));
    for (file, bytes) in copy_of(name).files("s") {
        disk.set_file(format!("{STORE}/{file}"), Some(bytes));
    }
    disk
}

/// Of every namespace and project, with their versions.
fn entities(db: &Db) -> Vec<Entity> {
    db.scan(..).unwrap().map(Result::unwrap).collect()
}

fn new_key(n: usize) -> Key {
    Key::id("Migrated", n as i64 + 1).unwrap()
}

/// The first life of a store under this release, up to the first error.
fn migrate(options: &Options, handle: &mut Option<Db>, acknowledged: &mut usize) -> Result<()> {
    let db = handle.insert(options.open(STORE)?);
    for upkeep in [Db::sync, Db::flush, Db::compact] {
        db.put(&new_key(*acknowledged), &Properties::new())?;
        *acknowledged += 1;
        upkeep(db)?;
    }
    db.clone().close()
}

#[test]
fn a_crash_or_a_fault_at_any_step_of_a_migration_loses_nothing() {
    let troubles = [
        (Fault::Death, true),
        (Fault::Death, false),
        (Fault::Error, true),
        (Fault::ErrorAfterEffect, true),
        (Fault::DiskFull, true),
    ];
    for (seed, name) in (0..).zip(VERSION_1) {
        let original = on_simulated_disk(name, seed);
        let stored = entities(&original.options().read_only(true).open(STORE).unwrap());
        assert_eq!(stored.len(), crate::golden::expected(name).1.len());
        for (fault, cuts_power) in troubles {
            for step in 0.. {
                let (disk, mut handle, mut acknowledged) = (original.fork(), None, 0);
                disk.plan(step, fault);
                let outcome = migrate(&disk.options(), &mut handle, &mut acknowledged);
                disk.kill(handle);
                if disk.struck().is_none() {
                    assert!(outcome.is_ok() && step > 50, "{name}: {outcome:?} after {step} steps");
                    break;
                }
                disk.clear_faults();
                if cuts_power {
                    disk.cut_power();
                }
                let case = format!("{name}, {fault:?} at step {step}");
                for options in [disk.options().read_only(true), disk.options()] {
                    let db = options.open(STORE).unwrap_or_else(|error| panic!("{case}: {error}"));
                    let (new, old): (Vec<_>, Vec<_>) =
                        entities(&db).into_iter().partition(|it| it.key.kind() == "Migrated");
                    assert!(old == stored, "{case}");
                    assert!((acknowledged..=acknowledged + 1).contains(&new.len()), "{case}");
                    assert_eq!(kindred_db::internals::check_indexes(&db).unwrap(), [], "{case}");
                }
            }
        }
    }
}

/// Release 1.0.0 goes by the manifests, so they must refuse it before anything that it would misread is named.
#[test]
fn the_manifests_are_of_version_2_before_any_commit_is() {
    for name in VERSION_1 {
        let disk = on_simulated_disk(name, 0);
        let versions = || {
            let files = disk.files(STORE);
            ["MANIFEST", "MANIFEST.copy"].map(|manifest| Header::version(&files[manifest]))
        };
        let reader = disk.options().read_only(true).open(STORE).unwrap();
        assert!(matches!(reader.put(&new_key(0), &Properties::new()), Err(Error::ReadOnly)));
        drop(reader);
        assert_eq!(versions(), [Some(1); 2]);
        let db = disk.options().open(STORE).unwrap();
        db.put(&new_key(0), &Properties::new()).unwrap();
        assert_eq!(versions(), [Some(2); 2]);
    }
}
