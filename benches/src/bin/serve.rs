//! Times `kindred serve` beside Google's Datastore emulator, where that is installed. Linux only.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use kindred_benches::data::{Address, GROUP_LEN, Order, Shape};
use kindred_benches::figures::{median, per_second, three_digits};
use kindred_benches::timing::repeat;
use kindred_server::Method;
use kindred_server::client::{Client, Transport};
use kindred_wire::mutation::Operation;
use kindred_wire::path_element::IdType;
use kindred_wire::value::Content;
use kindred_wire::{self as wire, Encoding};

/// Needs the `kindred` command beside it: run `cargo build --release` first. The emulator is
/// started only under tools/tests/google/isolation.py, which keeps it from the network.
#[derive(Parser)]
struct Args {
    /// Where the store goes
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    /// The emulator's jar
    #[arg(
        long,
        default_value = "/usr/lib/google-cloud-sdk/platform/cloud-datastore-emulator/CloudDatastore.jar"
    )]
    emulator: PathBuf,
    /// How long each workload runs before it is timed, which lets Java compile it
    #[arg(long, default_value_t = 12)]
    warm_up_seconds: u64,
}

const PROJECT: &str = "example";
const GROUPS: u64 = 1000;
const ROUNDS: usize = 3;

struct Server {
    child: Child,
    address: SocketAddr,
    first_answer: Duration,
}

impl Server {
    fn start(command: &mut Command, port: u16) -> Result<Self> {
        let start = Instant::now();
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let mut server =
            Self { child, address: ([127, 0, 0, 1], port).into(), first_answer: Duration::ZERO };
        let first = Address::after(0);
        while !server
            .client(Transport::Grpc)
            .is_ok_and(|mut client| total(&mut client, first).is_ok())
        {
            ensure!(
                server.child.try_wait()?.is_none(),
                "the server has ended; is the port {port} free?"
            );
            thread::sleep(Duration::from_millis(1));
        }
        server.first_answer = start.elapsed();
        Ok(server)
    }

    fn client(&self, transport: Transport) -> Result<Client> {
        Ok(Client::connect(self.address, transport, PROJECT)?)
    }

    fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .context("no memory is reported")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    fn rate(&self, (transport, clients, step): Workload, time: Duration) -> Result<f64> {
        let mut clients: Vec<Client> =
            (0..clients).map(|_| self.client(transport)).collect::<Result<_>>()?;
        Ok(repeat(&mut clients, time, step)?.rate)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

type Step = fn(&mut Client, &mut Rng) -> Result<()>;
type Workload = (Transport, usize, Step);

fn key(address: Address) -> wire::Key {
    let path = vec![
        wire::PathElement {
            kind: "Customer".into(),
            id_type: Some(IdType::Name(address.with_name(str::to_owned))),
        },
        wire::PathElement { kind: "Order".into(), id_type: Some(IdType::Id(address.id as i64)) },
    ];
    wire::Key {
        partition_id: Some(wire::PartitionId { project_id: PROJECT.into(), ..Default::default() }),
        path,
    }
}

fn put(client: &mut Client, orders: &[Order]) -> Result<()> {
    let upsert = |order: &Order| {
        let properties = [
            ("status", Content::StringValue(order.status.into())),
            ("total", Content::DoubleValue(order.total)),
            ("quantity", Content::IntegerValue(order.quantity)),
            ("created", Content::TimestampValue(wire::Time::from_micros(order.created_micros))),
            ("email", Content::StringValue(order.email.clone())),
            ("note", Content::StringValue(order.note.clone())),
        ];
        let properties = properties.map(|(name, content)| (name.into(), content.into()));
        let entity = wire::Entity { key: Some(key(order.address)), properties: properties.into() };
        wire::Mutation { operation: Some(Operation::Upsert(entity.into())), ..Default::default() }
    };
    let request = wire::CommitRequest {
        project_id: PROJECT.into(),
        mode: wire::Mode::NonTransactional as i32,
        mutations: orders.iter().map(upsert).collect(),
        ..Default::default()
    };
    let response: wire::CommitResponse = client.call(Method::Commit, &request)?;
    ensure!(response.mutation_results.len() == orders.len(), "a mutation has no result");
    Ok(())
}

fn total(client: &mut Client, address: Address) -> Result<Option<Content>> {
    let request = wire::LookupRequest {
        project_id: PROJECT.into(),
        keys: vec![key(address)],
        ..Default::default()
    };
    let response: wire::LookupResponse = client.call(Method::Lookup, &request)?;
    let entity = response.found.into_iter().find_map(|found| found.entity);
    Ok(entity.and_then(|mut entity| entity.properties.remove("total")?.content))
}

fn look_up(client: &mut Client, rng: &mut Rng) -> Result<()> {
    let address = Address::random(rng, GROUPS);
    ensure!(
        total(client, address)? == Some(Content::DoubleValue(address.total())),
        "a wrong answer for {address:?}"
    );
    Ok(())
}

fn commit(client: &mut Client, rng: &mut Rng) -> Result<()> {
    let order = Shape::Groups.order(Address::random(rng, GROUPS));
    put(client, &[Order { quantity: rng.i64(1..1000), ..order }])
}

fn start_kindred(store: &Path) -> Result<Server> {
    let mut command = Command::new(env::current_exe()?.with_file_name("kindred"));
    Server::start(
        command.arg("serve").arg(store).args(["--buffered", "--listen=127.0.0.1:8082"]),
        8082,
    )
}

fn start_emulator(jar: &Path) -> Result<Option<Server>> {
    if !jar.exists() || env::var_os("KINDRED_ISOLATED").is_none() {
        eprintln!(
            "skipped: the emulator, which must be installed and kept from the network; see --help"
        );
        return Ok(None);
    }
    let mut command = Command::new("java");
    command.arg("-cp").arg(jar).arg("com.google.cloud.datastore.emulator.CloudDatastore");
    Server::start(command.args(["start", "--host=127.0.0.1", "--port=8081", "--testing"]), 8081)
        .map(Some)
}

fn print_row(name: &str, figures: &[f64], write: impl Fn(f64) -> String) {
    let theirs = figures
        .get(1)
        .map(|&theirs| format!("{} | {}×", write(theirs), three_digits(figures[0] / theirs)));
    println!("| {name} | {} | {} |", write(figures[0]), theirs.as_deref().unwrap_or(" | "));
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir_in(&args.folder)?;
    let servers: Vec<Server> = [start_kindred(folder.path())?]
        .into_iter()
        .chain(start_emulator(&args.emulator)?)
        .collect();
    println!("| {} entities | Kindred | Emulator | Ratio |\n|---|---|---|---|", GROUPS * GROUP_LEN);
    let millis = servers.iter().map(|server| server.first_answer.as_secs_f64() * 1e3);
    print_row("first answer, from a new store", &Vec::from_iter(millis), |millis| {
        format!("{} ms", three_digits(millis))
    });
    for server in &servers {
        let client = &mut server.client(Transport::Grpc)?;
        (0..GROUPS).try_for_each(|group| put(client, &Shape::Groups.group(group)))?;
    }
    thread::sleep(Duration::from_secs(3));
    let resident: Vec<f64> = servers.iter().map(Server::resident_mib).collect::<Result<_>>()?;
    print_row("memory when idle, after the load", &resident, |mib| {
        format!("{} MiB", three_digits(mib))
    });

    for (form, transport) in
        [("gRPC", Transport::Grpc), ("HTTP", Transport::Http(Encoding::Protobuf))]
    {
        for (name, step) in [("lookup", look_up as Step), ("commit", commit)] {
            if let Some(emulator) = servers.get(1) {
                emulator.rate((transport, 4, step), Duration::from_secs(args.warm_up_seconds))?;
            }
            for (clients, noun) in [(1, "client"), (8, "clients")] {
                let mut rates = vec![Vec::new(); servers.len()];
                for (position, server) in
                    servers.iter().enumerate().cycle().take(ROUNDS * servers.len())
                {
                    rates[position]
                        .push(server.rate((transport, clients, step), Duration::from_secs(1))?);
                }
                let medians =
                    Vec::from_iter(rates.into_iter().map(|rates| median(rates.into_iter())));
                print_row(&format!("{name}, {form}, {clients} {noun}"), &medians, |rate| {
                    format!("{}/s", per_second(rate))
                });
            }
        }
    }
    drop(servers);
    let millis = start_kindred(folder.path())?.first_answer.as_secs_f64() * 1e3;
    print_row("first answer, after a kill", &[millis], |millis| {
        format!("{} ms", three_digits(millis))
    });
    Ok(())
}
