//! uiautomator2's server on the phone: pushed and started when it is needed, and stopped when it is idle.
//!
//! It takes commands from anyone who can reach the phone, which is why it is opt-in and short-lived.

use super::Phone;
use super::adb::{Connection, Output};
use crate::error::{Code, Error, Result, excerpt};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

const JAR: &str = "/data/local/tmp/u2.jar";
const SERVICE: &str = "tcp:9008";
const LAUNCH: &str = "CLASSPATH=/data/local/tmp/u2.jar app_process / com.wetest.uia2.Main -p 9008";
const START_DEADLINE: Duration = Duration::from_secs(20);
const CALL_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 16 << 20;
/// After these it answers nothing else until it is started again.
const BROKEN: [&str; 3] = ["UiAutomation not connected", "DeadObjectException", "DeadSystem"];

pub const SLOT_TAKEN: &str = "Another UiAutomation client, such as Appium or a test run, holds the phone's one slot. Stop it, or reboot the phone.";

#[derive(Default)]
pub struct Agent {
    starting: tokio::sync::Mutex<()>,
    run: Mutex<Option<Arc<Run>>>,
}

struct Run {
    used: Mutex<Instant>,
    stop: CancellationToken,
    stopped: CancellationToken,
}

/// A way to the server that nothing has been sent on.
pub struct Channel {
    connection: Connection,
    /// The server is not idle while this is held.
    _run: Option<Arc<Run>>,
}

impl Channel {
    async fn http(self, path: &str, body: String) -> Result<Bytes> {
        let lost = |error: &dyn std::fmt::Display| {
            Code::DeviceOffline.because(format!("The link to uiautomator2's server on the phone dropped ({error})."))
        };
        let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
        let request = request
            .header("host", "localhost")
            .header("content-type", "application/json")
            .header("accept-encoding", "");
        let request = request.body(Full::new(Bytes::from(body))).map_err(|error| lost(&error))?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(self.connection.into_socket()));
        let (mut sender, connection) = handshake.await.map_err(|error| lost(&error))?;
        let exchange = async move {
            let response = sender.send_request(request).await.map_err(|error| lost(&error))?;
            Limited::new(response.into_body(), LARGEST_ANSWER).collect().await.map_err(|error| lost(&error))
        };
        let driven = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! { body = exchange => Ok(body?.to_bytes()), never = driven => never }
    }

    /// The inner error is an exception on the phone.
    pub async fn call(self, method: &str, parameters: Value) -> Result<Result<Value, String>> {
        // The server reads a body as ASCII.
        let mut body = String::new();
        for unit in
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).to_string().encode_utf16()
        {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => body.push(byte.into()),
                _ => body += &format!("\\u{unit:04x}"),
            }
        }
        let answer =
            serde_json::from_slice::<Value>(&self.http("/jsonrpc/0", body).await?).ok().filter(Value::is_object);
        let mut answer =
            answer.ok_or_else(|| Code::DeviceError.because("uiautomator2's server answered with no JSON."))?;
        Ok(match answer.get("error") {
            Some(error) => {
                let [name, detail] = ["message", "data"].map(|key| error[key].as_str().unwrap_or_default());
                Err(excerpt(&format!("{name} {}", detail.lines().next().unwrap_or_default())).into())
            }
            None => Ok(answer["result"].take()),
        })
    }
}

pub fn threw(exception: &str) -> Error {
    Code::DeviceError.because(format!("uiautomator2's server failed: {exception}."))
}

impl Phone {
    pub(super) fn agent_jar(&self) -> Option<PathBuf> {
        self.platform.phone_settings().agent_jar.filter(|jar| jar.is_file())
    }

    /// `what` is the subject of the sentence that refuses.
    pub(super) fn require_agent(&self, what: &str) -> Result<PathBuf> {
        self.agent_jar().ok_or_else(|| {
            let message = format!("{what} needs uiautomator2's server, as stock adb cannot do it.");
            Code::Unsupported.because(message).and("Run `dutbroker setup uiautomator2` on the broker's host.")
        })
    }

    async fn dial(&self) -> Result<Channel> {
        let mut connection = self.connect().await?;
        connection.request(SERVICE).await.map(|()| Channel { connection, _run: self.agent.run.lock().clone() })
    }

    fn live_run(&self) -> Option<Arc<Run>> {
        let run = self.agent.run.lock().clone().filter(|run| !run.stop.is_cancelled());
        run.inspect(|run| *run.used.lock() = Instant::now())
    }

    /// For input, which is not worth starting the server for.
    pub(super) async fn channel_if_running(&self) -> Option<Channel> {
        self.live_run()?;
        self.dial().await.ok()
    }

    pub(super) async fn channel(&self) -> Result<Channel> {
        let jar = self.require_agent("This")?;
        self.bounded(START_DEADLINE, async {
            let _starting = self.agent.starting.lock().await;
            if self.live_run().is_none() {
                self.stop_agent().await;
            }
            // One that is there already, whoever started it, will do.
            if let Ok(channel) = self.dial().await {
                return Ok(channel);
            }
            self.stop_agent().await;
            self.start_agent(jar).await?;
            self.dial().await
        })
        .await
    }

    async fn start_agent(&self, jar: PathBuf) -> Result<()> {
        let unread =
            |error| Code::Unsupported.because(format!("{} cannot be read: {error}. Check agent_jar.", jar.display()));
        self.connect().await?.push(JAR, &tokio::fs::read(&jar).await.map_err(unread)?).await?;
        let (mut process, mut said) = (self.connect().await?, Output::default());
        process.start(LAUNCH).await?;
        let mut ended = Box::pin(async move {
            while let Ok(false) = process.more(&mut said, 1 << 20).await {
                said.keep_last(4096);
            }
            said
        });
        let ready = async {
            while !matches!(async { self.dial().await?.http("/ping", String::new()).await }.await, Ok(pong) if pong == "pong")
            {
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            () = ready => {}
            said = &mut ended => return Err(match [&said.stdout, &said.stderr].iter().any(|bytes| memchr::memmem::find(bytes, b"already registered").is_some()) {
                true => Code::DeviceBusy.because(SLOT_TAKEN),
                false => Code::DeviceError.because(format!("uiautomator2's server did not start: {}. Check agent_jar.", said.complaint())),
            }),
        }
        let run = Arc::new(Run {
            used: Instant::now().into(),
            stop: self.post.retirement(),
            stopped: CancellationToken::new(),
        });
        *self.agent.run.lock() = Some(run.clone());
        self.note("uiautomator2's server started");
        actix::spawn(self.owned().supervise_agent(run, ended));
        Ok(())
    }

    /// `process` holds the stream that the server lives by.
    async fn supervise_agent(self: Arc<Self>, run: Arc<Run>, mut process: impl Future + Unpin) {
        let _stopped = run.stopped.clone().drop_guard();
        let idle = async {
            let is_wanted =
                || run.used.lock().elapsed() < self.platform.phone_settings().agent_idle && self.agent_jar().is_some();
            // The phone and this task hold it too.
            while is_wanted() || Arc::strong_count(&run) > 2 {
                sleep(Duration::from_millis(500)).await;
            }
        };
        let alive = tokio::select! { _ = &mut process => false, _ = run.stop.run_until_cancelled(idle) => true };
        run.stop.cancel();
        if alive {
            let _ = timeout(Duration::from_secs(1), async {
                let _ = self.dial().await?.http("/stop", String::new()).await;
                process.await;
                Result::<()>::Ok(())
            })
            .await;
        }
        self.note("uiautomator2's server stopped");
    }

    pub(crate) async fn stop_agent(&self) {
        let run = self.agent.run.lock().clone();
        if let Some(run) = run {
            run.stop.cancel();
            run.stopped.cancelled().await;
        }
    }

    /// Stops a server that `exception` shows to be beyond use, so that the next call starts a new one.
    pub(super) async fn heal_agent(&self, exception: &str) -> bool {
        let broken = BROKEN.iter().any(|sign| exception.contains(sign));
        if broken {
            self.stop_agent().await;
        }
        broken
    }

    /// Calls a method that changes nothing, and so may be repeated.
    pub(super) async fn ask_agent(&self, method: &str, parameters: Value) -> Result<Value> {
        let ask = async || {
            let channel = self.channel().await?;
            let answer = self.bounded(CALL_DEADLINE, channel.call(method, parameters.clone())).await;
            if answer.as_ref().is_err_and(|error| error.code == Code::Timeout) {
                self.stop_agent().await;
            }
            answer
        };
        match ask().await? {
            Err(exception) if self.heal_agent(&exception).await => ask().await?,
            answer => answer,
        }
        .map_err(|exception| threw(&exception).and("Call again."))
    }
}
