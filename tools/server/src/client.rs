//! A small blocking client on one connection, for tests and benchmarks.

use std::error::Error;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST, TE};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tonic::Status;

use crate::service::Method;
use kindred_wire::{Code, Encoding, Wire};
use kindred_wire::{Fault, Result};

/// A flag for compression, and the length of the message.
const FRAME_HEADER_BYTES: usize = 5;

/// How calls travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// gRPC over HTTP/2.
    Grpc,
    /// HTTP/1.1.
    Http(Encoding),
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(h2::client::SendRequest<Bytes>),
}

/// A connection to a Datastore server.
pub struct Client {
    sender: Sender,
    address: SocketAddr,
    project: String,
    encoding: Encoding,
    runtime: Runtime,
}

fn unreachable_server(error: impl Error) -> Fault {
    Fault::new(Code::Unavailable, error)
}

impl Client {
    /// Connects. Over gRPC each request must name `project` itself.
    pub fn connect(address: SocketAddr, transport: Transport, project: &str) -> Result<Self> {
        let runtime =
            Builder::new_current_thread().enable_io().build().map_err(unreachable_server)?;
        let (sender, encoding) = runtime.block_on(async {
            let stream = TcpStream::connect(address).await.map_err(unreachable_server)?;
            stream.set_nodelay(true).map_err(unreachable_server)?;
            if let Transport::Http(encoding) = transport {
                let (sender, connection) =
                    http1::handshake(TokioIo::new(stream)).await.map_err(unreachable_server)?;
                tokio::spawn(connection);
                return Ok((Sender::Http1(sender), encoding));
            }
            let (sender, connection) =
                h2::client::handshake(stream).await.map_err(unreachable_server)?;
            tokio::spawn(connection);
            Ok::<_, Fault>((Sender::Http2(sender), Encoding::Protobuf))
        })?;
        Ok(Self { sender, address, project: project.to_owned(), encoding, runtime })
    }

    /// Calls `method`, and waits for its response.
    pub fn call<R: Wire>(&mut self, method: Method, request: &impl Wire) -> Result<R> {
        let response = self.send(method, &self.encoding.encode(request)?)?;
        self.encoding.decode(&response)
    }

    /// The same with any bytes for a message.
    pub fn send(&mut self, method: Method, message: &[u8]) -> Result<Bytes> {
        let Self { sender, address, project, encoding, runtime } = self;
        let (service, name) = method.names();
        let (initial, rest) = name.split_at(1);
        runtime.block_on(async {
            match sender {
                Sender::Http1(sender) => {
                    let request = Request::post(format!(
                        "/v1/projects/{project}:{}{rest}",
                        initial.to_lowercase()
                    ))
                    .header(HOST, address.to_string())
                    .header(CONTENT_TYPE, encoding.content_type())
                    .body(Bytes::copy_from_slice(message).into());
                    sender.ready().await.map_err(unreachable_server)?;
                    let response = sender.send_request(request.map_err(unreachable_server)?).await;
                    read_http(response.map_err(unreachable_server)?, *encoding).await
                }
                Sender::Http2(sender) => {
                    let framed =
                        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
                    let request = Request::post(format!("http://{address}/{service}/{name}"))
                        .header(CONTENT_TYPE, "application/grpc")
                        .header(TE, "trailers")
                        .body(());
                    let exchange = call_grpc(
                        sender.clone(),
                        request.map_err(unreachable_server)?,
                        framed.into(),
                    );
                    match exchange.await.map_err(unreachable_server)? {
                        (Some(status), _) if status.code() != tonic::Code::Ok => Err(Fault::new(
                            Code::try_from(status.code() as i32).unwrap_or(Code::Unknown),
                            status.message(),
                        )),
                        (Some(_), body) if body.len() >= FRAME_HEADER_BYTES => {
                            Ok(body.slice(FRAME_HEADER_BYTES..))
                        }
                        _ => Err(Fault::new(
                            Code::Internal,
                            "the response lacks its status or its message",
                        )),
                    }
                }
            }
        })
    }
}

async fn read_http(response: Response<Incoming>, encoding: Encoding) -> Result<Bytes> {
    let is_success = response.status().is_success();
    let body = response.collect().await.map_err(unreachable_server)?.to_bytes();
    match is_success {
        true => Ok(body),
        false => Err(encoding
            .decode_fault(&body)
            .unwrap_or_else(|| Fault::new(Code::Unknown, body.escape_ascii()))),
    }
}

/// The status and the body of the response. Each layer above `h2` would take time from the server
/// that is being measured.
async fn call_grpc(
    sender: h2::client::SendRequest<Bytes>,
    request: Request<()>,
    framed: Bytes,
) -> Result<(Option<Status>, Bytes), h2::Error> {
    let (response, mut sending) = sender.ready().await?.send_request(request, false)?;
    sending.send_data(framed, true)?;
    let ((head, mut receiving), mut body) = (response.await?.into_parts(), Vec::new());
    while let Some(data) = receiving.data().await.transpose()? {
        receiving.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    let trailers = receiving.trailers().await?.unwrap_or(head.headers);
    Ok((Status::from_header_map(&trailers), body.into()))
}
