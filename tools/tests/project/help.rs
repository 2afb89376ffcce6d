//! `--help` and the shell completions.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::folder::Folder;

/// The lines under `heading` in a help text.
fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Each command under `parent`, such as `index add`, with its help.
fn commands(folder: &Folder, parent: &str) -> Vec<(String, String)> {
    let help = folder.run(&format!("kindred {parent} --help"));
    let lines = section(&help, "Commands:").into_iter().filter(|line| !line.starts_with("   "));
    let names =
        lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let children = names.flat_map(|name| commands(folder, format!("{parent} {name}").trim()));
    let own = (!parent.is_empty()).then(|| (parent.to_owned(), help.clone()));
    own.into_iter().chain(children).collect()
}

/// What the examples take for granted.
fn shop() -> Folder {
    let folder = Folder::new();
    folder.write("orders.csv", "id,customer,status,total\n7,alice,paid,12.5\n8,bob,open,3\n");
    folder.write("index.yaml", "indexes:\n- kind: Order\n  properties:\n  - name: total\n");
    folder.run("mkdir -p .zfunc .config/fish/completions");
    folder.run("kindred import shop.db engine/examples/shop.jsonl");
    folder.run("kindred index add shop.db Order status total");
    folder
}

fn assert_serves(folder: &Folder, example: &str) {
    let free_port = if example.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
    let mut command = folder.command(&format!("exec {example} {free_port}"));
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(server.stdout.take().unwrap()).lines().next();
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(line.unwrap().unwrap().contains("DATASTORE_EMULATOR_HOST="), "{example}");
}

#[test]
fn every_command_has_examples_and_they_work() {
    let commands = commands(&Folder::new(), "");
    assert!(commands.len() > 20);
    for (name, help) in commands {
        let (folder, examples) = (shop(), section(&help, "Examples:"));
        assert!(!examples.is_empty(), "{name} has no example");
        for example in examples {
            assert!(example.contains(&format!("kindred {name} ")), "{name}: {example}");
            if example.contains("s3://") {
                folder.run("kindred replicate shop.db bucket --once");
            }
            if example.contains("migrate datastore://") {
                folder.run("test -d cloud || kindred backup shop.db cloud");
            }
            // The shop is new, its bucket and its cloud are folders, and nothing may run for ever.
            let example =
                example.replace("10m ago", "0s ago").replace("s3://backups/shop", "bucket");
            let example = example.replace("datastore://my-project", "cloud");
            match name.as_str() {
                "serve" => assert_serves(&folder, &example),
                "replicate" if !example.contains("--once") => {
                    drop(folder.run(&format!("{example} --once")))
                }
                _ => drop(folder.run(&example.replace("--follow", ""))),
            }
        }
    }
}

#[test]
#[cfg(all(feature = "cloud", feature = "replicate", feature = "serve"))]
fn every_released_command_and_flag_is_still_there() {
    let commands = commands(&Folder::new(), "");
    let released = include_str!("released_flags.txt").lines().filter(|line| !line.starts_with('#'));
    for (name, flags) in released.map(|line| line.split_once(':').unwrap()) {
        let found = commands.iter().find(|(own, _)| own == name);
        let (_, help) = found.unwrap_or_else(|| panic!("the command {name} is gone"));
        let offered =
            Vec::from_iter(help.lines().filter_map(|line| line.trim().split([' ', '[']).next()));
        for flag in flags.split_whitespace() {
            assert!(offered.contains(&flag), "{name} has lost {flag}");
        }
    }
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let folder = Folder::new();
    let complete = |before: &str, word: &str| {
        let previous = before.split(' ').next_back().unwrap();
        folder.run(&format!(
            "eval \"$(kindred completions bash)\"; COMP_WORDS=({before} {word}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _kindred kindred {word} {previous}; \
             echo \"${{COMPREPLY[@]}}\""
        ))
    };
    assert_eq!(complete("kindred", "ver"), "verify\n");
    assert_eq!(complete("kindred repair", "--dry"), "--dry-run\n");
    assert_eq!(complete("kindred init s --rules", "m"), "modern\n");
}

#[test]
fn the_other_shells_get_the_flags_too() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = Folder::new().run(&format!("kindred completions {shell}"));
        assert!(script.contains("prefix-only") && script.contains("parent-kind"), "{shell}");
    }
}
