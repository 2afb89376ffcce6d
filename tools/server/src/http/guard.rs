//! Keeps web pages out. The server has no authentication, and a browser on the same machine can
//! reach loopback on any page's behalf.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use kindred_wire::Code;

use kindred_wire::{Fault, Result};

pub(super) fn check(request: &Parts, allowed_hosts: &[String]) -> Result<()> {
    let refuse = |message: String| Err(Fault::new(Code::PermissionDenied, message));
    let values = |name| {
        request.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
    };
    let hosts: Vec<_> = request
        .uri
        .authority()
        .map(|own| own.as_str().into())
        .into_iter()
        .chain(values(HOST))
        .collect();

    // A page can point its own name at this machine, and its requests then count as of one origin.
    if let Some(host) = hosts.iter().find(|host| !is_allowed(host, allowed_hosts)) {
        return refuse(format!(
            "the request is for the host {host:?}; use localhost or an address, or start the server with --allow-host and that name"
        ));
    }
    let is_own =
        |origin: &str| hosts.iter().any(|host| origin.strip_prefix("http://") == Some(host));
    let is_cross_site = request
        .headers
        .get("sec-fetch-site")
        .is_some_and(|site| site != "none" && site != "same-origin");
    if is_cross_site || values(ORIGIN).any(|origin| !is_own(&origin)) {
        return refuse("web pages cannot call this server".to_owned());
    }
    Ok(())
}

fn is_allowed(host: &str, allowed: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_end_matches('.');
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || allowed
            .iter()
            .map(String::as_str)
            .chain(["localhost"])
            .any(|own| own.eq_ignore_ascii_case(name))
}
