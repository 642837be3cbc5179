//! Owns one UART's connection: opens it, reopens it, and runs the writes whose turn has come.
//!
//! ```text
//!   disconnected ──▶ opening ──▶ connected ──▶ closing ──▶ disconnected
//!                       │  ▲         │ unplugged
//!                       ▼  └─ retry ─┴─▶ disconnected, or error if the port is there and will not open
//! ```

use super::link::{Link, lost};
use super::port::Session;
use super::transport::Transport;
use super::tty::Tty;
use super::{LineRequest, Target, Uart, UsbSelector};
use crate::call::Call;
use crate::device::Status;
use crate::error::{Code, Error, Result};
use crate::events::Origin;
use crate::os;
use crate::supervise::Work;
use crate::writes::Effect;
use actix::prelude::*;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::task::AbortOnDropHandle;

const OPEN_DEADLINE: Duration = Duration::from_secs(5);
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
        let (name, session) = (self.uart.device.name.clone(), self.uart.session.lock().clone());
        let opening = crate::blocking(OPEN_DEADLINE, move || open(&name, session));
        Box::pin(opening.into_actor(self).map(move |opened, actor, context| {
            let stuck = |error| Code::Timeout.because(format!("The port did not open: {error}. Replug the adapter."));
            match opened.map_err(stuck).flatten() {
                Ok((transport, session)) => Ok(actor.connected(transport, session, origin.as_ref(), context)),
                Err(error) => Err(actor.not_connected(error, context)),
            }
        }))
    }

    fn connected(
        &mut self,
        transport: Box<dyn Transport>,
        session: Session,
        origin: Option<&Arc<Origin>>,
        context: &mut Context<Self>,
    ) -> u64 {
        *self.uart.session.lock() = Session { wanted: true, ..session };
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
        self.uart.session.lock().node = None;
        self.uart.device.set_status(status, problem, origin);
        Box::pin(futures_util::future::OptionFuture::from(closing).into_actor(self).map(|_, _, _| ()))
    }

    fn open_if_wanted(&mut self, context: &mut Context<Self>) {
        if self.uart.session.lock().wanted {
            self.uart.device.set_status(Status::Opening, None, None);
        } else {
            return self.uart.device.set_status(Status::Disconnected, None, None);
        }
        context.wait(self.open(None).map(|_, _, _| ()));
    }
}

fn open(name: &str, session: Session) -> Result<(Box<dyn Transport>, Session)> {
    let node = session.target.locate()?;
    let (tty, usb) = (Tty::open(&node, name, session.line)?, os::usb_identity(&node));
    // The kernel hands out ttyUSB0 to whichever adapter comes first. A link, such as one in by-id, is its user's choice.
    let target = match (&usb, session.target) {
        (Some(usb), Target::Path(path)) if path == node => Target::Usb(UsbSelector::following(usb, &os::usb_ports())),
        (_, target) => target,
    };
    Ok((Box::new(tty), Session { target, node: Some(node), usb, ..session }))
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
        uart.device.journal.begin_session();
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
            *actor.uart.session.lock() = Session::of(&actor.uart.spec());
            actor.uart.device.journal.begin_session();
            actor.open_if_wanted(context);
        }));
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
