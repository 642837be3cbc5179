//! The broker's life: start, listen, reload on SIGHUP, and seal the logs at the end.

use crate::cluster::Cluster;
use crate::config::{Config, Overrides, Settings, Source};
use crate::export::Exports;
use crate::gate::{Gate, OWNER, Role, Token};
use crate::http::{self, Links, Peer};
use crate::prometheus::Prometheus;
use crate::state_dir::{Socket, StateDir};
use crate::tasks::Tasks;
use crate::tokens::Keyring;
use anyhow::{Context, Result, bail};
use dutbroker_actors::Code;
use dutbroker_actors::events::Body;
use dutbroker_actors::registry::Farm;
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// For each listener.
const MOST_CONNECTIONS: usize = 4096;
/// How long a broker that was started on demand outlives its last client.
const LINGER: Duration = Duration::from_secs(60);
const CLOSE_DEADLINE: Duration = Duration::from_millis(1500);
/// A connection whose client takes nothing for this long is closed.
const UNREAD_MS: u32 = 120_000;
const LAST_WORD: Duration = Duration::from_millis(400);
const SEAL_DEADLINE: Duration = Duration::from_secs(3);

pub struct Launch {
    pub config_path: Option<PathBuf>,
    pub overrides: Overrides,
    /// Started by `dutbroker mcp`: it opens no HTTP port unless one is configured, and exits when nobody needs it.
    pub on_demand: bool,
}

pub struct Broker {
    launch: Launch,
    pub state: StateDir,
    /// The HTTP port's own, whatever a proxy calls it.
    pub address: Option<String>,
    pub links: Arc<Links>,
    keyring: Arc<Keyring>,
    gate: Arc<Gate>,
    exports: Exports,
    clients: watch::Sender<usize>,
    /// SIGHUP, SIGTERM and SIGINT.
    signals: [Signal; 3],
    _lock: File,
}

impl Broker {
    /// `lock` is that of `state`.
    pub async fn start(launch: Launch, config: Config, state: StateDir, lock: File) -> Result<Self> {
        let signals =
            [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        // A port takes two descriptors, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let http = &config.settings.http;
        let listener = (http.configured || !launch.on_demand).then(|| bind(http.listen)).transpose()?;
        let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let links = Arc::new(Links::to(address.map(|address| http.url(address))));
        let address = address.map(|bound| format!("{}://{bound}", http.scheme()));
        let sockets = [bind_local(&state, Socket::Api)?, bind_local(&state, Socket::Mcp)?];
        let (owner, prometheus) =
            (Token::new(OWNER, state.owner_token()?.trim(), Role::Admin, None), Prometheus::install()?);
        let keyring = Arc::new(Keyring { owner, state_dir: state.path.clone() });
        let farm = Farm::start(state.layout(), config.farm)
            .await
            .with_context(|| format!("{} cannot be used", state.path.display()))?;
        let join = |cluster| Cluster::new(cluster, &config.settings.host, farm.store.identity());
        let cluster = OptionFuture::from(config.settings.cluster.clone().map(join)).await.transpose()?;
        let (gate, clients) =
            (Gate::new(farm, cluster, Tasks::new(state.path.join("tasks")), config.settings), watch::Sender::new(0));
        crate::webhooks::relay_incidents(gate.clone());
        tokio::spawn(crate::tasks::schedule(gate.clone()));
        let mut broker = Self {
            launch,
            state,
            address,
            links: links.clone(),
            keyring: keyring.clone(),
            gate: gate.clone(),
            exports: Exports::default(),
            clients,
            signals,
            _lock: lock,
        };
        let opening = async {
            keyring.hand_to(&gate)?;
            broker.exports.follow(&gate).await?;
            OptionFuture::from(gate.cluster.as_ref().map(|cluster| cluster.start(&gate))).await.transpose()
        };
        if let Err(error) = opening.await {
            return broker.stop().await.and(Err(error));
        }
        broker.listen(listener, sockets, http::router(gate, links, keyring, prometheus));
        broker.note("The broker started.");
        Ok(broker)
    }

    fn note(&self, label: &str) {
        self.gate.farm.journal.append(Body::Marker { label: label.into() }, None);
    }

    fn listen(&self, network: Option<TcpListener>, [api, mcp]: [UnixListener; 2], router: axum::Router) {
        if let Some(network) = network {
            let (network, router, gate) = (Arc::new(network), router.clone(), self.gate.clone());
            self.accept(move || {
                let (network, router, gate) = (network.clone(), router.clone(), gate.clone());
                async move {
                    let (stream, peer) = network.accept().await?;
                    // Or each streamed answer waits 40 ms for an acknowledgement.
                    stream.set_nodelay(true)?;
                    rustix::net::sockopt::set_tcp_user_timeout(&stream, UNREAD_MS)?;
                    Ok(http::serve_network(router, stream, Peer::Network(peer.ip()), gate.settings().http.tls.clone()))
                }
            });
        }
        self.accept_owner(api, move |stream| http::serve_connection(router.clone(), stream, Peer::Owner));
        let gate = self.gate.clone();
        self.accept_owner(mcp, move |stream| crate::mcp::serve_connection(gate.clone(), stream));
    }

    fn accept_owner<F>(
        &self,
        listener: UnixListener,
        serve: impl Fn(tokio::net::UnixStream) -> F + Clone + Send + 'static,
    ) where
        F: Future + Send + 'static,
    {
        let listener = Arc::new(listener);
        self.accept(move || {
            let (listener, serve) = (listener.clone(), serve.clone());
            async move {
                let (stream, _) = listener.accept().await?;
                let is_owner = stream.peer_cred()?.uid() == geteuid().as_raw();
                is_owner.then(|| serve(stream)).ok_or(io::ErrorKind::PermissionDenied.into())
            }
        });
    }

    /// `next` waits for a connection, and gives the future that serves it.
    fn accept<A, F>(&self, next: impl Fn() -> A + Send + 'static)
    where
        A: Future<Output = io::Result<F>> + Send,
        F: Future + Send + 'static,
    {
        let (clients, places) = (self.clients.clone(), Arc::new(tokio::sync::Semaphore::new(MOST_CONNECTIONS)));
        tokio::spawn(async move {
            loop {
                let Ok(connection) = next().await else {
                    // Such as being out of descriptors, which trying again at once would not cure.
                    sleep(Duration::from_millis(20)).await;
                    continue;
                };
                let (Ok(place), clients) = (places.clone().try_acquire_owned(), clients.clone()) else { continue };
                clients.send_modify(|count| *count += 1);
                tokio::spawn(async move {
                    connection.await;
                    clients.send_modify(|count| *count -= 1);
                    drop(place);
                });
            }
        });
    }

    pub async fn run(mut self) -> Result<()> {
        let (clients, on_demand) = (self.clients.subscribe(), self.launch.on_demand);
        loop {
            let [reload, terminate, interrupt] = &mut self.signals;
            tokio::select! {
                _ = reload.recv() => {}
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = deserted(clients.clone(), &self.gate), if on_demand && self.exports.is_empty() => break,
            }
            match self.reload().await {
                Ok(()) => tracing::info!("The config was reloaded."),
                Err(error) => {
                    let message = format!("The config was not reloaded: {error:#}");
                    tracing::error!("{message}");
                    self.gate.farm.journal.append(Body::Error { code: Code::InvalidParam, message }, None);
                }
            }
        }
        self.stop().await
    }

    async fn reload(&mut self) -> Result<()> {
        let config = Source::read(self.launch.config_path.as_deref())?.resolve(&self.launch.overrides)?;
        let fixed = |settings: &Settings| {
            (settings.http.listen, settings.http.tls.is_some(), settings.host.clone(), settings.cluster.clone())
        };
        if config.state_dir != self.state.path || fixed(&config.settings) != fixed(&self.gate.settings()) {
            bail!("state_dir and http.listen change only with a restart, as do [cluster] and whether there is TLS");
        }
        self.gate.configure(config.settings);
        self.keyring.hand_to(&self.gate)?;
        self.gate.farm.configure(config.farm).await?;
        self.exports.follow(&self.gate).await?;
        self.note("The config was reloaded.");
        Ok(())
    }

    async fn stop(self) -> Result<()> {
        for socket in [Socket::Api, Socket::Mcp] {
            let _ = fs::remove_file(self.state.socket(socket));
        }
        let (farm, cluster) = (&self.gate.farm, self.gate.cluster.as_ref());
        let leaving = OptionFuture::from(cluster.map(|cluster| cluster.beat(true)));
        let _ = timeout(CLOSE_DEADLINE, async { tokio::join!(self.gate.stop(), farm.close_devices(), leaving) }).await;
        self.note("The broker stopped.");
        timeout(SEAL_DEADLINE, farm.seal())
            .await
            .context("the logs were not sealed, because the disk did not answer")??;
        let _ = timeout(LAST_WORD, OptionFuture::from(cluster.map(|cluster| cluster.publish_checkpoint(&farm.store))))
            .await;
        Ok(())
    }
}

async fn deserted(mut clients: watch::Receiver<usize>, gate: &Gate) {
    loop {
        let _ = clients.wait_for(|&count| count == 0).await;
        if timeout(LINGER, clients.changed()).await.is_err() && gate.farm.leases.is_empty() {
            return;
        }
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(MOST_CONNECTIONS as u32)
    };
    listen().with_context(|| format!("cannot listen on {address}; set another port in http.listen or MCP_HTTP_PORT"))
}

fn bind_local(state: &StateDir, socket: Socket) -> Result<UnixListener> {
    let _ = fs::remove_file(state.socket(socket));
    UnixListener::bind(state.socket(socket))
        .with_context(|| format!("cannot make a socket in {}", state.path.display()))
}
