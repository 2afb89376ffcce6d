//! `kindred serve` on a real port of loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use kindred_server::Method;
use kindred_server::client::{Client, Transport};
use kindred_wire::{self as wire, Code, Encoding, Result};
use serde_json::json;

use crate::shell::Shell;

const TRANSPORTS: [Transport; 3] =
    [Transport::Grpc, Transport::Http(Encoding::Protobuf), Transport::Http(Encoding::Json)];

pub struct Running {
    child: Child,
    pub address: SocketAddr,
}

impl Running {
    pub fn start(shell: &Shell, arguments: &str) -> Self {
        let mut command = shell.command(&format!("serve --listen 127.0.0.1:0 {arguments}"));
        Self::of(
            command
                .envs(["TMPDIR", "TMP"].map(|name| (name, shell.path(""))))
                .stderr(Stdio::null()),
        )
    }

    fn of(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self {
            child,
            address: line.strip_prefix("export DATASTORE_EMULATOR_HOST=").unwrap().parse().unwrap(),
        }
    }

    fn client(&self, transport: Transport) -> Client {
        Client::connect(self.address, transport, "p").unwrap()
    }

    /// The whole response to a request whose first line is `start`.
    fn raw(&self, start: &str, headers: &[&str], body: &str) -> String {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let host = if headers.iter().any(|header| header.starts_with("Host")) {
            ""
        } else {
            "Host: localhost:1\r\n"
        };
        let (headers, len) =
            (String::from_iter(headers.iter().map(|header| format!("{header}\r\n"))), body.len());
        let request = format!(
            "{start} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: {len}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).map(|_| response).unwrap()
    }

    fn status(&self, start: &str, headers: &[&str], body: &str) -> u16 {
        self.raw(start, headers, body)[9..12].parse().unwrap()
    }

    fn signal(&self, name: &str) {
        let id = self.child.id().to_string();
        assert!(
            Command::new("sh").args(["-c", "kill -$0 $1", name, &id]).status().unwrap().success()
        );
    }

    fn terminate(mut self) {
        // Windows has no such signal, so there it is killed as it is dropped.
        if cfg!(unix) {
            self.signal("TERM");
            assert_eq!(self.child.wait().unwrap().code(), Some(0));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn message<M: wire::Wire>(mut json: serde_json::Value) -> M {
    json["projectId"] = "p".into();
    Encoding::Json.decode(json.to_string().as_bytes()).unwrap()
}

fn insert(client: &mut Client, id: i64) -> Result<wire::CommitResponse> {
    let entity = json!({"key": {"path": [{"kind": "A", "id": id}]}, "properties": {"n": {"integerValue": id}}});
    let request: wire::CommitRequest =
        message(json!({"mode": "NON_TRANSACTIONAL", "mutations": [{"insert": entity}]}));
    client.call(Method::Commit, &request)
}

fn count(client: &mut Client) -> usize {
    let request: wire::RunQueryRequest = message(json!({"query": {}}));
    client
        .call::<wire::RunQueryResponse>(Method::RunQuery, &request)
        .unwrap()
        .batch
        .unwrap()
        .entity_results
        .len()
}

#[test]
fn one_port_answers_and_refuses_alike_in_all_three_forms_and_sigterm_closes_the_store() {
    let shell = Shell::new();
    std::fs::write(shell.path("index.yaml"), "indexes:\n- kind: A\n  properties:\n  - name: n\n")
        .unwrap();
    let server = Running::start(&shell, "store --indexes index.yaml");
    assert!(server.raw("GET /", &[], "").ends_with("\r\n\r\nOk\n"));
    for (id, transport) in (1..).zip(TRANSPORTS) {
        let client = &mut server.client(transport);
        insert(client, id).unwrap();
        assert_eq!(insert(client, id).unwrap_err().code, Code::AlreadyExists);
        for method in Method::ALL {
            assert_eq!(client.send(method, b"\xff\xff").unwrap_err().code, Code::InvalidArgument);
        }
        let fault = client.send(Method::Commit, &vec![b' '; (10 << 20) + 1]).unwrap_err();
        assert!(
            fault.code == Code::InvalidArgument && fault.message.contains("at most 10485760"),
            "{fault}"
        );
        assert_eq!(count(client), id as usize);
    }
    let (json, grpc) =
        (["Content-Type: application/json; charset=utf-8"], ["Content-Type: application/grpc"]);
    assert_eq!(
        server.status("POST /v1/projects/example.com%3Aapp:beginTransaction?alt=json", &json, ""),
        200
    );
    assert_eq!(server.status("POST /v1/projects/p:lookup", &json, r#"{"projectId": "q"}"#), 400);
    assert_eq!(server.status("POST /v1/projects/p:export", &json, "{}"), 501);
    assert_eq!(server.status("GET /v1/projects/p:lookup", &json, ""), 404);
    assert!(
        server
            .raw("POST /google.datastore.v1.Datastore/Lookup", &grpc, "\0\0\0\0\tcut")
            .contains("grpc-status: 3\r")
    );

    let metrics = server.raw("GET /metrics", &[], "");
    assert!(
        metrics.contains("text/plain; version=0.0.4") && metrics.contains("\nkindred_owner 1\n")
    );
    server.terminate();
    assert_eq!(shell.keys("scan store"), ["A:1", "A:2", "A:3"]);
    assert_eq!(shell.files("store").keys().any(|name| name.ends_with(".wal")), cfg!(windows));
    assert!(shell.run("index list store").ok().contains("\"n\""));
    let settings = shell.run("configure store").ok();
    assert!(
        ["modern", "datastore", "\"p\""].iter().all(|word| settings.contains(word)),
        "{settings}"
    );
}

#[test]
fn sigkill_amid_commits_loses_none_that_was_acknowledged() {
    for flags in ["", " --buffered"] {
        let shell = Shell::new();
        let mut server = Running::start(&shell, &format!("store --write-buffer 16KiB{flags}"));
        let (sender, receiver) = std::sync::mpsc::channel();
        for (first, transport) in (1..).zip(TRANSPORTS) {
            let (mut client, sender) = (server.client(transport), sender.clone());
            std::thread::spawn(move || {
                let acknowledged =
                    (first..).step_by(3).take_while(|&id| insert(&mut client, id).is_ok());
                acknowledged.for_each(|id| sender.send(id).unwrap());
            });
        }
        drop(sender);
        let mut acknowledged: Vec<i64> = receiver.iter().take(300).collect();
        server.child.kill().and_then(|()| server.child.wait()).unwrap();
        acknowledged.extend(receiver);
        let stored = shell.keys("scan store");
        assert!(
            acknowledged.len() >= 300
                && acknowledged.iter().all(|id| stored.contains(&format!("A:{id}")))
        );
    }
}

#[test]
fn a_web_page_can_neither_call_nor_reset_the_server() {
    let shell = Shell::new();
    let server = Running::start(&shell, "store --allow-reset --allow-host datastore");
    let client = &mut server.client(Transport::Grpc);
    insert(client, 1).unwrap();
    for header in [
        "Origin: https://page.example",
        "Origin: http://localhost:3000",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
        "Host: rebound.example:8081",
        "Host: localhost.example",
    ] {
        for start in [
            "POST /reset",
            "POST /shutdown",
            "POST /v1/projects/p:beginTransaction",
            "OPTIONS /reset",
        ] {
            assert_eq!(
                server.status(start, &[header, "Content-Type: application/json"], "{}"),
                403,
                "{header}"
            );
        }
    }
    assert_eq!(
        server.status("POST /v1/projects/p:beginTransaction", &["Content-Type: text/plain"], "{}"),
        400
    );
    for header in [
        "Host: [::1]:8081",
        "Host: 127.0.0.1",
        "Host: Datastore:8081",
        "Origin: http://localhost:1",
    ] {
        assert_eq!(server.status("GET /", &[header], ""), 200, "{header}");
    }
    assert_eq!(count(client), 1);
    assert_eq!(server.status("POST /reset", &[], ""), 200);
    assert_eq!(count(client), 0);
}

#[test]
fn what_exposes_or_destroys_data_needs_a_flag() {
    let shell = Shell::new();
    shell.run("serve store --listen 0.0.0.0:0").fails(2, "--allow-remote");
    shell.run("serve store --listen 8081").fails(2, "127.0.0.1:8081");
    assert!(!shell.path("store").exists());

    let server = Running::start(&shell, "store");
    insert(&mut server.client(Transport::Grpc), 1).unwrap();
    assert!(
        ["POST /reset", "POST /shutdown"]
            .iter()
            .all(|start| server.raw(start, &[], "").contains("--allow-reset"))
    );
    assert_eq!(count(&mut server.client(Transport::Grpc)), 1);
    shell.run(&format!("serve other --listen {}", server.address)).fails(1, "cannot listen");

    let folders = |path: &Path| path.read_dir().unwrap().count();
    let mut temporary = Running::start(&shell, "--temporary");
    assert_eq!((folders(&shell.path("")), temporary.status("POST /reset", &[], "")), (2, 200));
    assert_eq!(temporary.status("POST /shutdown", &[], ""), 200);
    assert_eq!((temporary.child.wait().unwrap().code(), folders(&shell.path(""))), (Some(0), 1));
}

#[test]
#[cfg(unix)]
fn a_temporary_store_is_private() {
    use std::os::unix::fs::MetadataExt;
    let shell = Shell::new();
    let _server = Running::start(&shell, "--temporary");
    let folders = std::fs::read_dir(shell.path("")).unwrap();
    let modes = folders.map(|entry| entry.unwrap().metadata().unwrap().mode() & 0o777);
    assert_eq!(Vec::from_iter(modes), [0o700]);
}

#[test]
fn idle_and_half_sent_connections_keep_nobody_out() {
    let shell = Shell::new();
    let server = Running::start(&shell, "--temporary");
    let mut early = server.client(Transport::Grpc);
    insert(&mut early, 1).unwrap();
    // By now it has been idle for long enough to lose its place, and those below have not.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let starts = [
        "",
        "POST /v1/projects/p:commit HT",
        "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
    ];
    let hold = |start: &&str| {
        let mut stream = TcpStream::connect(server.address).unwrap();
        stream.write_all(start.as_bytes()).map(|()| stream).unwrap()
    };
    let _held = Vec::from_iter(starts.iter().cycle().take(600).map(hold));
    assert_eq!(server.status("GET /", &[], ""), 200);
    assert_eq!(count(&mut server.client(Transport::Grpc)), 1);
    insert(&mut early, 2).unwrap();

    let large = format!(
        "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999\r\n\r\n{}",
        " ".repeat(300_000)
    );
    let _held = Vec::from_iter([&large[..]; 100].iter().map(hold));
    let begin = format!("{{{}}}", " ".repeat(900_000));
    assert_eq!(
        server.status(
            "POST /v1/projects/p:beginTransaction",
            &["Content-Type: application/json"],
            &begin
        ),
        200
    );
}

#[test]
#[cfg_attr(windows, ignore = "Windows keeps the folder of an open store")]
fn a_store_that_has_stopped_writing_is_reported_and_logged() {
    let shell = Shell::new();
    let mut command = shell.command("serve s --listen 127.0.0.1:0");
    let mut server = Running::of(command.stderr(Stdio::piped()));
    let mut client = server.client(Transport::Grpc);
    insert(&mut client, 1).unwrap();
    std::fs::remove_dir_all(shell.path("s")).unwrap();
    insert(&mut client, 2).unwrap_err();
    assert_eq!(server.status("GET /", &[], ""), 503);
    let mut log = BufReader::new(server.child.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("takes no writes")));
}

#[test]
fn two_servers_and_the_commands_share_a_store_and_the_second_server_outlives_the_first() {
    let shell = Shell::new();
    let [first, second] = [(); 2].map(|()| Running::start(&shell, "store"));
    let [mut one, mut other] = [&first, &second].map(|server| server.client(Transport::Grpc));
    insert(&mut other, 1).unwrap();
    assert_eq!(insert(&mut one, 1).unwrap_err().code, Code::AlreadyExists);
    shell.run("put store A:2 {}").ok();
    assert_eq!((count(&mut one), count(&mut other)), (2, 2));
    drop(first);
    insert(&mut other, 3).unwrap();
    assert_eq!(shell.keys("scan store"), ["A:1", "A:2", "A:3"]);
    second.terminate();
}

#[test]
#[cfg_attr(windows, ignore = "it needs signals")]
fn stats_tells_of_an_owner_that_is_stopped() {
    let sh = Shell::new();
    let server = Running::start(&sh, "s");
    let health = || {
        serde_json::from_str::<serde_json::Value>(&sh.run("stats s --activity").ok()).unwrap()["health"].clone()
    };
    sh.run("put s A:1 {}").ok();
    assert_eq!(health(), "healthy");
    server.signal("STOP");
    assert_eq!(health(), kindred_db::Health::OwnerUnavailable.to_string());
    server.signal("CONT");
    assert_eq!(health(), "healthy");
}
