//! What the web console shows, as streams. Each ends after an hour or a reload, and is then called again.

use super::farm_status::entry;
use super::streams::{for_a_while, updates};
use super::{Access, Arguments, Context, Definition, Reply, Target, approve, decode_base64, number};
use base64::prelude::{BASE64_STANDARD, Engine};
use dutbroker_actors::Result;
use dutbroker_actors::activity::Running;
use dutbroker_actors::board::Board;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::events::Viewer;
use dutbroker_actors::phone::ViewSettings;
use dutbroker_actors::uart::Outgoing;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// How often what raises no event is looked at.
const BEAT: Duration = Duration::from_secs(1);
const MOST_CALLS_SHOWN: usize = 32;

/// A device's status, with who is calling it and how many are watching.
fn summary(context: &Context, handle: &Handle, board: Option<&Arc<Board>>) -> Value {
    let (mut summary, running) = (entry(context, handle, board), handle.device().running_calls());
    let is_call = |running: &&Running| ![WatchDevice::TOOL.name, WatchScreen::TOOL.name].contains(&running.call.tool);
    summary.as_object_mut().map(|fields| fields.remove("cursor"));
    summary["calls"] = json!(running.borrow().iter().filter(is_call).take(MOST_CALLS_SHOWN).collect::<Vec<_>>());
    summary["viewers"] =
        running.borrow().iter().filter(|running| running.call.tool == WatchDevice::TOOL.name).count().into();
    if let Handle::Uart(uart) = handle {
        summary["line"] = uart.line().to_string().into();
    }
    summary
}

#[derive(Deserialize, JsonSchema)]
pub struct WatchFarm {}

impl WatchFarm {
    /// All that is not one device's.
    async fn facts(context: &Context) -> Value {
        let (caller, directory) = (&context.caller, &context.gate.farm.directory);
        let mut ports = directory.unopened_ports().await.unwrap_or_default();
        ports.retain(|port| context.may_name(&port.name));
        let refusal = caller.check_may_change(&context.settings).err();
        json!({
            "host": context.settings.host,
            "hosts": context.cluster().map(|cluster| cluster.members.hosts()), "version": env!("CARGO_PKG_VERSION"),
            "principal": caller.principal, "role": caller.role, "read_only": refusal.map(|error| error.message),
            "ports": ports.iter().map(|port| json!({"name": port.name, "path": port.path, "usb": port.usb})).collect::<Value>(),
            "held": approve::pending(context),
        })
    }
}

impl Arguments for WatchFarm {
    const PLACE: super::Place = super::Place::Host;
    const TOOL: Definition = Definition::for_people(
        "farm_watch",
        Target::None,
        Access::Read,
        "Stream the devices that have `changed` or are `gone`, each second, and the caller's rights.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (updates, mut told) = (updates(&context)?, HashMap::<String, Value>::new());
        let watching = async {
            loop {
                let mut update = Self::facts(&context).await;
                let (boards, mut before, mut changed) =
                    (context.gate.farm.directory.boards(), std::mem::take(&mut told), Vec::new());
                for handle in context.devices() {
                    let device = handle.device();
                    let mut now = summary(&context, &handle, boards.get(&device.name));
                    now["received"] = device.counters.rx_bytes.get().into();
                    changed.extend((before.remove(&device.name).as_ref() != Some(&now)).then(|| now.clone()));
                    told.insert(device.name.clone(), now);
                }
                (update["changed"], update["gone"]) = (changed.into(), before.into_keys().collect());
                let _ = updates.send(update).await;
                sleep(BEAT).await;
            }
        };
        for_a_while(&context, watching).await.and_then(|()| Reply::with(json!({})))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct WatchDevice {
    /// A cursor; default: recent history first
    after_seq: Option<u64>,
}

impl Arguments for WatchDevice {
    const TOOL: Definition = Definition::for_people(
        "device_watch",
        Target::Any,
        Access::Read,
        "Stream a device's `events`, and its `summary` when that changes. One who falls far behind gets a `gap`.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (handle, device, updates) = (context.handle(), context.device(), updates(&context)?);
        let (mut viewer, mut calls) = (Viewer::new(&device.journal, self.after_seq).await?, device.running_calls());
        let (board, mut told) = (context.gate.farm.directory.board_of(&device.name), Value::Null);
        let watching = async {
            loop {
                // Room first, so that a viewer who was slow is sent what is true now.
                let Ok(room) = updates.reserve().await else { return Ok(()) };
                let (seen, mut now) = (viewer.next().await?, summary(&context, handle, board.as_ref()));
                now["held"] = json!(
                    approve::pending(&context).iter().filter(|held| held.device == device.name).collect::<Vec<_>>()
                );
                if !seen.events.is_empty() || seen.gap || now != told {
                    let mut update = json!(seen);
                    if now != told {
                        (update["summary"], told) = (now.clone(), now);
                    }
                    room.send(update);
                }
                let _ = timeout(BEAT, async {
                    tokio::select! { () = viewer.ready() => {}, _ = calls.changed() => {} }
                })
                .await;
            }
        };
        for_a_while(&context, watching).await.and_then(|()| Reply::with(json!({})))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct WatchScreen {
    /// Default: that of screenshots
    #[schemars(range(min = 64, max = 1080))]
    width: Option<u32>,
    /// Between two captures
    #[serde(default = "number::<150>")]
    #[schemars(range(min = 50, max = 60_000))]
    pause_ms: usize,
}

impl Arguments for WatchScreen {
    const TOOL: Definition = Definition::for_people(
        "de_watch",
        Target::Phone,
        Access::Read,
        "Stream a phone's screen as `jpeg_base64` whenever it has changed, or the `problem` that prevents it.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (updates, view, mut told) = (updates(&context)?, context.view(), Value::Null);
        let view = ViewSettings { width: self.width.unwrap_or(view.width), ..view };
        let watching = async {
            // Nothing is captured for a viewer who has not taken the last pictures.
            while let Ok(room) = updates.reserve().await {
                let (now, least) = match context.phone().screenshot(&context.call, view).await {
                    Ok(shot) => (
                        json!({"jpeg_base64": BASE64_STANDARD.encode(shot.jpeg), "frame": shot.frame, "screen_state": shot.screen_state, "black": shot.black}),
                        Duration::ZERO,
                    ),
                    Err(error) => (json!({"problem": error.message}), BEAT),
                };
                if now != told {
                    room.send(now.clone());
                    told = now;
                }
                sleep(Duration::from_millis(self.pause_ms as u64).max(least)).await;
            }
            Ok(())
        };
        for_a_while(&context, watching).await.and_then(|()| Reply::with(json!({})))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct AnswerQuery {
    /// The number of the query's first byte
    seq: u64,
    #[schemars(length(min = 1, max = 1024))]
    data_base64: String,
}

impl Arguments for AnswerQuery {
    const TOOL: Definition = Definition::for_people(
        "serial_answer",
        Target::Uart,
        Access::Change,
        "Send a terminal's answer to a board's query, unless it has been answered, is a second old, or a write is under way.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let (uart, bytes) = (context.uart(), decode_base64(&self.data_base64)?.into());
        let sent = uart.claim_query(self.seq).await?;
        if sent {
            uart.send(&context.call, Outgoing { bytes, secret: false, timeout: Some(BEAT) }).await?;
        }
        Reply::with(json!({"sent": sent}))
    }
}
