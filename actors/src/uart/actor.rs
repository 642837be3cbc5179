//! Owns one UART's connection: opens it, reopens it, and runs the writes whose turn has come.
//!
//! ```text
//!   disconnected ──▶ opening ──▶ connected ──▶ closing ──▶ disconnected
//!                       │  ▲         │ unplugged
//!                       ▼  └─ retry ─┴─▶ disconnected, or error if the port is there and will not open
//! ```

use super::link::{Link, lost};
use super::port::Session;
use super::{LineRequest, Uart};
use crate::call::Call;
use crate::device::Status;
use crate::error::{Code, Error, Result};
use crate::events::Origin;
use crate::os;
use crate::supervise::Work;
use crate::transport::{self, Opened, Place, Target};
use crate::writes::Effect;
use actix::prelude::*;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::task::AbortOnDropHandle;

/// An adapter that vanishes at a reset is often back at once, and the first lines of a boot matter.
const EAGER: Duration = Duration::from_secs(10);
const EAGER_RETRY: Duration = Duration::from_millis(20);
const ABSENT_RETRY: Duration = Duration::from_millis(250);
const REFUSED_RETRY: Duration = Duration::from_secs(1);

pub struct UartActor {
    uart: Arc<Uart>,
    link: Option<Rc<Link>>,
    /// The future that receives, or the timer of the next try.
    running: Option<SpawnHandle>,
    lost_at: Instant,
}

/// Opening and closing hold the mailbox, so that no two overlap. Both have deadlines, and no bytes flow meanwhile.
type Step<T> = ResponseActFuture<UartActor, T>;

impl UartActor {
    pub fn new(uart: Arc<Uart>) -> Self {
        Self { uart, link: None, running: None, lost_at: Instant::now() }
    }

    fn open(&mut self, origin: Option<Arc<Origin>>) -> Step<Result<u64>> {
        let Session { target, line, .. } = self.uart.session.lock().clone();
        let uart = self.uart.clone();
        let opening = async move {
            uart.recall_last_lines().await;
            transport::open(uart.device.name.clone(), target, line).await
        };
        Box::pin(opening.into_actor(self).map(move |opened, actor, context| match opened {
            Ok(opened) => Ok(actor.connected(opened, origin.as_ref(), context)),
            Err(error) => Err(actor.not_connected(error, context)),
        }))
    }

    fn connected(
        &mut self,
        Opened { transport, place, target }: Opened,
        origin: Option<&Arc<Origin>>,
        context: &mut Context<Self>,
    ) -> u64 {
        let line = self.uart.line();
        *self.uart.session.lock() = Session { wanted: true, line, target, place, lent_to: None };
        self.uart.describe();
        self.uart.device.set_status(Status::Connected, None, origin);
        let link = self.link.insert(Rc::new(Link::new(self.uart.clone(), transport))).clone();
        // A task of its own, so that a chunk does not cost a poll of the mailbox and of every queued write.
        let receiving = AbortOnDropHandle::new(actix::spawn(async move { link.receive().await }));
        let receiving = receiving.into_actor(self).map(|ending, actor, context| {
            let error = ending.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
            (actor.running, actor.lost_at) = (None, Instant::now());
            let closing = actor.close(Status::Disconnected, Some(lost(&error)), None, context);
            context.wait(closing.map(|(), actor, context| actor.retry(EAGER_RETRY, context)));
        });
        self.running = Some(context.spawn(receiving));
        self.uart.device.journal.head()
    }

    fn not_connected(&mut self, error: Error, context: &mut Context<Self>) -> Error {
        let absent = error.code == Code::DeviceOffline;
        let status = if absent { Status::Disconnected } else { Status::Error };
        // While a port stays away, why it went says more than that it is not there.
        if (status, self.uart.device.status()) != (Status::Disconnected, Status::Disconnected) {
            self.uart.device.set_status(status, Some(error.message.clone()), None);
        }
        // udev sets a new node's permissions a moment after it appears.
        let eager = self.lost_at.elapsed() < EAGER && error.code != Code::DeviceBusy;
        self.retry(
            if eager {
                EAGER_RETRY
            } else if absent {
                ABSENT_RETRY
            } else {
                REFUSED_RETRY
            },
            context,
        );
        error
    }

    fn retry(&mut self, pause: Duration, context: &mut Context<Self>) {
        let Session { wanted, target, .. } = self.uart.session.lock().clone();
        // The number of a pty that has gone is given to the next terminal that anyone opens.
        let reusable = matches!(&target, Target::Path(path) if os::is_pty(path));
        // A server that accepts and hangs up, as ser2net does when its port is taken, must not fill the log.
        let pause = if target.url().is_some() { pause.max(REFUSED_RETRY) } else { pause };
        if wanted && !(reusable && self.uart.device.status() == Status::Disconnected) {
            self.running =
                Some(context.run_later(pause, |actor, context| context.wait(actor.open(None).map(|_, _, _| ()))));
        }
    }

    fn close(
        &mut self,
        status: Status,
        problem: Option<String>,
        origin: Option<&Arc<Origin>>,
        context: &mut Context<Self>,
    ) -> Step<()> {
        self.running.take().map(|running| context.cancel_future(running));
        let closing = self.link.take().map(|link| link.close());
        self.uart.session.lock().place = Place::default();
        self.uart.device.set_status(status, problem, origin);
        Box::pin(futures_util::future::OptionFuture::from(closing).into_actor(self).map(|_, _, _| ()))
    }

    fn open_if_wanted(&mut self, context: &mut Context<Self>) {
        let Session { wanted, lent_to, .. } = self.uart.session.lock().clone();
        if lent_to.is_some() {
            return;
        } else if wanted {
            self.uart.device.set_status(Status::Opening, None, None);
        } else {
            return self.uart.device.set_status(Status::Disconnected, None, None);
        }
        context.wait(self.open(None).map(|_, _, _| ()));
    }
}

impl Actor for UartActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        self.open_if_wanted(context);
    }
}

impl Drop for UartActor {
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            self.uart.device.set_status(Status::Error, Some("Its actor stopped, and is being rebuilt.".into()), None);
            link.abandon();
        }
    }
}

pub struct Open {
    pub call: Arc<Call>,
    pub line: LineRequest,
}

impl Message for Open {
    type Result = Result<u64>;
}

impl Handler<Open> for UartActor {
    type Result = AtomicResponse<Self, Result<u64>>;

    fn handle(&mut self, Open { call, line }: Open, context: &mut Self::Context) -> Self::Result {
        let (uart, current) = (self.uart.clone(), self.uart.session.lock().clone());
        let base = if current.wanted { current } else { Session { wanted: false, ..Session::of(&uart.spec()) } };
        let answer = |answer| AtomicResponse::new(Box::pin(fut::ready(answer)));
        match line.over(base.line) {
            _ if let Some(borrower) = &base.lent_to => return answer(Err(lent(&uart.device.name, borrower))),
            Err(error) => return answer(Err(error)),
            Ok(line) if base.wanted && line != base.line => {
                let (name, line) = (&uart.device.name, base.line);
                let message =
                    format!("{name} is in use as {line}. Join it without line settings, or disconnect it first.");
                return answer(Err(Code::DeviceBusy.because(message)));
            }
            Ok(_) if self.link.is_some() => return answer(Ok(uart.device.journal.head())),
            Ok(line) => *uart.session.lock() = Session { line, ..base },
        }
        self.running.take().map(|retry| context.cancel_future(retry));
        if !uart.is_wanted() {
            uart.device.journal.begin_session();
        }
        uart.device.set_status(Status::Opening, None, Some(&call.origin));
        call.set_effect(Effect::Maybe);
        AtomicResponse::new(Box::pin(self.open(Some(call.origin.clone())).map(move |opened, _, _| {
            call.set_effect(match &opened {
                Ok(_) => Effect::Done,
                Err(error) if matches!(error.code, Code::Timeout | Code::DeviceError) => Effect::Maybe,
                Err(_) => Effect::None,
            });
            opened
        })))
    }
}

pub struct Close {
    pub call: Option<Arc<Call>>,
}

impl Message for Close {
    type Result = Result<()>;
}

impl Handler<Close> for UartActor {
    type Result = AtomicResponse<Self, Result<()>>;

    fn handle(&mut self, Close { call }: Close, context: &mut Self::Context) -> Self::Result {
        let was_wanted = std::mem::take(&mut self.uart.session.lock().wanted);
        call.iter().filter(|_| was_wanted).for_each(|call| call.set_effect(Effect::Done));
        let origin = call.map(|call| call.origin.clone());
        let status = if was_wanted { Status::Closing } else { Status::Disconnected };
        AtomicResponse::new(Box::pin(self.close(status, None, origin.as_ref(), context).map(move |(), actor, _| {
            actor.uart.device.set_status(Status::Disconnected, None, origin.as_ref());
            Ok(())
        })))
    }
}

/// The spec has changed.
pub struct Reconfigure;

impl Message for Reconfigure {
    type Result = ();
}

impl Handler<Reconfigure> for UartActor {
    type Result = ();

    fn handle(&mut self, _: Reconfigure, context: &mut Self::Context) {
        let closing = self.close(Status::Closing, None, None, context);
        context.wait(closing.map(|(), actor, context| {
            let lent_to = actor.uart.session.lock().lent_to.take();
            *actor.uart.session.lock() = Session { lent_to, ..Session::of(&actor.uart.spec()) };
            actor.uart.device.journal.begin_session();
            actor.open_if_wanted(context);
        }));
    }
}

/// Closes the port for this principal's own program. `None` takes it back.
pub struct Lend(pub Option<String>);

impl Message for Lend {
    type Result = ();
}

fn lent(name: &str, borrower: &str) -> Error {
    Code::DeviceBusy.because(format!("{name} is lent to a program of {borrower}'s. It returns when that ends."))
}

impl Handler<Lend> for UartActor {
    type Result = ();

    fn handle(&mut self, Lend(borrower): Lend, context: &mut Self::Context) {
        let was_lent = std::mem::replace(&mut self.uart.session.lock().lent_to, borrower.clone()).is_some();
        if let Some(busy) = borrower.map(|borrower| lent(&self.uart.device.name, &borrower)) {
            let closing = self.close(Status::Disconnected, Some(busy.message.clone()), None, context);
            self.uart.device.writes.close(&busy);
            context.wait(closing);
        } else if was_lent {
            self.open_if_wanted(context);
        }
    }
}

/// Work that needs the connection. It holds a ticket, and waits for that ticket's turn.
pub struct Drive<T>(pub Work<Option<Rc<Link>>, T>);

impl<T: 'static> Message for Drive<T> {
    type Result = Result<T>;
}

impl<T: 'static> Handler<Drive<T>> for UartActor {
    type Result = Step<Result<T>>;

    fn handle(&mut self, Drive(work): Drive<T>, _: &mut Self::Context) -> Self::Result {
        Box::pin(work(self.link.clone()).into_actor(self))
    }
}
