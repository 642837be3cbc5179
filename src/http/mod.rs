//! The HTTP routes, served on the network and on the command line's socket.

mod allowance;
mod download;
mod guard;
mod pages;
mod sign_in;
mod socket;

pub use guard::Peer;
pub use sign_in::Links;

use crate::gate::{Answer, Caller, Gate, LARGEST_REQUEST};
use crate::mcp::Endpoint;
use crate::prometheus::Prometheus;
use crate::tokens::Keyring;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Router, middleware};
use base64::prelude::{BASE64_STANDARD, Engine};
use dutbroker_actors::Code;
use futures_util::{StreamExt, stream};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

/// Also how long a connection may be idle.
const HEADER_DEADLINE: Duration = Duration::from_secs(120);
const BODY_DEADLINE: Duration = Duration::from_secs(10);
pub const NDJSON: &str = "application/x-ndjson";

/// A connection counts as open while one of these is held, as it is by a WebSocket.
#[derive(Clone)]
struct Open {
    _held: tokio::sync::mpsc::Sender<()>,
}

pub struct App {
    gate: Arc<Gate>,
    links: Arc<Links>,
    keyring: Arc<Keyring>,
    allowances: allowance::Allowances,
    mcp: Endpoint,
    prometheus: Prometheus,
}

pub fn router(gate: Arc<Gate>, links: Arc<Links>, keyring: Arc<Keyring>, prometheus: Prometheus) -> Router {
    let app = Arc::new(App {
        mcp: Endpoint::new(gate.clone()),
        allowances: Default::default(),
        gate,
        links,
        keyring,
        prometheus,
    });
    pages::routes()
        .route("/healthz", get(async || as_json(StatusCode::OK, &json!({"ok": true}))))
        .route("/metrics", get(metrics))
        .route("/mcp", any(mcp))
        .route("/api/tools", get(list_tools))
        .route("/api/sign-in", post(sign_in::sign_in))
        .route("/api/whoami", get(sign_in::whoami))
        .route("/api/link", post(sign_in::link))
        .route("/api/tokens", post(sign_in::reload_tokens))
        .route(socket::PATH, get(socket::upgrade))
        .route("/api/tools/{name}", post(call_tool))
        .route("/api/audit/{device}", get(download::audit))
        .layer(middleware::from_fn_with_state(app.clone(), allowance::meter))
        .layer(middleware::from_fn_with_state(app.clone(), guard::guard))
        .with_state(app)
}

pub async fn serve_network(
    router: Router,
    stream: tokio::net::TcpStream,
    peer: Peer,
    tls: Option<tokio_rustls::TlsAcceptor>,
) {
    let Some(tls) = tls else { return serve_connection(router, stream, peer).await };
    if let Ok(Ok(stream)) = tokio::time::timeout(BODY_DEADLINE, tls.accept(stream)).await {
        serve_connection(router, stream, peer).await;
    }
}

pub async fn serve_connection(
    router: Router,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
) {
    let (routes, (held, mut released)) = (TowerToHyperService::new(router), tokio::sync::mpsc::channel(1));
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer);
        request.extensions_mut().insert(Open { _held: held.clone() });
        routes.call(request)
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_DEADLINE).max_buf_size(64 << 10);
    let _ = server.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    released.recv().await;
}

fn as_json(status: StatusCode, body: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

impl App {
    fn refuse(&self, caller: &Caller, what: &str, status: StatusCode, message: String) -> Response {
        as_json(
            status,
            &self.gate.refuse(caller, what, Code::InvalidParam.because(message).with("effect", "none")).envelope,
        )
    }

    async fn read_body(&self, caller: &Caller, what: &str, body: Body) -> Result<Bytes, Response> {
        let (status, message) =
            match tokio::time::timeout(BODY_DEADLINE, axum::body::to_bytes(body, LARGEST_REQUEST)).await {
                Ok(Ok(bytes)) => return Ok(bytes),
                Ok(Err(_)) => (
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("The request is over {LARGEST_REQUEST} bytes. Send less in one call."),
                ),
                Err(_) => (StatusCode::REQUEST_TIMEOUT, "The request's body took over 10 s. Send it in one go.".into()),
            };
        Err(self.refuse(caller, what, status, message))
    }
}

async fn metrics(State(app): State<Arc<App>>) -> Response {
    match tokio::task::spawn_blocking(move || app.prometheus.render(&app.gate)).await {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn mcp(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Result<Response, Response> {
    let (parts, body) = request.into_parts();
    let body = app.read_body(&caller, "/mcp", body).await?;
    if let Some(error) = serde_json::from_slice::<serde::de::IgnoredAny>(&body).err().filter(|_| parts.method == "POST")
    {
        let message = format!("The body is not JSON: {error}. Send one JSON-RPC message.");
        let data = app.gate.refuse(&caller, "(malformed request)", Code::InvalidParam.because(&message)).envelope;
        let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": message, "data": data}});
        return Err(as_json(StatusCode::BAD_REQUEST, &error));
    }
    Ok(app.mcp.handle(caller, parts, body).await)
}

async fn list_tools(State(app): State<Arc<App>>) -> Response {
    let tools = app
        .gate
        .tools()
        .map(|tool| json!({"name": tool.name, "description": tool.description, "inputSchema": tool.schema}));
    as_json(StatusCode::OK, &json!({"ok": true, "data": {"tools": tools.collect::<Vec<_>>()}}))
}

/// A tool that ran answers 200 even if it failed, so that no proxy or client library repeats a write on its own.
async fn call_tool(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Response> {
    let body = app.read_body(&caller, &name, body).await?;
    app.gate.tool(&caller, &name).map_err(|error| app.refuse(&caller, &name, StatusCode::NOT_FOUND, error.message))?;
    let arguments = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii() {
        b"" => Value::Null,
        text => serde_json::from_slice(text).map_err(|error| {
            let message =
                format!("The arguments are not JSON: {error}. Send an object, such as {{\"port\": \"rpi4\"}}.");
            app.refuse(&caller, &name, StatusCode::BAD_REQUEST, message)
        })?,
    };
    if headers.get(header::ACCEPT).is_some_and(|accepted| accepted == NDJSON) {
        return Ok(
            ([(header::CONTENT_TYPE, NDJSON)], streamed(app.gate.clone(), caller, name, arguments)).into_response()
        );
    }
    Ok(as_json(StatusCode::OK, &envelope(app.gate.call(caller, &name, arguments, None, pending::<()>()).await)))
}

fn envelope(Answer { mut envelope, jpeg }: Answer) -> Value {
    if let Some(jpeg) = jpeg {
        envelope["data"]["jpeg_base64"] = BASE64_STANDARD.encode(jpeg).into();
    }
    envelope
}

/// A line `{"update": …}` for each update, then the answer.
fn streamed(gate: Arc<Gate>, caller: Arc<Caller>, tool: String, arguments: Value) -> Body {
    let (updates, mut received) = tokio::sync::mpsc::channel(4);
    let mut call =
        Some(Box::pin(async move { gate.call(caller, &tool, arguments, Some(updates), pending::<()>()).await }));
    let mut answer = None;
    let lines = stream::poll_fn(move |context| {
        if let Some(Poll::Ready(done)) = call.as_mut().map(|call| call.as_mut().poll(context)) {
            (call, answer) = (None, Some(envelope(done)));
        }
        match received.poll_recv(context) {
            Poll::Ready(Some(update)) => Poll::Ready(Some(json!({"update": update}))),
            _ if call.is_none() => Poll::Ready(answer.take()),
            _ => Poll::Pending,
        }
    });
    Body::from_stream(lines.map(|line| Ok::<_, Infallible>(format!("{line}\n"))))
}
