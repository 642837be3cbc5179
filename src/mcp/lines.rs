//! MCP's framing on a stream: one JSON message a line.
//!
//! rmcp's own transport drops a malformed line without a word, and queues answers without limit for a client that never reads.

use crate::gate::{Caller, Gate, LARGEST_REQUEST};
use dutbroker_actors::Code;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

/// With this many answers unsent, no more requests are read.
const MOST_UNSENT: usize = 64;
const WRITE_DEADLINE: Duration = Duration::from_secs(60);

pub struct Lines {
    gate: Arc<Gate>,
    caller: Arc<Caller>,
    reader: BufReader<OwnedReadHalf>,
    line: Vec<u8>,
    /// The rest of an oversized line is being skipped.
    skipping: bool,
    writer: Arc<Mutex<OwnedWriteHalf>>,
    unsent: watch::Sender<usize>,
    gone: CancellationToken,
}

impl Lines {
    pub fn new(
        gate: Arc<Gate>,
        caller: Arc<Caller>,
        reader: BufReader<OwnedReadHalf>,
        writer: OwnedWriteHalf,
        gone: CancellationToken,
    ) -> Self {
        let (writer, unsent) = (Arc::new(Mutex::new(writer)), watch::Sender::new(0));
        Self { gate, caller, reader, line: Vec::new(), skipping: false, writer, unsent, gone }
    }

    /// What has been read stays in `self.line`, so the future may be dropped at any point.
    async fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            self.unsent.subscribe().wait_for(|&unsent| unsent < MOST_UNSENT).await.ok()?;
            let room = (LARGEST_REQUEST + 1).saturating_sub(self.line.len()) as u64;
            let count = (&mut self.reader).take(room).read_until(b'\n', &mut self.line).await.ok()?;
            let line = std::mem::take(&mut self.line);
            let (oversized, skipped) = (line.len() > LARGEST_REQUEST && !line.ends_with(b"\n"), self.skipping);
            self.skipping = oversized;
            match () {
                _ if count == 0 && line.is_empty() => return None,
                _ if skipped => {}
                _ if oversized => {
                    let message = format!("The request is over {LARGEST_REQUEST} bytes. Send less in one call.");
                    self.reject(ErrorCode::INVALID_REQUEST, message, &line);
                }
                _ => return Some(line),
            }
        }
    }

    fn reject(&mut self, code: ErrorCode, message: String, line: &[u8]) {
        let answer = self.gate.refuse(&self.caller, "(malformed request)", Code::InvalidParam.because(&message));
        tokio::spawn(
            self.send(ServerJsonRpcMessage::error(ErrorData::new(code, message, Some(answer.envelope)), id_of(line))),
        );
    }
}

/// The id of a message that may be cut short or wrong after it.
fn id_of(line: &[u8]) -> Option<RequestId> {
    struct Finder<'a>(&'a mut Option<RequestId>);
    impl<'de> serde::de::Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while fields.next_key::<String>()?.is_some_and(|key| key != "id") {
                fields.next_value::<serde::de::IgnoredAny>()?;
            }
            fields.next_value().map(|id| *self.0 = id)
        }
    }
    let mut id = None;
    let _ = serde::Deserializer::deserialize_map(&mut serde_json::Deserializer::from_slice(line), Finder(&mut id));
    id
}

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (writer, unsent, gone) = (self.writer.clone(), self.unsent.clone(), self.gone.clone());
        unsent.send_modify(|unsent| *unsent += 1);
        async move {
            let write = async {
                let mut line = serde_json::to_vec(&message)?;
                line.push(b'\n');
                tokio::time::timeout(WRITE_DEADLINE, writer.lock().await.write_all(&line)).await?
            };
            let written = gone.run_until_cancelled(write).await.unwrap_or(Err(io::ErrorKind::BrokenPipe.into()));
            unsent.send_modify(|unsent| *unsent -= 1);
            written.inspect_err(|_| gone.cancel())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while let Some(line) = self.gone.clone().run_until_cancelled(self.next_line()).await? {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            match serde_json::from_slice(line) {
                Ok(message) => return Some(message),
                Err(_) if line.is_empty() => {}
                Err(error) if error.is_data() => {
                    let message = "The line is no JSON-RPC message of MCP's. Check `jsonrpc`, `method` and the types in `params`.";
                    self.reject(ErrorCode::INVALID_REQUEST, message.into(), line);
                }
                Err(error) => self.reject(
                    ErrorCode::PARSE_ERROR,
                    format!("The line is not JSON: {error}. Send one message a line."),
                    line,
                ),
            }
        }
        // A script that has only closed its input still wants its answers. The calls of a client that has died must stop now.
        if self.reader.get_ref().ready(Interest::WRITABLE).await.is_ok_and(|ready| ready.is_write_closed()) {
            self.gone.cancel();
        }
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.lock().await.shutdown().await
    }
}
