//! From an HTTP request to a call, and from its outcome to a response.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use kindred_wire::Code;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tonic::body::Body;

use super::connections::Connection;
use super::{Config, grpc, guard};
use crate::Datastore;
use crate::service::{Method, Ticket};
use kindred_wire::Encoding;
use kindred_wire::limits::MAX_REQUEST_BYTES;
use kindred_wire::{Fault, Result};
use kindred_wire::{invalid, require};

/// A client that is still sending would miss its refusal, so this much is read and thrown away.
const MAX_DISCARDED_BYTES: usize = 64 << 20;

/// Only a few requests above this size are worked on at once, which bounds the memory for them.
const LARGE_REQUEST_BYTES: usize = 256 << 10;
const MAX_LARGE_REQUESTS: usize = 4;

/// Others arrive meanwhile in this much memory, so one that stalls holds only what it has sent.
const ARRIVING_BYTES: usize = 64 << 20;
const MAX_SENDING_TIME: Duration = Duration::from_secs(60);

/// A large request that stops coming for this long gives up its place, if there is no other.
const MAX_PAUSE: Duration = Duration::from_secs(3);

struct Received {
    bytes: Bytes,
    /// It goes with the bytes, since a call outlasts a client that has left.
    permit: Option<OwnedSemaphorePermit>,
}

pub(super) struct Routes {
    pub datastore: Datastore,
    pub shutdown: Notify,
    config: Config,
    large_requests: Arc<Semaphore>,
    arriving_bytes: Semaphore,
    /// What was last logged of the store's health, and of a call that failed for no fault of its own.
    logged: Mutex<[String; 2]>,
}

/// How a request asks to be answered.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Grpc,
    Http(Encoding),
    Plain,
    Metrics,
}

impl Protocol {
    fn of(request: &Parts) -> Self {
        let given = request
            .headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        match &given.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()[..] {
            "application/grpc" | "application/grpc+proto" => Self::Grpc,
            "application/x-protobuf" | "application/protobuf" => Self::Http(Encoding::Protobuf),
            "application/json" => Self::Http(Encoding::Json),
            _ => Self::Plain,
        }
    }

    async fn response(self, outcome: Result<Vec<u8>>) -> Response<Body> {
        let encoding = match self {
            Self::Grpc => return grpc::response(outcome).await,
            Self::Http(encoding) => encoding,
            Self::Plain | Self::Metrics => Encoding::Json,
        };
        let (status, content_type, body) = match outcome {
            Ok(body) if self == Self::Plain => (200, "text/plain", body),
            Ok(body) if self == Self::Metrics => (200, "text/plain; version=0.0.4", body),
            Ok(body) => (200, encoding.content_type(), body),
            Err(fault) => {
                (fault.http_status(), encoding.content_type(), encoding.encode_fault(&fault))
            }
        };
        let mut response = Response::new(Body::new(Full::new(Bytes::from(body))));
        *response.status_mut() = StatusCode::from_u16(status).expect("these are statuses");
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

fn too_slow() -> Fault {
    Fault::new(Code::DeadlineExceeded, "the request took too long to arrive")
}

fn find_method(name: &str, is_meant: impl Fn((&str, &str)) -> bool) -> Result<Method> {
    let found = Method::ALL.into_iter().find(|method| is_meant(method.names()));
    found.ok_or_else(|| {
        Fault::new(Code::Unimplemented, format_args!("{name} is no method that Kindred serves"))
    })
}

/// The request that a `GET` of the indexes stands for.
fn index_listing(query: Option<&str>) -> Bytes {
    let parameters = query.unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let fields = parameters.filter(|(name, _)| name.starts_with("page") || *name == "filter");
    let fields = fields.map(|(name, text)| (name, percent_decode_str(text).decode_utf8_lossy()));
    serde_json::Value::from_iter(fields).to_string().into()
}

impl Routes {
    pub fn new(datastore: Datastore, config: Config) -> Self {
        Self {
            datastore,
            config,
            shutdown: Notify::new(),
            large_requests: Semaphore::new(MAX_LARGE_REQUESTS).into(),
            arriving_bytes: Semaphore::new(ARRIVING_BYTES),
            logged: Default::default(),
        }
    }

    /// Logs `text`, unless it is the last thing that was said on its `topic`.
    fn log(&self, topic: usize, text: &str) {
        let last = &mut self.logged.lock()[topic];
        if last != text {
            (self.config.log)(if text.is_empty() { "The store takes writes again." } else { text });
            text.clone_into(last);
        }
    }

    pub fn check_health(&self) -> Result<()> {
        let health = self.datastore.check_health();
        self.log(0, health.as_ref().err().map_or("", |fault| &fault.message));
        health
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Response<Body> {
        let (request, body) = request.into_parts();
        let mut protocol = Protocol::of(&request);
        let outcome = self.route(&request, body, &mut protocol, connection).await;
        if let Err(Fault { code: Code::DataLoss | Code::Internal | Code::Unknown, message }) =
            &outcome
        {
            self.log(1, message);
        }
        protocol.response(outcome).await
    }

    async fn route(
        self: &Arc<Self>,
        request: &Parts,
        body: Incoming,
        protocol: &mut Protocol,
        connection: &Connection,
    ) -> Result<Vec<u8>> {
        guard::check(request, &self.config.hosts)?;
        let received = tokio::time::timeout(MAX_SENDING_TIME, self.receive(body)).await;
        let mut body = received.map_err(|_| too_slow())??;
        let _call = connection.begin_call();
        let path = percent_decode_str(request.uri.path()).decode_utf8_lossy();
        let resource = path.strip_prefix("/v1/projects/");
        let call = resource.and_then(|rest| rest.rsplit_once(':'));
        match (request.method.as_str(), &path[..], *protocol, call) {
            ("POST", _, Protocol::Grpc, _) => {
                let names = path.trim_start_matches('/').split_once('/');
                let method = find_method(&path, |own| Some(own) == names)?;
                body.bytes = grpc::unframe(body.bytes).await?;
                self.call(method, Encoding::Protobuf, None, body).await
            }
            ("POST", _, Protocol::Http(encoding), Some((project, method))) => {
                let method = find_method(method, |(_, name)| name.eq_ignore_ascii_case(method))?;
                self.call(method, encoding, Some(project.to_owned()), body).await
            }
            ("GET", ..)
                if let Some(project) = resource.and_then(|it| it.strip_suffix("/indexes")) =>
            {
                (*protocol, body.bytes) =
                    (Protocol::Http(Encoding::Json), index_listing(request.uri.query()));
                self.call(Method::ListIndexes, Encoding::Json, Some(project.to_owned()), body).await
            }
            ("POST", _, Protocol::Plain, Some(_)) => {
                Err(invalid("the Content-Type must be application/json or application/x-protobuf"))
            }
            ("POST", "/reset" | "/shutdown", ..) | ("GET" | "HEAD", "/", ..) => {
                self.control(&path).await?;
                *protocol = Protocol::Plain;
                Ok(b"Ok\n".to_vec())
            }
            ("GET" | "HEAD", "/metrics", ..) => {
                let metrics = self.off_the_runtime(Datastore::metrics).await?;
                *protocol = Protocol::Metrics;
                Ok(metrics.into_bytes())
            }
            (verb, ..) => Err(Fault::new(
                Code::NotFound,
                format_args!(
                    "there is no {verb} {path}; calls are POST /v1/projects/PROJECT:METHOD"
                ),
            )),
        }
    }

    async fn control(self: &Arc<Self>, path: &str) -> Result<()> {
        match path {
            "/" => {
                let routes = Arc::clone(self);
                self.off_the_runtime(move |_| routes.check_health()).await
            }
            _ if !self.config.allows_reset => Err(Fault::new(
                Code::PermissionDenied,
                format_args!(
                    "{path} needs a server that was started with --allow-reset or --temporary"
                ),
            )),
            "/reset" => self.off_the_runtime(Datastore::reset).await,
            _ => {
                self.shutdown.notify_one();
                Ok(())
            }
        }
    }

    async fn receive(&self, mut body: Incoming) -> Result<Received> {
        let (mut bytes, mut len, mut permit) = (Vec::new(), 0, None);
        let (mut shares, take_place) =
            (Vec::new(), || Arc::clone(&self.large_requests).acquire_owned());
        while len <= MAX_DISCARDED_BYTES {
            let frame = match len > LARGE_REQUEST_BYTES {
                false => body.frame().await,
                true => match tokio::time::timeout(MAX_PAUSE, body.frame()).await {
                    Ok(frame) => frame,
                    Err(_) if self.large_requests.available_permits() == 0 => {
                        return Err(too_slow());
                    }
                    Err(_) => continue,
                },
            };
            let Some(frame) = frame else { break };
            let Ok(data) = frame.map_err(invalid)?.into_data() else { continue };
            len += data.len();
            if len > LARGE_REQUEST_BYTES && permit.is_none() {
                tokio::select! {
                    biased;
                    Ok(share) = self.arriving_bytes.acquire_many(data.len() as u32) => shares.push(share),
                    place = take_place() => permit = place.ok(),
                }
            }
            if len <= MAX_REQUEST_BYTES {
                bytes.extend_from_slice(&data);
            }
        }
        require!(
            len <= MAX_REQUEST_BYTES,
            "a request can take at most {MAX_REQUEST_BYTES} bytes; split it up"
        );
        if len > LARGE_REQUEST_BYTES && permit.is_none() {
            permit = take_place().await.ok();
        }
        Ok(Received { bytes: bytes.into(), permit })
    }

    async fn call(
        self: &Arc<Self>,
        method: Method,
        encoding: Encoding,
        project: Option<String>,
        body: Received,
    ) -> Result<Vec<u8>> {
        let waits_for_disk = method == Method::Commit && !self.config.is_buffered;
        let mut is_quick =
            !waits_for_disk && self.datastore.is_quick(method, encoding, &body.bytes);
        let Received { bytes, mut permit } = body;
        let mut ticket = Ticket::default();
        loop {
            ticket.place.held_bytes = bytes.len();
            let (project, bytes, is_large) = (project.clone(), bytes.clone(), permit.is_some());
            // A request that waits gives up its permit, which the one that it waits for may need.
            let attempt = move |datastore: &Datastore| {
                let outcome =
                    datastore.attempt(method, encoding, project.as_deref(), &bytes, ticket);
                drop(permit);
                Ok(outcome)
            };
            let outcome = if is_quick {
                attempt(&self.datastore)
            } else {
                self.off_the_runtime(attempt).await
            };
            ticket = match outcome? {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(ticket) => ticket,
            };
            ticket.place.wait().await;
            permit = if is_large {
                Arc::clone(&self.large_requests).acquire_owned().await.ok()
            } else {
                None
            };
            // What made it quick may have changed meanwhile.
            is_quick &= method != Method::Commit;
        }
    }

    async fn off_the_runtime<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Datastore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let routes = Arc::clone(self);
        let done = tokio::task::spawn_blocking(move || work(&routes.datastore)).await;
        done.map_err(|error| Fault::new(Code::Internal, error))?
    }
}
