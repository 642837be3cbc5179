//! Many brokers as one farm, over NATS. Each stays the only authority for its own devices.
//!
//! ```text
//!   dutbroker.beat.HOST          each second: the host is there          beats
//!   bucket dutbroker_hosts       each host's devices                     beats
//!   dutbroker.call.TO.FROM       the frames of calls                     wire, forward, serve
//!   dutbroker.checkpoint.HOST    signed heads of a host's audit          checkpoints
//! ```

mod beats;
mod card;
pub mod checkpoints;
mod connect;
mod forward;
mod members;
mod serve;
mod wire;

pub use card::Card;
pub use connect::{ClusterSettings, Credentials};
pub use forward::{Errand, is_silence};
pub use members::Members;

use crate::gate::Gate;
use async_nats::Client;
use async_nats::connection::State;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long the first calls wait to learn of the other hosts.
const FIRST_LOOK: Duration = Duration::from_secs(2);

pub struct Cluster {
    pub host: Arc<str>,
    pub members: Members,
    settings: ClusterSettings,
    client: Client,
    switchboard: Arc<wire::Switchboard>,
    presence: beats::Presence,
    publisher: checkpoints::Publisher,
    /// Tells this run of the broker from any other.
    instance: u64,
    identity: u64,
    sent: forward::SentKeys,
    settled: CancellationToken,
}

impl Cluster {
    /// It does not wait for the server.
    pub async fn new(settings: ClusterSettings, host: &str, identity: u64) -> anyhow::Result<Arc<Self>> {
        let client = settings.options(host)?.retry_on_initial_connect().connect(&settings.servers).await?;
        Ok(Arc::new(Self {
            host: host.into(),
            members: Members::default(),
            switchboard: wire::Switchboard::new(client.clone(), host),
            presence: Default::default(),
            publisher: Default::default(),
            instance: u64::from_le_bytes(dutbroker_actors::random_bytes()),
            identity,
            sent: Default::default(),
            settled: CancellationToken::new(),
            settings,
            client,
        }))
    }

    pub async fn start(self: &Arc<Self>, gate: &Arc<Gate>) -> anyhow::Result<()> {
        let (calls, beats) = (self.switchboard.subscribe().await?, self.client.subscribe(beats::SUBJECTS).await?);
        tokio::spawn(self.clone().serve(gate.clone(), calls));
        tokio::spawn(self.clone().keep_in_touch(gate.clone(), beats));
        tokio::spawn(self.clone().keep_publishing(gate.clone()));
        let settled = self.settled.clone();
        tokio::spawn(async move {
            tokio::time::sleep(FIRST_LOOK).await;
            settled.cancel();
        });
        Ok(())
    }

    pub async fn settled(&self) {
        self.settled.cancelled().await;
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Counts the connections so far.
    fn connection(&self) -> u64 {
        self.client.statistics().connects.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub fn reaches(&self, host: &str) -> bool {
        *host == *self.host || (self.is_connected() && self.members.pulse(host).is_some())
    }
}

/// `rpi4@lab2` as the name and the host.
pub fn split(address: &str) -> (&str, Option<&str>) {
    address.rsplit_once('@').map_or((address, None), |(name, host)| (name, Some(host)))
}
