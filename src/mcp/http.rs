//! MCP's Streamable HTTP, without sessions on the server: they would keep every answer for a minute.
//!
//! Clients of the revisions before 2026 cancel a call with a second request, which rmcp then ignores. To tell whose
//! call that is, they are given a session id that nothing is kept for.

use super::handler::Handler;
use crate::gate::{Caller, Gate, LARGEST_REQUEST};
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request};
use axum::response::Response;
use memchr::memmem;
use parking_lot::Mutex;
use rmcp::model::RequestId;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const SESSION_ID: &str = "mcp-session-id";

/// A principal, its session and the id of its request.
type CallKey = (String, HeaderValue, RequestId);
type Calls = Arc<Mutex<HashMap<CallKey, CancellationToken>>>;

pub struct Endpoint {
    service: StreamableHttpService<Handler, NeverSessionManager>,
    calls: Calls,
}

/// Who sent a request, for the handler.
#[derive(Clone)]
pub struct Visitor {
    pub caller: Arc<Caller>,
    session: Option<HeaderValue>,
    calls: Calls,
}

/// A call that can be cancelled until this is dropped.
pub struct Pending {
    pub cancelled: CancellationToken,
    entry: Option<(Calls, CallKey)>,
}

impl Visitor {
    fn key(&self, id: &RequestId) -> Option<CallKey> {
        Some((self.caller.principal.clone(), self.session.clone()?, id.clone()))
    }

    pub fn begin(&self, id: &RequestId) -> Pending {
        let (cancelled, key) = (CancellationToken::new(), self.key(id));
        self.calls.lock().extend(key.clone().map(|key| (key, cancelled.clone())));
        Pending { cancelled, entry: key.map(|key| (self.calls.clone(), key)) }
    }

    fn cancel(&self, body: &[u8]) -> Option<()> {
        let mut message =
            serde_json::from_slice::<Value>(body).ok().filter(|m| m["method"] == "notifications/cancelled")?;
        let key = self.key(&serde_json::from_value(message.pointer_mut("/params/requestId")?.take()).ok()?)?;
        self.calls.lock().get(&key).map(CancellationToken::cancel)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some((calls, key)) = &self.entry {
            calls.lock().remove(key);
        }
    }
}

impl Endpoint {
    pub fn new(gate: Arc<Gate>) -> Self {
        // The guard in front of every route has checked Host and Origin.
        let config = StreamableHttpServerConfig::default().disable_allowed_hosts().disable_allowed_origins();
        let config = config
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_max_request_body_bytes(LARGEST_REQUEST);
        let handler = move || Ok(Handler { subscriptions: Default::default(), gate: gate.clone(), connection: None });
        Self { service: StreamableHttpService::new(handler, Arc::default(), config), calls: Calls::default() }
    }

    pub async fn handle(&self, caller: Arc<Caller>, mut parts: Parts, body: Bytes) -> Response {
        let (mut caller, session) = (Arc::unwrap_or_clone(caller), parts.headers.remove(SESSION_ID));
        caller.connection = session.as_ref().map_or(0, |id| BuildHasherDefault::<DefaultHasher>::new().hash_one(id));
        let visitor = Visitor { caller: caller.into(), session, calls: self.calls.clone() };
        let mentions = |word: &str| memmem::find(&body, word.as_bytes()).is_some();
        let opens_session = visitor.session.is_none() && mentions("\"initialize\"");
        if mentions("cancelled\"") {
            visitor.cancel(&body);
        }
        parts.extensions.insert(visitor);
        let mut response = self.service.handle(Request::from_parts(parts, Body::from(body))).await.map(Body::new);
        if let Some(id) = opens_session.then(|| HeaderValue::try_from(dutbroker_actors::random_id(16)).ok()).flatten() {
            response.headers_mut().insert(SESSION_ID, id);
        }
        response
    }
}
