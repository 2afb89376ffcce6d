//! Nothing that a command makes is more open than what it is made from.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use walkdir::WalkDir;

use crate::shell::{BINARY, Outcome, Shell};

const NOBODY: u32 = 65_534;

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

/// All the rights that anyone but the owner has to `path`, or to anything in it.
fn shared_rights(path: &Path) -> u32 {
    let modes = WalkDir::new(path).into_iter().map(|entry| mode(entry.unwrap().path()));
    modes.fold(0, |all, mode| all | mode & 0o077)
}

/// A shell with the store `s`, whose folder alone has the mode.
fn with_store(mode: u32) -> Shell {
    let sh = Shell::new();
    let rows: String = (1..=5000).map(|id| format!("{id},row {id:050}\n")).collect();
    sh.run("init s").ok();
    sh.pipe(format!("id,text\n{rows}"), "import s - --kind A --key id").ok();
    chmod(&sh.path("s"), mode);
    sh
}

/// Under a umask that hides nothing.
fn run_openly(sh: &Shell, line: &str) -> String {
    Outcome::of(sh.program("sh", &["-c", &format!("umask 0 && exec \"$0\" {line}"), BINARY]), "")
        .ok()
}

#[test]
fn no_copy_is_more_open_than_its_source() {
    for (store_mode, allowed) in [(0o700, 0), (0o710, 0), (0o750, 0o050)] {
        let sh = with_store(store_mode);
        for line in [
            "backup s backup",
            "export s --output all.jsonl",
            "export s --output all.csv",
            "export s --skip-damaged --output readable.jsonl",
            "export s --format datastore --output cloud",
            "import from-file all.jsonl",
            "import from-cloud cloud",
            "import from-input - < all.jsonl",
        ] {
            run_openly(&sh, line);
        }
        for entry in fs::read_dir(sh.path("")).unwrap() {
            let path = entry.unwrap().path();
            if !path.ends_with("s") {
                assert_eq!(shared_rights(&path) & !allowed, 0, "{path:?} from {store_mode:o}");
            }
        }
    }
    let sh = with_store(0o755);
    let usual = mode(&sh.path("s/MANIFEST"));
    sh.run("export s --output public.jsonl").ok();
    assert_eq!(mode(&sh.path("public.jsonl")), usual, "an open store's copy is not closed");
}

#[test]
fn the_temporary_copy_of_a_damaged_store_is_private() {
    let sh = with_store(0o755);
    let segments = sh.files("s").into_iter().filter(|(name, _)| name.ends_with(".seg"));
    let (name, mut bytes) = segments.max_by_key(|(_, bytes)| bytes.len()).unwrap();
    bytes[5000] ^= 1;
    fs::write(sh.path("s").join(name), bytes).unwrap();
    fs::create_dir(sh.path("tmp")).unwrap();

    let mut export = sh.command("export s --skip-damaged");
    export.env("TMPDIR", sh.path("tmp")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = export.spawn().unwrap();
    // The pipe is too small for the rest, so the command waits with its copy in place.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let copies = fs::read_dir(sh.path("tmp")).unwrap().map(|entry| mode(&entry.unwrap().path()));
    let copies = Vec::from_iter(copies);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(copies, [0o700]);
}

#[test]
fn an_output_file_that_is_replaced_keeps_its_mode_and_its_group() {
    let (sh, name) = (with_store(0o755), "out.jsonl");
    for old_mode in [0o600, 0o640, 0o664] {
        fs::write(sh.path(name), "old").unwrap();
        chmod(&sh.path(name), old_mode);
        // Only root may give it any group.
        let _ = chown(sh.path(name), None, Some(NOBODY));
        let old_group = fs::metadata(sh.path(name)).unwrap().gid();
        sh.run(&format!("export s --output {name}")).ok();
        let new = fs::metadata(sh.path(name)).unwrap();
        assert!(new.len() > 3);
        assert_eq!((new.mode() & 0o777, new.gid()), (old_mode, old_group));
    }
}

#[test]
fn a_store_is_created_in_a_folder_that_cannot_be_listed() {
    let sh = Shell::new();
    fs::create_dir(sh.path("drop")).unwrap();
    chmod(&sh.path("drop"), 0o333);
    // Root may list anything, and another user may not reach the binary where it is.
    let is_root = fs::metadata(sh.path("drop")).unwrap().uid() == 0;
    chmod(&sh.path(""), 0o755);
    let copy = Outcome::of(sh.program("cp", &[BINARY, "kindred"]), "");
    copy.ok();
    for line in
        ["put drop/s A:1 {}", "backup drop/s drop/copy", "export drop/copy --output drop/out"]
    {
        let binary = sh.path("kindred");
        let mut command = sh.program(binary.to_str().unwrap(), &Vec::from_iter(line.split(' ')));
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        Outcome::of(command, "").ok();
    }
    chmod(&sh.path("drop"), 0o755);
}
