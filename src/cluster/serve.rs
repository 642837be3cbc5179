//! Makes the calls that other hosts forward, through this host's gate.

use super::Cluster;
use super::beats::uptime_ms;
use super::wire::{Channel, Kind, WINDOW};
use crate::gate::{Answer, Caller, Gate};
use async_nats::Subscriber;
use dutbroker_actors::Code;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Less than the silence after which the caller gives up, so that no call begins once it has been reported as lost.
const OLDEST_MS: u64 = 3000;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The run of the broker that it is for, and that one's uptime when it was sent.
    pub instance: u64,
    pub uptime_ms: u64,
    pub caller: Caller,
    pub tool: String,
    pub arguments: Value,
    pub streams: bool,
}

/// Dropping the call, as when the other host is lost, cancels it.
async fn attend(gate: &Arc<Gate>, channel: &mut Channel, request: Request) -> Option<Answer> {
    let Request { caller, tool, arguments, streams, .. } = request;
    let ((updates, mut received), cancel, mut credit) = (mpsc::channel::<Value>(1), CancellationToken::new(), WINDOW);
    let mut call = pin!(gate.call(caller.into(), &tool, arguments, streams.then_some(updates), cancel.cancelled()));
    let answer = loop {
        tokio::select! {
            biased;
            answer = &mut call => break answer,
            message = channel.receive() => match message?.0 {
                Kind::Ack => credit = WINDOW.min(credit + 1),
                _ => cancel.cancel(),
            },
            Some(update) = received.recv(), if credit > 0 => {
                credit -= 1;
                channel.send(Kind::Update, update.to_string().as_bytes()).await?;
            }
        }
    };
    if let Ok(last) = received.try_recv() {
        channel.send(Kind::Update, last.to_string().as_bytes()).await?;
    }
    Some(answer)
}

impl Cluster {
    async fn answer(self: Arc<Self>, gate: Arc<Gate>, mut channel: Channel) -> Option<()> {
        let (_, message) = channel.receive().await.filter(|(kind, _)| *kind == Kind::Call)?;
        let refusal = |code: Code, cause: &str| code.because(format!("{} {cause}", self.host)).with("effect", "none");
        let answer = match serde_json::from_slice::<Request>(&message) {
            Ok(request) if request.instance != self.instance || self.has_twin() => return None,
            Ok(mut request) => {
                request.caller.arrive_from(channel.peer(), self.settings.role);
                let late = || refusal(Code::Timeout, "got the call over 3 s late, and did not make it. Call again.");
                match uptime_ms().saturating_sub(request.uptime_ms) > OLDEST_MS {
                    true => gate.refuse(&request.caller, &request.tool, late()),
                    false => attend(&gate, &mut channel, request).await?,
                }
            }
            Err(_) => Err(refusal(Code::Unsupported, "cannot read the call. Run one version on all hosts.")).into(),
        };
        let mut message = serde_json::to_vec(&answer.envelope).ok()?;
        answer.jpeg.into_iter().for_each(|jpeg| message.extend([b'\n'].into_iter().chain(jpeg)));
        channel.send(Kind::Answer, &message).await
    }

    pub(super) async fn serve(self: Arc<Self>, gate: Arc<Gate>, mut frames: Subscriber) {
        while let Some(frame) = frames.next().await {
            if let Some(channel) = self.switchboard.deliver(frame) {
                tokio::spawn(self.clone().answer(gate.clone(), channel));
            }
        }
    }
}
