//! The one check of Host, Origin and token, in front of every route.

use super::{App, as_json, pages, sign_in};
use crate::config::{Auth, HttpSettings};
use crate::gate::{ANONYMOUS, Caller, OWNER, Role, Token, Via};
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::{Authority, Uri};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use dutbroker_actors::Code;
use std::net::IpAddr;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub enum Peer {
    /// The broker's own user, on its socket.
    Owner,
    Network(IpAddr),
}

type Refusal = (StatusCode, &'static str);

pub async fn guard(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let via = if path == "/mcp" { Via::McpHttp } else { Via::Api };
    let admitted = admit(&app, request.headers(), path, peer, via);
    let mut response = match admitted {
        Ok(caller) => {
            caller.map(|caller| request.extensions_mut().insert(Arc::new(caller)));
            next.run(request).await
        }
        Err((status, message)) => {
            let stranger = Caller::new(ANONYMOUS, Role::Viewer, via);
            // The rest of the path is the stranger's text, and may hold a token.
            let route = ["/mcp", "/metrics", "/api"].into_iter().find(|route| path.starts_with(route)).unwrap_or("/");
            let mut response =
                as_json(status, &app.gate.refuse(&stranger, route, Code::Unauthorized.because(message)).envelope);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            response
        }
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// `None` on a route that needs no caller.
pub fn admit(app: &App, headers: &HeaderMap, path: &str, peer: Peer, via: Via) -> Result<Option<Caller>, Refusal> {
    let Peer::Network(peer) = peer else { return Ok(Some(Caller::new(OWNER, Role::Admin, Via::Cli))) };
    let (settings, tokens) = (app.gate.settings(), app.gate.tokens());
    let http = &settings.http;
    check_site(http, headers)?;
    // Behind a proxy, every request comes from loopback.
    let local = peer.to_canonical().is_loopback() && !http.tls_proxy;
    if pages::is_page(path) || matches!(path, "/healthz" | "/api/sign-in") || (path == "/metrics" && local) {
        return Ok(None);
    }
    let find = |secret| Token::find(tokens.iter(), secret).or_else(|| sign_in::honour(tokens.iter(), secret));
    let mut caller = match secret(headers).and_then(find) {
        Some(token) => Caller::with_token(token, via),
        None if http.auth == Auth::None && local => Caller::new(ANONYMOUS, Role::Operator, via),
        None => {
            let message = "The token is missing or unknown. Send `Authorization: Bearer TOKEN`; the owner's is in state_dir/token.";
            return Err((StatusCode::UNAUTHORIZED, message));
        }
    };
    caller.outdated = app.gate.era();
    match path == "/metrics" && !caller.sees_every_device() {
        true => Err((StatusCode::FORBIDDEN, "Metrics name every device. Use a token that has no device list.")),
        false => Ok(Some(caller)),
    }
}

/// A page cannot set a WebSocket's headers, so it offers its pass as a protocol.
fn secret(headers: &HeaderMap) -> Option<&str> {
    let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let offered = || text(headers, header::SEC_WEBSOCKET_PROTOCOL)?.rsplit(',').next();
    bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| secret)
        .or_else(offered)
        .map(str::trim)
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Keeps out other sites' pages: directly by Origin, and by Host when they point their own name at this address.
fn check_site(http: &HttpSettings, headers: &HeaderMap) -> Result<(), Refusal> {
    let host = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let is_known = |host: &Authority| {
        let name = host.host();
        let is_address = |address: IpAddr| address.is_loopback() || !http.listen.ip().is_loopback();
        let is_listed = |known: &String| known.eq_ignore_ascii_case(name) || known.eq_ignore_ascii_case(host.as_str());
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_address)
            || http.hosts.iter().any(is_listed)
    };
    let Some(host) = host.filter(is_known) else {
        return Err((
            StatusCode::FORBIDDEN,
            "The broker is not known by this Host. Its owner can add the name to `http.hosts`.",
        ));
    };
    let is_trusted = |origin: &str| {
        origin.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some() && uri.authority() == Some(&host))
            || http.origins.iter().any(|known| known.trim_end_matches('/').eq_ignore_ascii_case(origin))
    };
    match text(headers, header::ORIGIN).is_none_or(is_trusted) {
        true => Ok(()),
        false => Err((
            StatusCode::FORBIDDEN,
            "Pages of this Origin may not call the broker. Its owner can add it to `http.origins`.",
        )),
    }
}
