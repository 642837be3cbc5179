//! One client of an export. All that it asks becomes a call of a tool.

use crate::gate::{Caller, Gate, RFC2217, Role, Via};
use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::transport::telnet::{self, Item, MODEM_BITS, Telnet, command, control};
use dutbroker_actors::uart::{Line, LineRequest};
use serde_json::{Value, json};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, mpsc};

const WRITE_DEADLINE: Duration = Duration::from_secs(60);
/// A client's bytes wait this long for the port's queue. It has no way to be told that they did not go.
const QUEUE_MS: u64 = 600_000;

struct Session {
    gate: Arc<Gate>,
    caller: Arc<Caller>,
    port: String,
    writer: Mutex<OwnedWriteHalf>,
}

/// What the client has set.
struct Settings {
    /// The line as it was before the client changed it.
    original: Option<Line>,
    /// DTR and RTS, which are on once a port is open.
    signals: [bool; 2],
    break_began: Option<Instant>,
}

pub async fn serve(gate: Arc<Gate>, port: String, socket: TcpStream) {
    let _ = socket.set_nodelay(true);
    let (reader, writer) = socket.into_split();
    let session = Session {
        gate,
        caller: Caller::new(RFC2217, Role::Operator, Via::Rfc2217).into(),
        port,
        writer: Mutex::new(writer),
    };
    let mut settings = Settings { original: None, signals: [true; 2], break_began: None };
    let ending = tokio::select! {
        ending = session.forward_output() => ending,
        ending = session.take_input(reader, &mut settings) => ending,
    };
    if let Err(error) = ending {
        tracing::warn!(device = session.port, "An RFC 2217 client was dropped: {error}");
    }
    // A flasher raises the baud rate, and the next user expects the configured one.
    if let Some(line) = settings.original.filter(|&line| Some(line) != session.line()) {
        session.call("serial_control", json!(line)).await;
    }
}

/// A web page can make a browser send a request to a local port. Its body must not be typed into a board.
fn is_from_a_browser(first: &[u8]) -> bool {
    let methods = ["GET /", "POST /", "HEAD /", "OPTIONS /", "PUT /", "\x16\x03"];
    methods.iter().any(|method| first.starts_with(method.as_bytes()))
}

impl Session {
    async fn call(&self, tool: &str, mut arguments: Value) -> Value {
        arguments["port"] = self.port.clone().into();
        self.gate.call(self.caller.clone(), tool, arguments, None, pending::<()>()).await.envelope
    }

    fn line(&self) -> Option<Line> {
        if let Some(Handle::Uart(uart)) = self.gate.farm.directory.get(&self.port) { Some(uart.line()) } else { None }
    }

    async fn send(&self, wire: &[u8]) -> Result<()> {
        Ok(tokio::time::timeout(WRITE_DEADLINE, async { self.writer.lock().await.write_all(wire).await }).await??)
    }

    async fn forward_output(&self) -> Result<()> {
        let mut cursor = self
            .gate
            .farm
            .directory
            .get(&self.port)
            .map_or(Value::Null, |handle| handle.device().journal.head().into());
        loop {
            let ((updates, mut received), arguments) =
                (mpsc::channel::<Value>(4), json!({"port": self.port, "after_seq": cursor}));
            let following = async {
                Ok(self
                    .gate
                    .call(self.caller.clone(), "serial_follow", arguments, Some(updates), pending::<()>())
                    .await)
            };
            let forwarding = async {
                while let Some(update) = received.recv().await {
                    let mut wire = Vec::new();
                    telnet::escape(
                        &BASE64_STANDARD.decode(update["data_base64"].as_str().unwrap_or_default())?,
                        &mut wire,
                    );
                    self.send(&wire).await?;
                }
                anyhow::Ok(())
            };
            let (mut answer, ()) = tokio::try_join!(following, forwarding)?;
            if !answer.is_ok() {
                bail!("{}", answer.envelope["error"]["message"]);
            }
            cursor = answer.envelope["data"]["cursor"].take();
        }
    }

    async fn take_input(&self, mut reader: OwnedReadHalf, settings: &mut Settings) -> Result<()> {
        let (mut telnet, mut wire, mut buffer, mut first) = (Telnet::default(), Vec::new(), vec![0; 16 << 10], true);
        telnet.greet(true, &mut wire);
        loop {
            self.send(&std::mem::take(&mut wire)).await?;
            let count = reader.read(&mut buffer).await?;
            if count == 0 {
                return Ok(());
            } else if std::mem::take(&mut first) && is_from_a_browser(&buffer[..count]) {
                bail!("it speaks HTTP or TLS, and not telnet");
            }
            let had_com_port = telnet.has_com_port;
            for item in telnet.decode(&buffer[..count], &mut wire) {
                match item {
                    Item::Data(bytes) => self.write(&bytes).await?,
                    Item::Com(command, value) => {
                        let answer = self.obey(command, &value, settings).await;
                        answer.inspect(|answer| telnet::com(command + command::ANSWER, answer, &mut wire));
                    }
                }
            }
            if telnet.has_com_port && !had_com_port {
                telnet::com(command::MODEM_STATE + command::ANSWER, &[self.modem_state().await], &mut wire);
            }
        }
    }

    /// Closing the connection is the only way to say that bytes were not sent.
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        let answer = self
            .call("serial_send", json!({"data_base64": BASE64_STANDARD.encode(bytes), "timeout_ms": QUEUE_MS}))
            .await;
        if answer["ok"] == true { Ok(()) } else { bail!("{}", answer["error"]["message"]) }
    }

    async fn modem_state(&self) -> u8 {
        let Some(Handle::Uart(uart)) = self.gate.farm.directory.get(&self.port) else { return 0 };
        let signals = uart.signals().await;
        [signals.cts, signals.dsr, signals.ri, signals.cd]
            .into_iter()
            .zip(MODEM_BITS)
            .filter(|(on, _)| *on == Some(true))
            .map(|(_, bit)| bit)
            .sum()
    }

    /// Returns the value to answer with, which is the setting as it is now. A client compares it with what it asked for.
    async fn obey(&self, command: u8, value: &[u8], settings: &mut Settings) -> Option<Vec<u8>> {
        match (command, value) {
            (command::SIGNATURE, []) => Some(b"dutbroker".into()),
            (command::CONTROL, &[asked @ 4..=12]) => Some(vec![self.set_signal(asked, settings).await]),
            (command::CONTROL, &[13..=19]) => Some(vec![14]),
            (command::BAUD_RATE..=command::CONTROL, _) => {
                self.set_line(telnet::line_request(command, value).unwrap_or_default(), settings).await;
                telnet::line_settings(self.line()?)
                    .into_iter()
                    .find(|setting| setting.0 == command)
                    .map(|setting| setting.1)
            }
            (command::MODEM_STATE, _) => Some(vec![self.modem_state().await]),
            // There is nothing to purge: the client's writes are done, and what was received is everyone's.
            (command::LINE_STATE_MASK | command::MODEM_STATE_MASK | command::PURGE, _) => Some(value.into()),
            _ => None,
        }
    }

    async fn set_line(&self, request: LineRequest, settings: &mut Settings) {
        if let Some(line) = self.line().filter(|&line| request.over(line) != Ok(line)) {
            settings.original.get_or_insert(line);
            self.call("serial_control", json!(request)).await;
        }
    }

    async fn set_signal(&self, asked: u8, settings: &mut Settings) -> u8 {
        let (ask, wanted) = (asked - (asked - 1) % 3, [None, Some(true), Some(false)][usize::from((asked - 1) % 3)]);
        if ask == control::BREAK {
            // A BREAK is one write, so it is sent when the client ends it, for as long as the client held it.
            if wanted == Some(true) {
                settings.break_began.get_or_insert_with(Instant::now);
            } else if let Some(began) = settings.break_began.take_if(|_| wanted.is_some()) {
                self.call("serial_control", json!({"break_ms": (began.elapsed().as_millis() as u64).clamp(1, 10_000)}))
                    .await;
            }
            return control::set(ask, settings.break_began.is_some());
        }
        let (name, state) =
            if ask == control::DTR { ("dtr", &mut settings.signals[0]) } else { ("rts", &mut settings.signals[1]) };
        if let Some(on) = wanted {
            let answer = self.call("serial_control", json!({name: on})).await;
            // On a port without modem lines nothing depends on them, and pyserial would refuse to open it.
            if answer["ok"] == true || answer["error"]["code"] == "unsupported" {
                *state = on;
            }
        }
        control::set(ask, *state)
    }
}
