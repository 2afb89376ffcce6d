//! A proxy for HTTP/1.1 that loses, cuts and forges messages.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use kindred_cloud::{Options, Store};
use kindred_wire::{Code, Encoding};

use crate::fixtures::Service;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The server never sees the request.
    LoseRequest,
    Refuse(Code, &'static str),
    /// With these it does what was asked.
    LoseAnswer,
    CutAnswer,
    ReplaceAnswer(Code),
    BadGateway,
    /// Until the client has given up.
    HoldAnswer,
}

impl Fault {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let all = [
            Self::LoseRequest,
            Self::Refuse(Code::Unavailable, "down"),
            Self::Refuse(Code::ResourceExhausted, "slow down"),
            Self::Refuse(Code::Aborted, "contention"),
            Self::LoseAnswer,
            Self::CutAnswer,
            Self::ReplaceAnswer(Code::DeadlineExceeded),
            Self::ReplaceAnswer(Code::Unavailable),
            Self::BadGateway,
        ];
        all[rng.usize(..all.len())]
    }
}

/// Opens the database through a proxy, which asks `choose` what to do with each call of a method.
pub fn open(
    service: &Service,
    timeout: Duration,
    choose: impl FnMut(&str) -> Option<Fault> + Send + 'static,
) -> Store {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let options =
        Options::new().emulator(&listener.local_addr().unwrap().to_string()).timeout(timeout);
    let (host, choose) = (service.host.clone(), Arc::new(Mutex::new(choose)));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (host, choose) = (host.clone(), Arc::clone(&choose));
            thread::spawn(move || relay(client, &host, |method| choose.lock().unwrap()(method)));
        }
    });
    options.open(&service.url).unwrap()
}

fn relay(client: TcpStream, host: &str, choose: impl Fn(&str) -> Option<Fault>) -> io::Result<()> {
    let (mut client, mut server) =
        (BufReader::new(client), BufReader::new(TcpStream::connect(host)?));
    loop {
        let request = read_message(&mut client)?;
        let line = String::from_utf8_lossy(&request[..request.len().min(200)]).into_owned();
        let fault = choose(line.split([':', ' ']).nth(2).unwrap());
        let mut forward =
            || server.get_mut().write_all(&request).and_then(|()| read_message(&mut server));
        let answer = match fault {
            None => forward()?,
            Some(Fault::LoseRequest) => return Ok(()),
            Some(Fault::Refuse(code, message)) => status(code, message),
            Some(Fault::LoseAnswer) => return forward().map(drop),
            Some(Fault::CutAnswer) => {
                return client.get_mut().write_all(forward()?.split_last().unwrap().1);
            }
            Some(Fault::ReplaceAnswer(code)) => forward().map(|_| status(code, "forged"))?,
            Some(Fault::BadGateway) => forward().map(|_| response(502, "text/html", b"<html>"))?,
            Some(Fault::HoldAnswer) => return forward().and_then(|_| client.fill_buf().map(drop)),
        };
        client.get_mut().write_all(&answer)?;
    }
}

fn read_message(from: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let lowercase = head.to_ascii_lowercase();
    let len = lowercase
        .lines()
        .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
    let mut message = head.into_bytes();
    from.take(len.unwrap_or(0)).read_to_end(&mut message).map(|_| message)
}

fn status(code: Code, message: &str) -> Vec<u8> {
    let fault = kindred_wire::Fault::new(code, message);
    response(
        fault.http_status(),
        Encoding::Protobuf.content_type(),
        &Encoding::Protobuf.encode_fault(&fault),
    )
}

fn response(status: u16, content_type: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}
