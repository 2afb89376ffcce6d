//! `datastore://` in place of a store, and `kindred migrate`, against `kindred serve`.

use std::process::Command;

use crate::serve::Running;
use crate::shell::Shell;

const URL: &str = "datastore://example";

fn command(
    shell: &Shell,
    server: &Running,
    name: &str,
    place: &str,
    arguments: &[&str],
) -> Command {
    let mut command = shell.command(name);
    command.arg(place).args(arguments).env("DATASTORE_EMULATOR_HOST", server.address.to_string());
    command
}

/// The exit status, and standard output and standard error.
fn outcome(mut command: Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_commands_print_the_same_for_a_folder_and_for_a_url() {
    let shell = Shell::new();
    let server = Running::start(&shell, "--temporary");
    for (name, arguments, status) in [
        ("put", &["A:1", r#"{"n": 2.5, "tags": ["x"]}"#][..], 0),
        ("put", &["A:1/B:b", r#"{"n": 1}"#], 0),
        ("put", &["A:2", r#"{"n": 3}"#], 0),
        ("put", &["A:3", "{}"], 0),
        ("put", &["A:1", "{}", "--namespace", "other"], 0),
        ("get", &["A:1"], 0),
        ("get", &["A:9"], 1),
        ("query", &["SELECT * FROM A ORDER BY n"], 0),
        ("query", &["SELECT * FROM A WHERE n > 2", "--format", "csv"], 0),
        ("query", &["SELECT COUNT(*), SUM(n) AS sum, MAX(n) FROM A"], 0),
        ("query", &["UPDATE A SET n = n * 2 WHERE n > 2.6", "--dry-run"], 0),
        ("query", &["UPDATE A SET n = n * 2 WHERE n > 2.6", "--force"], 0),
        ("delete", &["A:3"], 0),
        ("delete", &["A:3"], 0),
        ("delete", &["A:1", "--tree"], 0),
        ("query", &["SELECT *"], 0),
        ("delete", &["--kind", "A"], 0),
        ("delete", &["--all", "--namespace", "other"], 0),
    ] {
        let [local, remote] =
            ["shop.db", URL].map(|place| outcome(command(&shell, &server, name, place, arguments)));
        assert_eq!(
            (local.0, remote.0, &remote.1),
            (status, status, &local.1),
            "{arguments:?}: {}",
            remote.2
        );
    }
    for (name, arguments, status, words) in [
        ("query", &["SELECT n, COUNT(*) FROM A GROUP BY n"][..], 1, "no GROUP BY"),
        ("query", &["DELETE FROM A"], 1, "--force"),
        ("query", &["SELECT * FROM A", "--explain"], 2, "--explain works only"),
        ("query", &["SELECT * FROM Typo"], 0, "Typo"),
        ("scan", &[], 2, "only get, put, delete, query and migrate"),
        ("migrate", &["new.db", "--follow"], 2, "no change feed"),
    ] {
        let (found, _, message) = outcome(command(&shell, &server, name, URL, arguments));
        assert!(found == status && message.contains(words), "{arguments:?}: {message}");
    }
    let (status, _, message) =
        outcome(command(&shell, &server, "put", "datastore:/example", &["A:1", "{}"]));
    assert!(status == 1 && message.contains("datastore://PROJECT"), "{message}");
}

#[cfg(unix)]
#[test]
fn a_migration_follows_until_a_signal_and_one_back_gives_the_same_export() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let shell = Shell::new();
    let server = Running::start(&shell, "--temporary");
    let run = |name, place, arguments: &[&str]| {
        let (status, printed, message) = outcome(command(&shell, &server, name, place, arguments));
        assert_eq!(status, 0, "{message}");
        printed
    };
    run("put", "shop.db", &["A:1", r#"{"n": 1}"#]);
    run("put", "shop.db", &["A:2", r#"{"n": 2}"#]);
    let mut following = command(&shell, &server, "migrate", "shop.db", &[URL, "--follow"]);
    let mut child = following.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().starts_with("Caught up")));
    run("put", "shop.db", &["A:3", r#"{"n": 3.0}"#, "--namespace", "late"]);
    run("delete", "shop.db", &["A:1"]);
    assert!(
        Command::new("sh")
            .args(["-c", "kill $0", &child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "{\"entities\":2,\"written\":3,\"deleted\":1}\n"
    );

    run("migrate", URL, &["back.db"]);
    assert_eq!(run("export", "back.db", &[]), run("export", "shop.db", &[]));
}
