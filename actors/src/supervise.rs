//! Keeps one actor alive. actix's own supervisor does not survive a panic.

use crate::error::{Code, Error, Result};
use crate::events::{Body, Journal};
use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, ArbiterHandle, Context, Handler, Message};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::RwLock;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An actor that lived this long was not in a crash loop.
const HEALTHY: Duration = Duration::from_secs(30);
/// Senders wait beyond this. The real bounds are the gate's and the write queue's.
const MAILBOX: usize = 256;

/// What a message carries to be run inside an actor, on its thread and with something of its own.
pub type Work<With, T> = Box<dyn FnOnce(With) -> LocalBoxFuture<'static, Result<T>> + Send>;

/// The address of whichever actor holds a role at present.
pub struct Post<A: Actor> {
    address: RwLock<Option<Addr<A>>>,
    retired: CancellationToken,
}

impl<A: Actor<Context = Context<A>>> Post<A> {
    pub fn vacant() -> Arc<Self> {
        Arc::new(Self { address: RwLock::new(None), retired: CancellationToken::new() })
    }

    fn address(&self) -> Result<Addr<A>> {
        let gone = || Code::DeviceOffline.because("The device was removed, or the broker is stopping.");
        self.address.read().clone().ok_or_else(gone)
    }

    pub async fn ask<M, T>(&self, message: M) -> Result<T>
    where
        A: Handler<M>,
        M: Message<Result = Result<T>> + Send + 'static,
        T: Send,
    {
        self.address()?.send(message).await.map_err(|_| Error::restarted())?
    }

    pub fn tell<M>(&self, message: M)
    where
        A: Handler<M>,
        M: Message<Result: Send> + Send + 'static,
    {
        if let Ok(address) = self.address() {
            address.do_send(message);
        }
    }

    /// For the one actor that nobody watches.
    pub fn occupy(&self, address: Addr<A>) {
        *self.address.write() = Some(address);
    }

    /// Is cancelled once the actor has been dropped for good. Cancelling it does nothing to the actor.
    pub fn retirement(&self) -> CancellationToken {
        self.retired.child_token()
    }

    /// Drops the actor for good.
    pub fn retire(&self) {
        self.retired.cancel();
        *self.address.write() = None;
    }

    fn new_mailbox(&self) -> AddressReceiver<A> {
        let (sender, mailbox) = channel(MAILBOX);
        *self.address.write() = Some(Addr::new(sender)).filter(|_| !self.retired.is_cancelled());
        mailbox
    }

    /// Runs what `build` makes on `arbiter`, and watches it from the calling thread. Deaths are recorded in `journal`.
    pub fn fill(
        self: &Arc<Self>,
        role: &'static str,
        journal: &Arc<Journal>,
        arbiter: &ArbiterHandle,
        build: impl Fn() -> A + Clone + Send + 'static,
    ) {
        let (post, journal, arbiter, mut mailbox) =
            (self.clone(), journal.clone(), arbiter.clone(), self.new_mailbox());
        let restarts = metrics::counter!("dutbroker_actor_restarts_total", "actor" => role);
        actix::spawn(async move {
            let mut pause = FIRST_PAUSE;
            loop {
                let born = Instant::now();
                let death = launch(&arbiter, mailbox, build.clone(), post.retired.clone()).await;
                let Ok(Some(cause)) = death else { return };
                mailbox = post.new_mailbox();
                let message = format!("The {role} actor stopped ({cause}) and is being rebuilt.");
                tracing::error!(device = journal.name, "{message}");
                journal.append(Body::Error { code: Code::Internal, message }, None);
                restarts.increment(1);
                pause = if born.elapsed() > HEALTHY { FIRST_PAUSE } else { pause };
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        });
    }
}

/// Resolves to why the actor died, or to `None` if it was retired.
fn launch<A: Actor<Context = Context<A>>>(
    arbiter: &ArbiterHandle,
    mailbox: AddressReceiver<A>,
    build: impl FnOnce() -> A + Send + 'static,
    retired: CancellationToken,
) -> oneshot::Receiver<Option<String>> {
    let (report, death) = oneshot::channel();
    arbiter.spawn_fn(move || {
        actix::spawn(async move {
            let mut actor = Context::with_receiver(mailbox).into_future(build());
            let ending = retired.run_until_cancelled(AssertUnwindSafe(&mut actor).catch_unwind()).await;
            // actix polls an actor once more as it drops it. A second panic during the first would abort the process.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(actor)));
            let _ = report.send(ending.filter(|_| !retired.is_cancelled()).map(|ending| match ending {
                Ok(()) => "it ended by itself".into(),
                Err(panic) => match panic.downcast::<String>() {
                    Ok(message) => *message,
                    Err(panic) => panic.downcast_ref::<&str>().map_or("a panic", |message| message).into(),
                },
            }));
        });
    });
    death
}
