//! `/api/socket`: many calls over one WebSocket, for the web console.
//!
//! ```text
//!   → {"id", "tool", "arguments"}     ← {"id", "update"}, any number, then {"id", "ok", "data" | "error"}
//!   → {"id", "ack": true}             lets one more update come
//!   → {"id", "cancel": true}          ← {}, now and then, to show that the broker is there
//! ```

use super::guard::{Peer, admit};
use super::{App, Open, envelope};
use crate::gate::{Answer, Caller, LARGEST_REQUEST, Via};
use axum::Extension;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use dutbroker_actors::Code;
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub const PATH: &str = "/api/socket";
const MOST_CALLS: usize = 256;
/// Updates of one call that may be on their way.
const WINDOW: usize = 8;
const BEAT: Duration = Duration::from_secs(5);
const STALL: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Request {
    id: u64,
    tool: Option<String>,
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    cancel: bool,
}

#[derive(Clone)]
struct Controls {
    credit: Arc<Semaphore>,
    cancel: CancellationToken,
}

struct Session {
    app: Arc<App>,
    peer: Peer,
    headers: HeaderMap,
    connection: u64,
    outbox: mpsc::Sender<String>,
    controls: HashMap<u64, Controls>,
    calls: JoinSet<u64>,
}

pub async fn upgrade(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    Extension(open): Extension<Open>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade = upgrade.protocols(["dutbroker"]).read_buffer_size(8 << 10);
    upgrade.max_message_size(LARGEST_REQUEST).max_frame_size(LARGEST_REQUEST).on_upgrade(async move |socket| {
        let ((sink, mut requests), (outbox, unsent)) = (socket.split(), mpsc::channel(16));
        let connection = u64::from_le_bytes(dutbroker_actors::random_bytes());
        let mut session =
            Session { app, peer, headers, connection, outbox, controls: HashMap::new(), calls: JoinSet::new() };
        let mut sending = std::pin::pin!(send(sink, unsent));
        loop {
            tokio::select! {
                _ = &mut sending => break,
                Some(ended) = session.calls.join_next() => drop(ended.map(|id| session.controls.remove(&id))),
                message = requests.next() => match message {
                    Some(Ok(Message::Text(text))) if session.take(&text).is_some() => {}
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                    _ => break,
                },
            }
        }
        drop(open);
    })
}

async fn send(mut sink: SplitSink<WebSocket, Message>, mut unsent: mpsc::Receiver<String>) -> Option<()> {
    loop {
        let text = timeout(BEAT, unsent.recv()).await.unwrap_or_else(|_| Some("{}".into()))?;
        timeout(STALL, sink.send(text.into())).await.ok()?.ok()?;
    }
}

impl Session {
    /// `None` ends the connection, and so cancels its calls.
    fn take(&mut self, text: &str) -> Option<()> {
        let Request { id, tool, arguments, cancel } = serde_json::from_str(text).ok()?;
        match (tool, self.controls.get(&id)) {
            (Some(tool), None) => self.start(id, tool, arguments)?,
            (Some(_), Some(_)) => return None,
            (None, Some(call)) if cancel => call.cancel.cancel(),
            (None, Some(call)) => call.credit.add_permits(usize::from(call.credit.available_permits() < WINDOW)),
            (None, None) => {}
        }
        Some(())
    }

    fn start(&mut self, id: u64, tool: String, arguments: Value) -> Option<()> {
        // For each call, because the token may have been revoked since the last.
        let mut caller = admit(&self.app, &self.headers, PATH, self.peer, Via::Console).ok()??;
        caller.connection = self.connection;
        if self.controls.len() == MOST_CALLS {
            let error =
                Code::RateLimited.because(format!("A connection may have {MOST_CALLS} calls. Let some finish."));
            return self
                .outbox
                .try_send(addressed(id, self.app.gate.refuse(&caller, &tool, error.with("effect", "none"))))
                .ok();
        }
        let controls = Controls { credit: Semaphore::new(WINDOW).into(), cancel: CancellationToken::new() };
        self.controls.insert(id, controls.clone());
        self.calls.spawn(run(self.app.clone(), caller, (id, tool, arguments), controls, self.outbox.clone()));
        Some(())
    }
}

fn addressed(id: u64, answer: Answer) -> String {
    let mut message = envelope(answer);
    message["id"] = id.into();
    message.to_string()
}

async fn run(
    app: Arc<App>,
    caller: Caller,
    (id, tool, arguments): (u64, String, Value),
    Controls { credit, cancel }: Controls,
    outbox: mpsc::Sender<String>,
) -> u64 {
    let (updates, mut received) = mpsc::channel(1);
    let relay = async {
        while let Ok(permit) = credit.acquire().await
            && let Some(update) = received.recv().await
        {
            permit.forget();
            let _ = outbox.send(json!({"id": id, "update": update}).to_string()).await;
        }
        std::future::pending().await
    };
    let call = app.gate.call(caller.into(), &tool, arguments, Some(updates), cancel.cancelled());
    let answer = tokio::select! { biased; never = relay => never, answer = call => answer };
    let _ = outbox.send(addressed(id, answer)).await;
    id
}
