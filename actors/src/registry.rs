//! Spawns every device's actors, watches them, and keeps the set of devices in step with the config and with adb.

use crate::audit::{AuditActor, AuditSettings, BROKER, Chain, Finish, Keeper, Layout, Seal, Store};
use crate::board::{Board, BoardSpec};
use crate::console::Rules;
use crate::device::{Device, Status};
use crate::directory::{Directory, Handle, distinguished, name_from};
use crate::error::{Code, Result};
use crate::events::Journal;
use crate::expect::ExpectActor;
use crate::incidents::Alarms;
use crate::leases::Leases;
use crate::phone::{AdbSettings, Listed, Phone, PhoneActor, PhoneSettings, PhoneSpec, PhonesSeen, Platform, Tracker};
use crate::supervise::Post;
use crate::threads::{Threads, thread};
use crate::uart::{Allowed, Discovered, Uart, UartActor, UartSpec};
use actix::prelude::*;
use futures_util::future::join_all;
use std::io;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const BEFORE_SERVING: std::time::Duration = std::time::Duration::from_millis(30);
const MOST_DEVICES: usize = 4096;
/// How long the first callers are kept waiting, so that they do not find working ports closed.
const FIRST_OPEN: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(Clone)]
pub struct FarmSpec {
    pub uarts: Vec<UartSpec>,
    /// If there are none, every phone that adb has is served.
    pub phones: Vec<PhoneSpec>,
    pub boards: Vec<BoardSpec>,
    pub allowed: Allowed,
    pub rules: Arc<Rules>,
    pub adb: AdbSettings,
    pub for_phones: PhoneSettings,
    pub audit: AuditSettings,
}

/// The running actors, as the front ends hold them.
pub struct Farm {
    pub directory: Arc<Directory>,
    pub store: Arc<Store>,
    pub leases: Arc<Leases>,
    pub alarms: Alarms,
    /// Is cancelled once the ports that were there at start are open.
    pub opened: CancellationToken,
    /// The broker's own log.
    pub journal: Arc<Journal>,
}

impl Farm {
    /// Needs an actix system, and the lock on `layout`.
    pub async fn start(layout: Layout, spec: FarmSpec) -> io::Result<Self> {
        let (lease_file, store) = (layout.leases(), Store::open(layout, spec.audit)?);
        let leases = Leases::open(lease_file, store.clone())?;
        let (broker, platform) = (store.open_chain(BROKER)?, Platform::new(spec.adb.clone()));
        let directory =
            Directory { devices: Default::default(), allowed: Default::default(), platform, registry: Post::vacant() };
        let farm = Self {
            directory: Arc::new(directory),
            store,
            leases,
            alarms: Alarms::new(1024),
            opened: CancellationToken::new(),
            journal: broker.journal.clone(),
        };
        let registry = SessionRegistry {
            directory: farm.directory.clone(),
            store: farm.store.clone(),
            leases: farm.leases.clone(),
            alarms: farm.alarms.clone(),
            threads: Threads::start(),
            keeper: Post::vacant(),
            tracker: Post::vacant(),
            broker,
            rules: spec.rules.clone(),
            phones_listed: false,
            adb_list: Ok(Vec::new()),
        };
        SessionRegistry::launch(registry, &farm.directory.registry);
        farm.directory.registry.ask(Configure(spec)).await.map_err(|error| io::Error::other(error.message))?;
        let (opening, opened) = (farm.opening(), farm.opened.clone());
        tokio::spawn(async move {
            opening.await;
            opened.cancel();
        });
        let _ = tokio::time::timeout(BEFORE_SERVING, farm.opened.cancelled()).await;
        tokio::spawn(farm.leases.clone().keep());
        Ok(farm)
    }

    /// Devices whose entries are unchanged are left alone.
    pub async fn configure(&self, spec: FarmSpec) -> Result<()> {
        self.directory.registry.ask(Configure(spec)).await?;
        self.opening().await;
        Ok(())
    }

    fn opening(&self) -> impl Future<Output = ()> + use<> {
        let uarts = self.directory.uarts();
        async move { drop(tokio::time::timeout(FIRST_OPEN, join_all(uarts.iter().map(|uart| uart.settled()))).await) }
    }

    /// Closes every device. Writes that are not over fail, and waits end.
    pub async fn close_devices(&self) {
        let _ = self.directory.registry.ask(CloseAll).await;
    }

    /// Seals and signs the logs. Nothing may be recorded afterwards.
    pub async fn seal(&self) -> Result<()> {
        self.directory.registry.ask(SealAll).await
    }
}

pub struct SessionRegistry {
    directory: Arc<Directory>,
    store: Arc<Store>,
    leases: Arc<Leases>,
    alarms: Alarms,
    broker: Arc<Chain>,
    threads: Threads,
    keeper: Arc<Post<Keeper>>,
    tracker: Arc<Post<Tracker>>,
    rules: Arc<Rules>,
    phones_listed: bool,
    adb_list: Result<Vec<Listed>>,
}

impl Actor for SessionRegistry {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        let (store, broker, thread) = (self.store.clone(), self.broker.clone(), self.threads.assign().1);
        self.spawn_audit(&broker, &thread);
        self.keeper.fill("keeper", &self.broker.journal, &self.threads.keeper, move || {
            Keeper::new(store.clone(), broker.clone())
        });
        let tracker = Tracker { platform: self.directory.platform.clone(), registry: context.address().recipient() };
        self.tracker.fill("tracker", &self.broker.journal, &self.threads.phones, move || tracker.clone());
    }
}

impl SessionRegistry {
    /// It has a thread of its own, because opening a device's log may wait for the disk.
    fn launch(self, post: &Post<Self>) {
        post.occupy(Self::start_in_arbiter(&thread("registry"), |_| self));
    }

    fn spawn_audit(&self, chain: &Arc<Chain>, thread: &ArbiterHandle) {
        let (store, own) = (self.store.clone(), chain.clone());
        chain.actor.fill("audit", &chain.journal, thread, move || AuditActor::new(store.clone(), own.clone()));
    }

    /// A device with its audit and expect actors, and the thread for its own.
    fn spawn_device(&mut self, name: &str, is_phone: bool) -> Result<(Arc<Device>, ArbiterHandle)> {
        let (uart_thread, audit_thread) = self.threads.assign();
        let thread = if is_phone { self.threads.phones.clone() } else { uart_thread };
        let chain = match self.store.chain(name) {
            Some(chain) => chain,
            None if self.store.chains().len() > MOST_DEVICES => {
                return Err(
                    Code::RateLimited.because(format!("The broker has had {MOST_DEVICES} devices. Restart it."))
                );
            }
            None => self.store.open_chain(name).inspect(|chain| self.spawn_audit(chain, &audit_thread)).map_err(
                |error| {
                    Code::AuditUnavailable
                        .because(format!("The log of {name} cannot be opened: {error}. Check state_dir."))
                },
            )?,
        };
        let (device, name) =
            (Device::new(&self.store, chain, self.leases.clone(), self.alarms.clone()), name.to_owned());
        device.waits.post.fill("expect", &device.journal, &thread, move || ExpectActor { device: name.clone() });
        Ok((device, thread))
    }

    fn spawn_uart(&mut self, spec: UartSpec) -> Result<Handle> {
        let (device, thread) = self.spawn_device(&spec.name, false)?;
        let uart = Uart::new(device, spec);
        let own = uart.clone();
        uart.post.fill("uart", &uart.device.journal, &thread, move || UartActor::new(own.clone()));
        Ok(self.enter(Handle::Uart(uart)))
    }

    fn spawn_phone(&mut self, spec: PhoneSpec) -> Result<Handle> {
        let (device, thread) = self.spawn_device(&spec.name, true)?;
        let phone = Phone::new(device, self.directory.platform.clone(), spec);
        let own = phone.clone();
        phone.post.fill("phone", &phone.device.journal, &thread, move || PhoneActor { phone: own.clone() });
        Ok(self.enter(Handle::Phone(phone)))
    }

    fn enter(&self, handle: Handle) -> Handle {
        self.directory.devices.insert(handle.device().name.clone(), handle.clone());
        handle
    }

    /// Takes the devices out of the directory now, and closes them when the future is awaited.
    fn remove(&self, doomed: Vec<Handle>) -> impl Future<Output = ()> + use<> {
        doomed.iter().for_each(|handle| drop(self.directory.devices.remove(&handle.device().name)));
        async move { drop(join_all(doomed.iter().map(retire)).await) }
    }

    fn add_and_update(&mut self, spec: FarmSpec) -> Result<()> {
        self.rules = spec.rules;
        for discovered in self.directory.uarts().iter().filter(|uart| !uart.spec().configured) {
            discovered.reconfigure(UartSpec { rules: self.rules.clone(), ..UartSpec::clone(&discovered.spec()) });
        }
        let mut outcomes = Vec::new();
        for uart in spec.uarts {
            match self.directory.get(&uart.name) {
                Some(Handle::Uart(running)) => running.reconfigure(uart),
                _ => outcomes.push(self.spawn_uart(uart).map(drop)),
            }
        }
        for phone in spec.phones {
            match self.directory.get(&phone.name) {
                Some(Handle::Phone(running)) => running.reconfigure(phone),
                _ => outcomes.push(self.spawn_phone(phone).map(drop)),
            }
        }
        for board in spec.boards {
            match self.directory.get(&board.name) {
                Some(Handle::Board(running)) => running.reconfigure(board),
                _ => outcomes.push(self.spawn_device(&board.name, false).map(|(device, _)| {
                    self.enter(Handle::Board(Board::new(device, &self.directory, board)));
                })),
            }
        }
        self.follow_adb();
        outcomes.into_iter().collect()
    }

    fn follow_adb(&mut self) {
        let listed = self.adb_list.iter().flatten().filter(|_| !self.phones_listed);
        for serial in listed.map(|listed| listed.serial.clone()).collect::<Vec<_>>() {
            if self.directory.known_phones().iter().all(|phone| phone.spec().serial != serial) {
                let name = self.free_name(name_from(&serial), &serial);
                let spawned = self.spawn_phone(PhoneSpec {
                    name,
                    serial,
                    labels: Default::default(),
                    configured: false,
                    logcat: None,
                });
                let _ = spawned.inspect_err(|error| tracing::error!("A phone cannot be served: {error}"));
            }
        }
        self.directory.known_phones().iter().for_each(|phone| phone.seen(&self.adb_list));
    }

    fn free_name(&self, name: String, identity: &str) -> String {
        if self.directory.get(&name).is_some() { distinguished(&name, identity) } else { name }
    }
}

async fn retire(handle: &Handle) {
    match handle {
        Handle::Uart(uart) => {
            let _ = uart.disconnect(None).await;
            uart.post.retire();
        }
        Handle::Phone(phone) => {
            phone.device.set_status(Status::Disconnected, Some("The broker no longer serves it.".into()), None);
            phone.post.retire();
            phone.stop_agent().await;
        }
        Handle::Board(board) => {
            board.device.set_status(Status::Disconnected, Some("The broker no longer serves it.".into()), None)
        }
    }
    handle.device().waits.retire().await;
}

/// Whether `spec` still has a place for a running device.
fn stays(handle: &Handle, spec: &FarmSpec) -> bool {
    let name = &handle.device().name;
    let is_taken =
        spec.uarts.iter().any(|uart| uart.name == *name) || spec.phones.iter().any(|phone| phone.name == *name);
    let is_board = spec.boards.iter().any(|board| board.name == *name);
    match handle {
        Handle::Board(_) => is_board,
        _ if is_board => false,
        Handle::Uart(_) if spec.uarts.iter().any(|uart| uart.name == *name) => true,
        // A discovered port goes when an entry claims it, or it is no longer allowed.
        Handle::Uart(uart) if !uart.spec().configured && !is_taken => uart.node().is_none_or(|node| {
            let claimed = spec.uarts.iter().any(|entry| entry.target.locate().is_ok_and(|at| at == node));
            !claimed && spec.allowed.present().iter().any(|port| port.node == node)
        }),
        Handle::Uart(_) => false,
        Handle::Phone(phone) if spec.phones.is_empty() => !phone.spec().configured && !is_taken,
        Handle::Phone(phone) => {
            spec.phones.iter().any(|entry| entry.name == *name && entry.serial == phone.spec().serial)
        }
    }
}

struct Configure(FarmSpec);

impl Message for Configure {
    type Result = Result<()>;
}

impl Handler<Configure> for SessionRegistry {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Configure(spec): Configure, _: &mut Self::Context) -> Self::Result {
        self.store.configure(spec.audit);
        self.directory.platform.configure(spec.adb.clone());
        *self.directory.platform.for_phones.lock() = spec.for_phones.clone();
        *self.directory.allowed.write() = spec.allowed.clone();
        self.phones_listed = !spec.phones.is_empty();
        let doomed: Vec<Handle> = self.directory.all().into_iter().filter(|handle| !stays(handle, &spec)).collect();
        let chains: Vec<_> = doomed.iter().map(|handle| handle.device().chain.clone()).collect();
        AtomicResponse::new(Box::pin(self.remove(doomed).into_actor(self).map(move |(), registry, _| {
            chains.iter().for_each(|chain| chain.actor.tell(Seal));
            registry.add_and_update(spec)
        })))
    }
}

pub(crate) struct Adopt(pub Discovered);

impl Message for Adopt {
    type Result = Result<Handle>;
}

impl Handler<Adopt> for SessionRegistry {
    type Result = Result<Handle>;

    fn handle(&mut self, Adopt(port): Adopt, _: &mut Self::Context) -> Result<Handle> {
        // Another caller may have asked first.
        match self.directory.uarts().into_iter().find(|uart| uart.node().as_ref() == Some(&port.node)) {
            Some(uart) => Ok(Handle::Uart(uart)),
            None => {
                let name = self.free_name(port.name.clone(), &port.node.to_string_lossy());
                self.spawn_uart(UartSpec { name, ..port.spec(self.rules.clone()) })
            }
        }
    }
}

impl Handler<PhonesSeen> for SessionRegistry {
    type Result = ();

    fn handle(&mut self, PhonesSeen(phones): PhonesSeen, _: &mut Self::Context) {
        if phones != self.adb_list {
            self.adb_list = phones;
            self.follow_adb();
        }
    }
}

struct CloseAll;

impl Message for CloseAll {
    type Result = Result<()>;
}

impl Handler<CloseAll> for SessionRegistry {
    type Result = ResponseFuture<Result<()>>;

    fn handle(&mut self, _: CloseAll, _: &mut Self::Context) -> Self::Result {
        self.tracker.retire();
        self.phones_listed = true;
        let closing = self.remove(self.directory.all());
        Box::pin(async move {
            closing.await;
            Ok(())
        })
    }
}

struct SealAll;

impl Message for SealAll {
    type Result = Result<()>;
}

impl Handler<SealAll> for SessionRegistry {
    type Result = ResponseFuture<Result<()>>;

    fn handle(&mut self, _: SealAll, _: &mut Self::Context) -> Self::Result {
        let keeper = self.keeper.clone();
        Box::pin(async move { keeper.ask(Finish).await })
    }
}
