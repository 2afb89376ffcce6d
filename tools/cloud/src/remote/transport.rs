//! Requests over HTTP, with protobuf bodies, and the rules for repeating them.

use std::error::Error as _;
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use kindred_db::internals::errors::{invalid_settings, service};
use kindred_db::{Error, Result};
use kindred_wire::{Code, Encoding, Fault, Wire};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, RequestBuilder, StatusCode};
use tokio::runtime::Runtime;

use crate::Options;

const SERVICE: &str = "https://datastore.googleapis.com";
const OAUTH_SCOPE: &str = "https://www.googleapis.com/auth/datastore";
const MAX_RESPONSE_BYTES: usize = 64 << 20;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where nothing listens, the cause is more likely a wrong address than a restart.
const PATIENCE_TO_CONNECT: Duration = Duration::from_secs(5);

const BRIEF_PATIENCE: Duration = Duration::from_secs(1);

/// It has its own threads, so that a call can block on any other, even one of the caller's runtime.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("kindred-cloud").enable_all().build()
});

pub struct Transport {
    runtime: &'static Runtime,
    client: Client,
    credentials: Option<Credentials>,
    /// What a method's name completes.
    url: String,
    routing: String,
    timeout: Duration,
}

/// A request that has no answer.
pub struct Failure {
    pub fault: Fault,
    /// Whether any of it can have reached Datastore.
    was_sent: bool,
}

impl Failure {
    fn unsent(code: Code, message: impl std::fmt::Display) -> Self {
        Self { fault: Fault::new(code, message), was_sent: false }
    }

    /// Whether Datastore may have done what was asked.
    pub fn is_in_doubt(&self) -> bool {
        use Code::{Cancelled, DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};
        self.was_sent
            && matches!(
                self.fault.code,
                Cancelled | DataLoss | DeadlineExceeded | Internal | Unavailable | Unknown
            )
    }
}

impl From<Failure> for Error {
    fn from(Failure { fault, .. }: Failure) -> Self {
        service(fault.code.as_str_name(), fault.message)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let message = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        let was_sent = !error.is_connect();
        let code =
            if error.is_timeout() && was_sent { Code::DeadlineExceeded } else { Code::Unavailable };
        Self { fault: Fault::new(code, message), was_sent }
    }
}

/// What may be done about a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    /// Making it twice does no harm.
    Freely,
    /// The same, and it is not worth a long wait.
    Briefly,
    /// The same, in a transaction, which has to start again once it is aborted.
    UnlessAborted,
    /// A commit outside a transaction.
    IfRefused,
    /// The commit that ends a transaction.
    IfUnsent,
}

/// Pauses that double, and are random so that clients do not come back together.
pub struct Backoff {
    deadline: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(timeout), pause: FIRST_PAUSE }
    }

    /// Pauses, unless the time is up. One slow attempt does not use it up.
    pub fn may_retry(&mut self) -> bool {
        if self.pause > FIRST_PAUSE && self.deadline.is_some_and(|end| Instant::now() > end) {
            return false;
        }
        thread::sleep(self.pause.mul_f64(0.25 + 0.75 * fastrand::f64()));
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        true
    }
}

impl Transport {
    pub fn new(project: &str, database: &str, options: &Options) -> Result<Self> {
        let cannot = |error: &dyn std::fmt::Display| {
            invalid_settings(format!("cannot reach Datastore: {error}"))
        };
        let runtime = RUNTIME.as_ref().map_err(|error| cannot(error))?;
        let _entered = runtime.enter();
        #[allow(deprecated, reason = "the other provider takes minutes of building C")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect would repeat a commit.
        let client = Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("kindred/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(options.timeout / 2)
            .timeout(options.timeout);
        let (client, origin, credentials) = match &options.emulator {
            Some(host) => {
                let host = host.trim().trim_start_matches("http://").trim_end_matches('/');
                (client.no_proxy().tls_certs_only([]), format!("http://{host}"), None)
            }
            None => {
                let found = Builder::default().with_scopes([OAUTH_SCOPE]).build();
                (
                    client,
                    SERVICE.to_owned(),
                    Some(found.map_err(|error| cannot(&no_credentials(&error)))?),
                )
            }
        };
        let url = format!("{origin}/v1/projects/{project}:");
        if reqwest::Url::parse(&url).is_err() {
            return Err(cannot(&format_args!(
                "{origin:?} is no address; write an emulator's like localhost:8081"
            )));
        }
        let routing = match database {
            "" => format!("project_id={project}"),
            _ => format!("project_id={project}&database_id={database}"),
        };
        let client = client.build().map_err(|error| cannot(&error))?;
        Ok(Self { runtime, client, credentials, url, routing, timeout: options.timeout })
    }

    pub fn is_emulated(&self) -> bool {
        self.credentials.is_none()
    }

    pub fn call<R: Wire>(
        &self,
        method: &str,
        request: &impl Wire,
        repeat: Repeat,
    ) -> Result<R, Failure> {
        let (start, mut backoff, mut has_met_internal) =
            (Instant::now(), Backoff::new(self.timeout), false);
        loop {
            let mut failure = match self.call_once(method, request) {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let is_worth_it = match (failure.fault.code, repeat) {
                (_, Repeat::Briefly) if start.elapsed() > BRIEF_PATIENCE => false,
                (code, _) if !failure.was_sent => {
                    code == Code::Unavailable && start.elapsed() < PATIENCE_TO_CONNECT
                }
                (_, Repeat::IfUnsent) | (Code::Aborted, Repeat::UnlessAborted) => false,
                (Code::Aborted | Code::ResourceExhausted, _) => true,
                (_, Repeat::IfRefused) => false,
                // Google asks for at most one retry of this.
                (Code::Internal, _) => !std::mem::replace(&mut has_met_internal, true),
                (code, _) => matches!(code, Code::Unavailable | Code::DeadlineExceeded),
            };
            if !is_worth_it || !backoff.may_retry() {
                if failure.fault.message.is_empty() {
                    failure.fault.message =
                        format!("it gives no reason for the failure of {method}");
                }
                return Err(failure);
            }
        }
    }

    fn call_once<R: Wire>(&self, method: &str, request: &impl Wire) -> Result<R, Failure> {
        let request = (self.client.post(format!("{}{method}", self.url)))
            .header(CONTENT_TYPE, Encoding::Protobuf.content_type())
            .header("x-goog-request-params", &self.routing)
            .header("x-server-timeout", self.timeout.as_secs().max(1))
            .body(request.encode_to_vec());
        let (credentials, timeout) = (self.credentials.clone(), self.timeout);
        let (sender, receiver) = mpsc::sync_channel(1);
        self.runtime.spawn(async move {
            let attempt =
                async { exchange(request.headers(authorize(credentials, timeout).await?)).await };
            let _ = sender.send(attempt.await);
        });
        let in_doubt =
            |code, message: String| Failure { fault: Fault::new(code, message), was_sent: true };
        let body =
            receiver.recv().map_err(|error| in_doubt(Code::Unknown, error.to_string()))??;
        let garbled = |fault: Fault| format!("its answer cannot be read: {}", fault.message);
        Encoding::Protobuf.decode(&body).map_err(|fault| in_doubt(Code::Internal, garbled(fault)))
    }
}

fn no_credentials(error: &dyn std::fmt::Display) -> String {
    format!(
        "no credentials were found or accepted ({error}); set GOOGLE_APPLICATION_CREDENTIALS, run \
         `gcloud auth application-default login`, or set DATASTORE_EMULATOR_HOST"
    )
}

async fn authorize(
    credentials: Option<Credentials>,
    timeout: Duration,
) -> Result<HeaderMap, Failure> {
    let Some(credentials) = credentials else { return Ok(HeaderMap::new()) };
    match tokio::time::timeout(timeout, credentials.headers(Default::default())).await {
        Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
        Ok(Ok(CacheableResource::NotModified)) => {
            Err(Failure::unsent(Code::Internal, "no token was given"))
        }
        Ok(Err(error)) if error.is_transient() => {
            Err(Failure::unsent(Code::Unavailable, no_credentials(&error)))
        }
        Ok(Err(error)) => Err(Failure::unsent(Code::Unauthenticated, no_credentials(&error))),
        Err(late) => Err(Failure::unsent(Code::Unavailable, no_credentials(&late))),
    }
}

async fn exchange(request: RequestBuilder) -> Result<Vec<u8>, Failure> {
    let (mut response, mut body) = (request.send().await?, Vec::new());
    let failure = |fault| Failure { fault, was_sent: true };
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            return Err(failure(Fault::new(Code::Unknown, "its answer is too large")));
        }
        body.extend_from_slice(&chunk);
    }
    let given = response.headers().get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let is_given = |encoding: &Encoding| given.starts_with(encoding.content_type().as_bytes());
    let (status, encoding) =
        (response.status(), [Encoding::Protobuf, Encoding::Json].into_iter().find(is_given));
    if status == StatusCode::OK && encoding == Some(Encoding::Protobuf) {
        return Ok(body);
    }
    // Otherwise it comes from a proxy, or from some other server.
    let reported = encoding.filter(|_| !status.is_success()).and_then(|it| it.decode_fault(&body));
    Err(failure(reported.unwrap_or_else(|| {
        let code = match status.as_u16() {
            429 => Code::ResourceExhausted,
            408 | 502..=504 => Code::Unavailable,
            400..500 => Code::FailedPrecondition,
            _ => Code::Unknown,
        };
        Fault::new(
            code,
            format_args!("{} answers {status}, and not as Datastore does", response.url()),
        )
    })))
}
