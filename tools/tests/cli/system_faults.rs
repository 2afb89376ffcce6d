//! The real binary is killed, runs out of disk, and has its system calls fail.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::thread;

use serde_json::{Value, json};

use crate::shell::{BINARY, Outcome, Shell};

const WRITES_PER_COMMIT: usize = 3;

/// Commit `n` moves a counter to `n`, and adds entities that all carry `n`.
fn commit_line(n: usize) -> String {
    let entries = (1..WRITES_PER_COMMIT).map(|part| json!({"__key__": format!("Log:x/Entry:{n}/Part:{part}"), "n": n, "text": "x".repeat(n % 7 * 300)}));
    format!(
        "{}\n",
        json!({"put": entries.chain([json!({"__key__": "Log:x", "n": n})]).collect::<Vec<_>>()})
    )
}

/// Checks that the store holds exactly the commits from 1 to some number, and gives that number.
fn whole_commits(sh: &Shell, store: &str) -> usize {
    let scan = sh.run(&format!("scan {store}"));
    if scan.stderr.contains("is not a Kindred store") {
        return 0;
    }
    let stamp =
        |line: &str| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap() as usize;
    let stamps: Vec<usize> = scan.ok().lines().map(stamp).collect();
    let last = stamps.first().copied().unwrap_or(0);
    let entries = (1..=last).flat_map(|n| [n; WRITES_PER_COMMIT - 1]);
    assert!(stamps.iter().skip(1).copied().eq(entries), "part of a commit is missing");
    last
}

/// Checks that the store has every acknowledged commit, and takes one more.
fn assert_recovers(sh: &Shell, store: &str, acknowledged: usize) {
    let found = whole_commits(sh, store);
    assert!(
        (acknowledged..=acknowledged + 1).contains(&found),
        "{acknowledged} acknowledged, {found} found"
    );
    sh.pipe(commit_line(found + 1), &format!("apply {store}")).ok();
    assert_eq!(whole_commits(sh, store), found + 1);
}

#[test]
fn a_process_killed_in_mid_write_keeps_every_acknowledged_commit_and_no_part_of_another() {
    let (sh, mut rng, mut stored) = (Shell::new(), fastrand::Rng::with_seed(1), 0);
    for _ in 0..25 {
        let mut command = sh.command("apply s --write-buffer 16KiB");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feeder = thread::spawn(move || {
            (stored + 1..).try_for_each(|n| stdin.write_all(commit_line(n).as_bytes()))
        });
        let mut acknowledgements = BufReader::new(child.stdout.take().unwrap()).lines();
        let before_kill = acknowledgements.by_ref().take(rng.usize(1..120)).count();
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), None, "it was still running");
        let acknowledged = stored + before_kill + acknowledgements.count();
        feeder.join().unwrap().unwrap_err();

        let crashed = sh.files("s");
        stored = whole_commits(&sh, "s");
        assert!(
            (acknowledged..=acknowledged + 1).contains(&stored),
            "{acknowledged} acknowledged, {stored} found"
        );
        assert!(sh.files("s") == crashed, "reading a crashed store changed it");
    }
    assert_recovers(&sh, "s", stored);
}

pub fn can_run(sh: &Shell, program: &str, args: &[&str], need: &str) -> bool {
    let works = sh.program(program, args).output().is_ok_and(|output| output.status.success());
    if !works {
        eprintln!("skipped: this test needs {need}");
    }
    works
}

/// Runs `apply` on `commits` lines under strace, and gives the outcome with the trace.
fn apply_traced(
    sh: &Shell,
    store: &str,
    commits: usize,
    strace_args: &[&str],
) -> (Outcome, String) {
    let mut command = sh.program("strace", &["-f", "-y", "-o", "trace"]);
    command.args(strace_args).args([BINARY, "apply", store, "--write-buffer", "8KiB"]);
    let outcome = Outcome::of(command, (1..=commits).map(commit_line).collect::<String>());
    (outcome, fs::read_to_string(sh.path("trace")).unwrap())
}

#[test]
fn a_failing_or_fatal_system_call_loses_no_acknowledged_commit() {
    let sh = Shell::new();
    if !can_run(&sh, "strace", &["-e", "inject=getpid:error=EIO", "true"], "strace") {
        return;
    }
    let calls = ["pwrite64", "fallocate", "fdatasync", "fsync", "/^rename", "/^unlink"];
    let faults = ["error=EIO", "error=ENOSPC", "signal=KILL"];
    let mut struck = 0;
    for (number, (call, fault)) in
        calls.iter().flat_map(|call| faults.map(|fault| (call, fault))).enumerate()
    {
        for when in [1, 2, 3, 5, 8, 13] {
            let (store, inject) =
                (format!("s{number}-{when}"), format!("inject={call}:{fault}:when={when}"));
            let (outcome, trace) =
                apply_traced(&sh, &store, 30, &["-e", &format!("trace={call}"), "-e", &inject]);
            let failed = trace.lines().filter(|line| line.contains("(INJECTED)"));
            struck += usize::from(failed.clone().count() > 0 || outcome.status.is_none());
            // No commit depends on these two files, one that cannot be removed is left for the next
            // open, and a write is made again once there is space. Nothing else may pass unsaid.
            let is_spare = |line: &str| line.contains("/HEAD>") || line.contains("/RESERVE>");
            let is_shortage = fault.contains("ENOSPC") && ["pwrite64", "fallocate"].contains(call);
            let may_go_on = call.contains("unlink") || is_shortage || failed.clone().all(is_spare);
            let is_as_promised = match outcome.status {
                Some(0) => may_go_on && outcome.stdout.lines().count() == 30,
                Some(1) => {
                    outcome.stderr.contains("os error")
                        || is_shortage && outcome.stderr.contains("No space")
                }
                status => status.is_none() && fault.contains("KILL"),
            };
            assert!(is_as_promised, "{inject}: {outcome:?}");
            assert_recovers(&sh, &store, outcome.stdout.lines().count());
        }
    }
    assert!(struck >= 70, "only {struck} faults struck");
}

#[test]
fn a_commit_is_acknowledged_only_after_its_log_is_synced() {
    let sh = Shell::new();
    if !can_run(&sh, "strace", &["true"], "strace") {
        return;
    }
    let (outcome, trace) = apply_traced(&sh, "s", 30, &["-e", "trace=pwrite64,fdatasync,write"]);
    assert_eq!(outcome.ok().lines().count(), 30);
    let main_thread = trace.split(' ').next().unwrap();
    let (mut unsynced_log, mut synced_records) = (None, 0);
    for call in trace.lines().filter(|line| line.split(' ').next() == Some(main_thread)) {
        let file = call.split(['<', '>']).nth(1);
        if call.contains("pwrite64(") && call.contains("\"KCM2") {
            unsynced_log = file;
        } else if call.contains("fdatasync(")
            && unsynced_log.take_if(|log| Some(*log) == file).is_some()
        {
            synced_records += 1;
        } else if call.contains(" write(1<") {
            assert_eq!(unsynced_log, None, "{call}");
        }
    }
    assert!(synced_records >= 30);
}

struct Mount<'a>(&'a Shell);

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("umount", &["small"]).status();
    }
}

impl<'a> Mount<'a> {
    fn tmpfs(sh: &'a Shell, size: &str) -> Option<Self> {
        fs::create_dir(sh.path("small")).unwrap();
        let args = ["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs", "small"];
        can_run(sh, "mount", &args, "root, to mount a small tmpfs").then_some(Self(sh))
    }

    fn take_the_rest(&self) -> File {
        let mut filler = File::create(self.0.path("small/filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
        filler
    }
}

#[test]
fn the_commands_alone_free_a_full_disk() {
    for way_out in ["Log:x --tree", "--kind Part"] {
        let sh = Shell::new();
        let Some(mount) = Mount::tmpfs(&sh, "6m") else { return };
        let input: String = (1..=5000).map(commit_line).collect();
        sh.pipe(input, "apply small/s").fails(1, "No space left on device");
        let _filler = mount.take_the_rest();
        let large = format!(r#"{{"text":"{}"}}"#, "x".repeat(100_000));
        sh.pipe(&*large, "put small/s A:1 -").fails(1, "delete");
        sh.run(&format!("delete small/s {way_out}")).ok();
        sh.run("compact small/s").ok();
        sh.pipe(large, "put small/s A:1 -").ok();
        sh.run("verify small/s").ok();
    }
}

#[test]
fn a_full_disk_stops_writes_with_a_clear_error_and_loses_nothing() {
    let sh = Shell::new();
    let Some(mount) = Mount::tmpfs(&sh, "600k") else { return };
    let resize = |size: &str| {
        assert!(
            sh.program("mount", &["-o", &format!("remount,size={size}"), "small"])
                .status()
                .unwrap()
                .success()
        )
    };
    for (store, write_buffer) in [("small/a", "16KiB"), ("small/b", "32MiB")] {
        resize("600k");
        let input: String = (1..=2000).map(commit_line).collect();
        let outcome = sh
            .pipe(input, &format!("apply {store} --write-buffer {write_buffer}"))
            .fails(1, "No space left on device");
        let acknowledged = outcome.stdout.lines().count();

        let filler = mount.take_the_rest();
        assert!(
            acknowledged > 20 && whole_commits(&sh, store) >= acknowledged,
            "it can be read while the disk is full"
        );
        sh.run(&format!("put {store} A:1 {{}}")).fails(1, "No space left on device");

        resize("20m");
        assert_recovers(&sh, store, acknowledged);
        fs::remove_dir_all(sh.path(store)).unwrap();
        filler.set_len(0).unwrap();
    }
}
