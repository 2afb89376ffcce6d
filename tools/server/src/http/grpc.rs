//! gRPC's framing, around messages that stay bytes here.

use http_body_util::Full;
use hyper::Response;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use prost::bytes::{Buf, BufMut};
use tonic::body::Body;
use tonic::codec::{DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder};
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::{Status, Streaming};

use crate::Result;
use crate::fault::invalid;

pub(crate) const SERVICE_PATH: &str = "/google.datastore.v1.Datastore/";

pub(crate) struct Bytewise;

impl Decoder for Bytewise {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }
}

impl Encoder for Bytewise {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, target: &mut EncodeBuf<'_>) -> Result<(), Status> {
        target.put_slice(&message);
        Ok(())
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

pub(super) fn response(outcome: Result<Vec<u8>>) -> Response<Body> {
    match outcome {
        Ok(message) => {
            let body = EncodeBody::new_server(
                Bytewise,
                tokio_stream::once(Ok(message)),
                None,
                Default::default(),
                None,
            );
            let mut response = Response::new(Body::new(body));
            response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
            response
        }
        Err(fault) => Status::new(fault.code, fault.message).into_http(),
    }
}
