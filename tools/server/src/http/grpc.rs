//! gRPC's framing, around messages that stay bytes here.

use http_body_util::{BodyExt, Full, StreamBody};
use hyper::Response;
use hyper::body::{Bytes, Frame};
use hyper::header::CONTENT_TYPE;
use prost::bytes::{Buf, BufMut};
use tonic::body::Body;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Status, Streaming};

use kindred_wire::Result;
use kindred_wire::invalid;

/// `h2` writes a longer piece at once, and the status then needs a second write, which wakes the
/// client a second time. So a small response goes in such pieces, which makes lookups a quarter faster.
const PIECE_BYTES: usize = 255;
const SMALL_RESPONSE_BYTES: usize = 4 << 10;

/// Most messages are small, and a buffer grows for the others.
fn small_buffer() -> BufferSettings {
    BufferSettings::new(512, 32 << 10)
}

struct Bytewise;

impl Decoder for Bytewise {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffer()
    }
}

impl Encoder for Bytewise {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, target: &mut EncodeBuf<'_>) -> Result<(), Status> {
        target.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        small_buffer()
    }
}

/// The one message in a request's body.
pub(super) async fn unframe(body: Bytes) -> Result<Bytes> {
    let len = body.len();
    let mut messages = Streaming::new_request(Bytewise, Full::new(body), None, Some(len));
    match (messages.message().await, messages.message().await) {
        (Ok(Some(message)), Ok(None)) => Ok(message),
        _ => Err(invalid("the body must be exactly one gRPC message, without compression")),
    }
}

pub(super) async fn response(outcome: Result<Vec<u8>>) -> Response<Body> {
    let body = match outcome {
        Ok(message) => frame(message).await,
        Err(fault) => Err(Status::new(i32::from(fault.code).into(), fault.message)),
    };
    body.map_or_else(Status::into_http, |body| {
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        response
    })
}

async fn frame(message: Vec<u8>) -> Result<Body, Status> {
    let is_small = message.len() <= SMALL_RESPONSE_BYTES;
    let messages = tokio_stream::once(Ok(message));
    let body = EncodeBody::new_server(Bytewise, messages, None, Default::default(), None);
    if !is_small {
        return Ok(Body::new(body));
    }
    let body = body.collect().await?;
    let (trailers, bytes) = (body.trailers().cloned().map(Frame::trailers), body.to_bytes());
    let pieces = bytes.chunks(PIECE_BYTES).map(|piece| Frame::data(bytes.slice_ref(piece)));
    let frames = Vec::from_iter(pieces.chain(trailers).map(Ok::<_, Status>));
    Ok(Body::new(StreamBody::new(tokio_stream::iter(frames))))
}
