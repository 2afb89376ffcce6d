//! `changes`, `revert`, `--at` and `--history`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value as Json, json};

use crate::shell::{BINARY, Outcome, Shell};

fn json(line: &str) -> Json {
    serde_json::from_str(line).unwrap()
}

/// A store with a history, from which all orders have been deleted by mistake, and the last commit before that.
fn after_a_mistake(sh: &Shell) -> u64 {
    sh.run("init s --history 7d").ok();
    let orders = (1..=2000).map(|id| {
        format!("{{\"__key__\":\"Customer:{}/Order:{id}\",\"total\":{id}}}\n", id % 7 + 1)
    });
    sh.pipe(String::from_iter(orders), "import s -").ok();
    let good = sh.pipe(r#"{"put":[{"__key__":"Customer:1","name":"Ann"}]}"#, "apply s").ok();
    sh.run("delete s --kind Order").ok();
    sh.run(r#"put s Customer:1 {"name":"Bo"}"#).ok();
    assert!(sh.run("compact s").stderr.contains("has what was deleted"));
    good.trim().parse().unwrap()
}

/// The flags with which a command says that it can be taken back.
fn offered_undo(messages: &str) -> String {
    let line = messages.lines().find(|line| line.contains("To undo this")).unwrap();
    line[line.find("--to").unwrap()..].to_owned()
}

#[test]
fn an_update_or_an_import_is_undone_alone_and_later_writes_stay() {
    let sh = Shell::new();
    sh.run("init s --history 7d").ok();
    let orders = |ids: &[u32], total: u32| {
        String::from_iter(
            ids.iter().map(|id| format!("{{\"__key__\":\"Order:{id}\",\"total\":{total}}}\n")),
        )
    };
    let totals =
        || Vec::from_iter(sh.run("scan s").ok().lines().map(|it| json(it)["total"].clone()));
    sh.pipe(orders(&[1, 2, 3], 5), "import s -").ok();
    let update = offered_undo(&sh.query("s", "UPDATE Order SET total = total * 100", &[]).stderr);
    let import = offered_undo(&sh.pipe(orders(&[2, 4], 7), "import s -").stderr);
    sh.pipe(orders(&[5], 9), "import s -").ok();

    let preview = || {
        let rows = sh.run(&format!("revert s {update} --dry-run")).ok();
        Vec::from_iter(rows.lines().map(|it| json(it)["change"].clone()))
    };
    assert_eq!(preview(), ["replace", "skip", "replace"]);
    let done = json(&sh.run(&format!("revert s {update}")).ok());
    assert_eq!(done, json!({"restored": 2, "deleted": 0, "skipped": 1}));
    assert_eq!(totals(), [5, 7, 5, 7, 9]);
    assert_eq!(preview(), ["skip"]);
    sh.run(&format!("revert s {import}")).ok();
    assert_eq!(totals(), [5, 500, 5, 9]);
    // The second revert has left the skipped order as the update had.
    assert_eq!(preview(), ["replace"]);
    sh.run(&format!("revert s {update}")).ok();
    assert_eq!(totals(), [5, 5, 5, 9]);

    let [_, to, _, until] = Vec::from_iter(update.split(' '))[..] else { panic!("{update}") };
    sh.run(&format!("revert s --to {until} --until {to}")).fails(1, "which is earlier");
}

#[test]
fn the_stats_of_a_damaged_store_have_its_own_history() {
    let sh = Shell::new();
    after_a_mistake(&sh);
    let history =
        |text: &str| ["history_since", "history_bytes"].map(|name| json(text)[name].clone());
    let sound = history(&sh.run("stats s").ok());
    for (name, mut bytes) in sh.files("s").into_iter().filter(|(name, _)| name.ends_with(".seg")) {
        bytes[64..].fill(0);
        std::fs::write(sh.path("s").join(name), bytes).unwrap();
    }
    let damaged = history(&sh.run("stats s").fails(3, "may not save everything").stdout);
    assert!(sound[0].is_string() && sound[1].as_u64() > Some(0) && damaged[1] == sound[1]);
}

#[test]
fn the_past_is_read_by_commit_or_time_and_a_mistake_is_undone() {
    let sh = Shell::new();
    let good = after_a_mistake(&sh);
    let versions = Vec::from_iter(sh.run("history s Customer:1").ok().lines().map(json));
    let names = Vec::from_iter(
        versions.iter().map(|it| (it["properties"]["name"].clone(), it["standing"].clone())),
    );
    assert_eq!(names, [(json!("Bo"), json!("current")), (json!("Ann"), json!("past"))]);

    for at in [good.to_string(), versions[1]["time"].as_str().unwrap().to_owned()] {
        assert_eq!(json(&sh.run(&format!("get s Customer:1 --at {at}")).ok())["name"], "Ann");
        assert_eq!(sh.keys(&format!("scan s --at {at}")).len(), 2001);
        assert_eq!(
            sh.query("s", "SELECT COUNT(*) AS n FROM Order", &["--at", &at]).ok().trim(),
            r#"{"n":2000}"#
        );
    }
    sh.run(&format!("backup s then --at {good}")).ok();
    assert_eq!(sh.run("export then").ok(), sh.run(&format!("export s --at {good}")).ok());
    sh.query("s", "DELETE FROM Order", &["--at", &good.to_string()])
        .fails(2, "the past cannot be changed");

    let dry = sh.run(&format!("revert s --kind Order --to {good} --dry-run"));
    assert!(
        dry.stderr.contains("2000 entities would be restored") && dry.ok().lines().count() == 2000
    );
    assert_eq!(sh.keys("scan s"), ["Customer:1"]);
    let done = sh.run(&format!("revert s --kind Order --to {good}"));
    let undo = offered_undo(&done.stderr);
    assert_eq!(json(&done.ok()), json!({"restored": 2000, "deleted": 0, "skipped": 0}));
    assert_eq!(json(&sh.run("get s Customer:1").ok())["name"], "Bo");
    assert_eq!(json(&sh.run(&format!("revert s {undo}")).ok())["deleted"], 2000);
    sh.run("verify s").ok();
}

#[test]
fn the_lines_of_changes_rebuild_the_store_through_apply() {
    let sh = Shell::new();
    let good = after_a_mistake(&sh);
    let all = sh.run("changes s").ok();
    sh.pipe(all.clone(), "apply copy").ok();
    assert_eq!(sh.run("scan copy").ok(), sh.run("scan s").ok());
    assert!(
        all.lines().map(|line| json(line)["commit"].as_u64()).is_sorted_by(|one, next| one < next)
    );

    let later = Vec::from_iter(
        sh.run(&format!("changes s Customer:1 --since {good}")).ok().lines().map(json),
    );
    assert_eq!(later[0]["delete"].as_array().unwrap().len(), 285);
    assert_eq!(later[1]["put"], json!([{"__key__": "Customer:1", "name": "Bo"}]));
    assert_eq!(sh.run("changes s --kind Customer").ok().lines().count(), 2);
    sh.run(&format!("changes s --since {}", good + 1)).fails(1, "has no commit");
}

#[test]
fn a_follower_prints_each_commit_of_commands_that_come_and_go() {
    let sh = Shell::new();
    let since = sh.pipe(r#"{"put":[{"__key__":"A:100"}]}"#, "apply s").ok();
    let mut follow = sh.command(&format!("changes s --follow --since {}", since.trim()));
    let mut follower = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    // Its log stays until the follower has shown that it is there.
    let db = kindred_db::Db::open(sh.path("s")).unwrap();
    db.delete(&"A:100".parse().unwrap()).unwrap();
    assert_eq!(json(&lines.next().unwrap().unwrap())["delete"][0], "A:100");
    drop(db);
    (1..=10).for_each(|id| _ = sh.run(&format!("put s A:{id} {{}}")).ok());
    for id in 1..=10 {
        assert_eq!(json(&lines.next().unwrap().unwrap())["put"][0]["__key__"], format!("A:{id}"));
    }
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn settings_points_and_periods_are_shown_and_their_mistakes_named() {
    let sh = Shell::new();
    sh.run("put s A:1 {}").ok();
    assert_eq!(json(&sh.run("stats s").ok())["history_since"], Json::Null);
    let run = |args: &[&str]| Outcome::of(sh.program(BINARY, args), "");
    run(&["get", "s", "A:1", "--at", "1h ago"]).fails(1, "keeps no history");
    for (given, shown) in
        [("7d", "7d"), ("2 weeks", "14d"), ("36h", "36h"), ("90m", "1h 30m"), ("off", "off")]
    {
        assert_eq!(json(&run(&["configure", "s", "--history", given]).ok())["history"], shown);
    }
    let set = json(&sh.run("configure s --history 1d --history-bytes 1GiB").ok());
    assert_eq!(set["history_bytes"], 1 << 30);
    assert!(json(&sh.run("stats s").ok())["history_since"].is_string());
    assert_eq!(json(&sh.run("configure s --history-bytes none").ok())["history_bytes"], Json::Null);
    for period in ["7", "1M", "1mo", "-1d", "1d ago", "soon"] {
        run(&["configure", "s", &format!("--history={period}")]).fails(2, "give a length of time");
    }
    for point in ["2027-01-31", "2027-01-31T10:00", "10m", "yesterday"] {
        run(&["get", "s", "A:1", "--at", point]).fails(2, "a time with its zone");
    }
    run(&["get", "s", "A:1", "--at", "2001-01-31 15:05+01:00"]).fails(1, "reaches back to commit");
    run(&["get", "s", "A:1", "--at", "9001-01-31T15:05Z"]).fails(1, "in the future");
}

#[test]
fn verify_and_repair_cover_the_history_and_a_lossy_repair_ends_the_feed() {
    let sh = Shell::new();
    let good = after_a_mistake(&sh);
    let files = std::fs::read_dir(sh.path("s")).unwrap().map(|it| it.unwrap().path());
    let past = Vec::from_iter(files.filter(|it| it.extension().is_some_and(|end| end == "past")));
    let of_kind = |magic: &[u8]| {
        past.iter().rfind(|it| std::fs::read(it).unwrap().starts_with(magic)).unwrap()
    };
    let flip = |path| {
        let mut bytes = std::fs::read(path).unwrap();
        bytes[110] ^= 1;
        std::fs::write(path, bytes).unwrap();
    };
    past.iter().for_each(|it| {
        _ = Outcome::of(sh.program(BINARY, &["inspect", it.to_str().unwrap()]), "").ok()
    });
    flip(of_kind(b"KINDREDS"));
    sh.run("verify s").fails(3, "will heal it with no loss");
    sh.run("repair s").ok();
    assert_eq!(sh.keys(&format!("scan s --at {good}")).len(), 2001);
    flip(of_kind(b"KINDREDL"));
    assert!(sh.run("verify s").fails(3, "damaged").stdout.contains("costs only history"));
    sh.run("repair s").fails(4, "works again");
    sh.run("verify s").ok();

    let seen = sh.pipe(r#"{"put":[{"__key__":"A:1"}]}"#, "apply s").ok();
    let segments = std::fs::read_dir(sh.path("s")).unwrap().map(|it| it.unwrap().path());
    std::fs::remove_file(
        segments.filter(|it| it.extension().is_some_and(|end| end == "seg")).max().unwrap(),
    )
    .unwrap();
    sh.run("repair s").fails(4, "works again");
    sh.run(&format!("changes s --since {}", seen.trim())).fails(1, "no longer has the commits");
    sh.run("verify s").ok();
}
