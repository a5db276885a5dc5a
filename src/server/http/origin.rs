//! Keeping other sites' web pages out. A browser lets any page send a request to any address, with
//! the password that it remembers for that address.

use std::net::IpAddr;

use axum::http::{Method, header, request::Parts, uri::Authority};

use crate::error::{Result, fail};

/// The host and the port that the request was sent to.
fn authority(request: &Parts) -> Option<&str> {
    match request.uri.authority() {
        Some(authority) => Some(authority.as_str()),
        None => request.headers.get(header::HOST)?.to_str().ok(),
    }
}

/// No one else's DNS can give these names.
fn is_loopback(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

/// `relies_on_loopback` says that only its address guards the server. A page could then have its
/// own name resolve to that address, and so count as being of the same origin.
pub(super) fn check(request: &Parts, relies_on_loopback: bool) -> Result<()> {
    let authority = authority(request).unwrap_or_default();
    if relies_on_loopback && !is_loopback(authority) {
        fail!(
            Denied,
            "a server with no tokens answers only to localhost and loopback addresses, so that no \
             web page can reach it; call it by one of those, or configure `tokens`"
        );
    }
    let is_own = |origin: &header::HeaderValue| {
        let site = origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"));
        site.is_some_and(|(_, site)| site.eq_ignore_ascii_case(authority))
    };
    let is_foreign = !request.headers.get_all(header::ORIGIN).iter().all(is_own);
    let site = request.headers.get("sec-fetch-site");
    let writes_across = site.is_some_and(|site| site == "cross-site" || site == "same-site")
        && !matches!(request.method, Method::GET | Method::HEAD);
    if is_foreign || writes_across {
        fail!(
            Denied,
            "the request comes from a web page of another origin"
        );
    }
    Ok(())
}
