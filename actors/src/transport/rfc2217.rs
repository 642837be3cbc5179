//! A port on a terminal server, such as ser2net.

use super::network::Codec;
use super::telnet::{self, Item, MODEM_BITS, Telnet, command, control};
use super::{CONTROL_DEADLINE, Control, Signals};
use crate::uart::Line;
use futures_util::future::BoxFuture;
use std::io;
use tokio::io::ReadBuf;
use tokio::sync::mpsc;

type Request = (u8, Vec<u8>);

pub struct Client {
    telnet: Telnet,
    /// To be set once the server has agreed to the option.
    first_line: Option<Line>,
    /// Where the server's answers go while a control waits for them.
    answers: Option<mpsc::Sender<Request>>,
    signals: Signals,
}

impl Client {
    pub fn new(line: Line) -> Self {
        Self { telnet: Telnet::default(), first_line: Some(line), answers: None, signals: Signals::default() }
    }

    fn answered(&mut self, command: u8, value: Vec<u8>) {
        let signals = &mut self.signals;
        match (command, &value[..]) {
            (command::MODEM_STATE, &[bits]) => {
                [signals.cts, signals.dsr, signals.ri, signals.cd] = MODEM_BITS.map(|bit| Some(bits & bit != 0))
            }
            (command::CONTROL, &[state @ (8 | 9)]) => signals.dtr = Some(state == control::set(control::DTR, true)),
            (command::CONTROL, &[state @ (11 | 12)]) => signals.rts = Some(state == control::set(control::RTS, true)),
            _ => {}
        }
        self.answers.as_ref().map(|answers| answers.try_send((command, value)));
    }
}

impl Codec for Client {
    fn greet(&mut self, wire: &mut Vec<u8>) {
        self.telnet.greet(false, wire);
    }

    fn encode(&mut self, bytes: &[u8], wire: &mut Vec<u8>) {
        telnet::escape(bytes, wire);
    }

    fn decode(&mut self, received: &[u8], data: &mut ReadBuf<'_>, wire: &mut Vec<u8>) -> io::Result<()> {
        for item in self.telnet.decode(received, wire) {
            match item {
                Item::Data(bytes) => data.put_slice(&bytes),
                Item::Com(answer, value) => self.answered(answer.wrapping_sub(command::ANSWER), value),
            }
        }
        if let Some(line) = self.first_line.take_if(|_| self.telnet.has_com_port) {
            telnet::line_settings(line).iter().for_each(|(command, value)| telnet::com(*command, value, wire));
            telnet::com(command::MODEM_STATE_MASK, &[MODEM_BITS.iter().sum::<u8>() | 0x0f], wire);
        }
        Ok(())
    }

    fn control(&mut self, wanted: Control, wire: &mut Vec<u8>) -> BoxFuture<'static, io::Result<()>> {
        let set = |(ask, on): (u8, Option<bool>)| on.map(|on| (command::CONTROL, vec![control::set(ask, on)]));
        let mut requests: Vec<Request> = match wanted {
            Control::Line(line) => telnet::line_settings(line).into(),
            Control::Break(on) => set((control::BREAK, Some(on))).into_iter().collect(),
            Control::Signals { dtr, rts } => {
                [(control::DTR, dtr), (control::RTS, rts)].into_iter().filter_map(set).collect()
            }
        };
        requests.iter().for_each(|(command, value)| telnet::com(*command, value, wire));
        let (sender, mut answers) = mpsc::channel(32);
        self.answers = Some(sender);
        let confirmed = async move {
            while !requests.is_empty() {
                let answer = answers.recv().await.ok_or(io::ErrorKind::NotConnected)?;
                requests.retain(|request| *request != answer);
            }
            Ok(())
        };
        let unconfirmed = |_| io::Error::new(io::ErrorKind::TimedOut, "the terminal server did not confirm it");
        Box::pin(async move { tokio::time::timeout(CONTROL_DEADLINE, confirmed).await.map_err(unconfirmed)? })
    }

    fn signals(&self) -> Signals {
        self.signals
    }
}
