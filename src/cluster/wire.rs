//! One call's messages between two hosts.
//!
//! NATS delivers in order and at most once, and may lose anything. So frames are counted, and both ends ping. A hole in
//! the count or a long silence ends the call. Nothing is ever sent again.

use async_nats::connection::State;
use async_nats::{Client, Message, SubscribeError, Subscriber};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

const PING: Duration = Duration::from_secs(1);
pub const SILENCE: Duration = Duration::from_secs(5);
/// Updates that may be on their way.
pub const WINDOW: usize = 8;
const LARGEST_MESSAGE: usize = 64 << 20;
const HEADER_ROOM: usize = 128;
const MOST_CHANNELS: usize = 32 << 10;
const MOST_FRAMES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Call,
    Cancel,
    /// Lets one more update come.
    Ack,
    Update,
    Answer,
    /// The start of a message that the next frame goes on with.
    Part,
    Ping,
}

/// A line of JSON before each frame's payload.
#[derive(Serialize, Deserialize)]
struct Header {
    call: u64,
    /// How many frames, other than pings, were sent before it.
    after: u64,
    kind: Kind,
}

type Key = (Arc<str>, u64);

pub struct Switchboard {
    client: Client,
    host: String,
    channels: Mutex<HashMap<Key, mpsc::Sender<(Header, Bytes)>>>,
}

impl Switchboard {
    pub fn new(client: Client, host: &str) -> Arc<Self> {
        Arc::new(Self { client, host: host.into(), channels: Mutex::default() })
    }

    pub async fn subscribe(&self) -> Result<Subscriber, SubscribeError> {
        self.client.subscribe(format!("dutbroker.call.{}.*", self.host)).await
    }

    /// `sent` is 1 at the end that answers, so that its first frame is not taken for a new call.
    fn open(self: &Arc<Self>, key: Key, sent: u64) -> Option<Channel> {
        let ((sender, frames), mut channels, now) = (mpsc::channel(MOST_FRAMES), self.channels.lock(), Instant::now());
        (channels.len() < MOST_CHANNELS).then(|| channels.insert(key.clone(), sender))?;
        let (subject, board) = (format!("dutbroker.call.{}.{}", key.0, self.host).into(), self.clone());
        let (received, parts, heard, pinged) = (1 - sent, Vec::new(), now, now);
        Some(Channel { board, key, subject, frames, sent, received, parts, heard, pinged })
    }

    pub fn dial(self: &Arc<Self>, host: &str) -> Option<Channel> {
        self.open((host.into(), u64::from_le_bytes(dutbroker_actors::random_bytes())), 0)
    }

    /// Hands a frame to its channel. Returns that if it is new.
    pub fn deliver(self: &Arc<Self>, Message { subject, mut payload, .. }: Message) -> Option<Channel> {
        let header: Header = serde_json::from_slice(&payload.split_to(memchr::memchr(b'\n', &payload)? + 1)).ok()?;
        let key: Key = (subject.rsplit('.').next()?.into(), header.call);
        let is_new = header.after == 0 && header.kind != Kind::Ping && !self.channels.lock().contains_key(&key);
        let new = is_new.then(|| self.open(key.clone(), 1)).flatten();
        let _ = self.channels.lock().get(&key)?.try_send((header, payload));
        new
    }
}

pub struct Channel {
    board: Arc<Switchboard>,
    key: Key,
    subject: async_nats::Subject,
    frames: mpsc::Receiver<(Header, Bytes)>,
    sent: u64,
    received: u64,
    parts: Vec<u8>,
    heard: Instant,
    pinged: Instant,
}

impl Channel {
    pub fn peer(&self) -> &Arc<str> {
        &self.key.0
    }

    async fn publish(&self, kind: Kind, payload: &[u8]) -> Option<()> {
        let header = serde_json::to_vec(&Header { call: self.key.1, after: self.sent, kind }).ok()?;
        let frame = [&header, &b"\n"[..], payload].concat();
        timeout(SILENCE, self.board.client.publish(self.subject.clone(), frame.into())).await.ok()?.ok()
    }

    pub async fn send(&mut self, kind: Kind, mut message: &[u8]) -> Option<()> {
        let room = self.board.client.max_payload().saturating_sub(HEADER_ROOM).clamp(1, 1 << 20);
        loop {
            let (payload, rest) = message.split_at(message.len().min(room));
            self.publish(if rest.is_empty() { kind } else { Kind::Part }, payload).await?;
            (self.sent, message) = (self.sent + 1, rest);
            if message.is_empty() {
                return Some(());
            }
        }
    }

    /// `None` if the other end is lost. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Option<(Kind, Bytes)> {
        loop {
            if self.pinged.elapsed() >= PING {
                self.pinged = Instant::now();
                if self.board.client.connection_state() == State::Connected {
                    self.publish(Kind::Ping, b"").await?;
                }
            }
            let Ok(frame) = timeout_at((self.pinged + PING).min(self.heard + SILENCE), self.frames.recv()).await else {
                (self.heard.elapsed() < SILENCE).then_some(())?;
                continue;
            };
            let (header, payload) = frame.filter(|(header, _)| header.after == self.received)?;
            (self.heard, self.received) = (Instant::now(), self.received + u64::from(header.kind != Kind::Ping));
            match header.kind {
                Kind::Ping => {}
                Kind::Part if self.parts.len() > LARGEST_MESSAGE => return None,
                Kind::Part => self.parts.extend(payload),
                kind if self.parts.is_empty() => return Some((kind, payload)),
                kind => return Some((kind, [&std::mem::take(&mut self.parts), &payload[..]].concat().into())),
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.board.channels.lock().remove(&self.key);
    }
}
