//! Telnet (RFC 854) with the COM port option (RFC 2217), as both ends need it. No I/O.

use crate::uart::{Line, LineRequest, Parity};

const IAC: u8 = 255;
const DONT: u8 = 254;
const DO: u8 = 253;
const WONT: u8 = 252;
const WILL: u8 = 251;
const SB: u8 = 250;
const SE: u8 = 240;
const BINARY: u8 = 0;
const ECHO: u8 = 1;
const SUPPRESS_GO_AHEAD: u8 = 3;
const COM_PORT: u8 = 44;
const LONGEST_COMMAND: usize = 256;

/// The option's commands as a client sends them. The server's answer is the same plus `ANSWER`.
pub mod command {
    pub const SIGNATURE: u8 = 0;
    pub const BAUD_RATE: u8 = 1;
    pub const DATA_SIZE: u8 = 2;
    pub const PARITY: u8 = 3;
    pub const STOP_SIZE: u8 = 4;
    pub const CONTROL: u8 = 5;
    pub const MODEM_STATE: u8 = 7;
    pub const LINE_STATE_MASK: u8 = 10;
    pub const MODEM_STATE_MASK: u8 = 11;
    pub const PURGE: u8 = 12;
    pub const ANSWER: u8 = 100;
}

/// Values of `CONTROL`. Each asks for the present setting; the next value turns it on, and the one after that off.
pub mod control {
    pub const BREAK: u8 = 4;
    pub const DTR: u8 = 7;
    pub const RTS: u8 = 10;

    pub fn set(ask: u8, on: bool) -> u8 {
        ask + if on { 1 } else { 2 }
    }
}

/// The bits of `MODEM_STATE`: CTS, DSR, RI and CD.
pub const MODEM_BITS: [u8; 4] = [0x10, 0x20, 0x40, 0x80];

#[derive(Debug, PartialEq)]
pub enum Item {
    Data(Vec<u8>),
    /// A command of the COM port option, and its value.
    Com(u8, Vec<u8>),
}

#[derive(Clone, Copy, Default)]
enum Mode {
    #[default]
    Data,
    Command,
    Option(u8),
    Sub,
    SubCommand,
}

#[derive(Default)]
pub struct Telnet {
    mode: Mode,
    sub: Vec<u8>,
    /// The `WILL`s and `DO`s that we have sent, which are not sent again: two ends could answer each other for ever.
    said: Vec<(u8, u8)>,
    /// The far end has agreed to the COM port option.
    pub has_com_port: bool,
}

pub fn escape(bytes: &[u8], wire: &mut Vec<u8>) {
    for piece in bytes.split_inclusive(|&byte| byte == IAC) {
        wire.extend_from_slice(piece);
        wire.extend(piece.last().filter(|&&last| last == IAC));
    }
}

pub fn com(command: u8, value: &[u8], wire: &mut Vec<u8>) {
    wire.extend([IAC, SB, COM_PORT, command]);
    escape(value, wire);
    wire.extend([IAC, SE]);
}

/// The commands and values that stand for `line`.
pub fn line_settings(line: Line) -> [(u8, Vec<u8>); 5] {
    [
        (command::BAUD_RATE, line.baud_rate.to_be_bytes().into()),
        (command::DATA_SIZE, vec![line.data_bits]),
        (command::PARITY, vec![[1, 3, 2][line.parity as usize]]),
        (command::STOP_SIZE, vec![line.stop_bits]),
        (command::CONTROL, vec![if line.rtscts { 3 } else { 1 }]),
    ]
}

/// The setting that a command asks for. `None` if it only asks what the setting is, or for one that there is not.
pub fn line_request(command: u8, value: &[u8]) -> Option<LineRequest> {
    let mut request = LineRequest::default();
    match (command, value) {
        (command::BAUD_RATE, _) => {
            request.baud_rate = Some(u32::from_be_bytes(value.try_into().ok()?).max(1)).filter(|&rate| rate > 1)
        }
        (command::DATA_SIZE, &[bits @ 5..=8]) => request.data_bits = Some(bits),
        (command::PARITY, &[code @ 1..=3]) => {
            request.parity = Some([Parity::None, Parity::Odd, Parity::Even][usize::from(code) - 1])
        }
        (command::STOP_SIZE, &[bits @ 1..=2]) => request.stop_bits = Some(bits),
        (command::CONTROL, &[flow @ (1 | 3)]) => request.rtscts = Some(flow == 3),
        _ => return None,
    }
    Some(request)
}

impl Telnet {
    pub fn greet(&mut self, is_server: bool, wire: &mut Vec<u8>) {
        let own = if is_server { [(DO, COM_PORT), (WILL, ECHO)] } else { [(WILL, COM_PORT), (DO, ECHO)] };
        let both = [BINARY, SUPPRESS_GO_AHEAD].into_iter().flat_map(|option| [(WILL, option), (DO, option)]);
        both.chain(own).for_each(|(verb, option)| self.say(verb, option, wire));
    }

    fn say(&mut self, verb: u8, option: u8, wire: &mut Vec<u8>) {
        if !self.said.contains(&(verb, option)) {
            self.said.push((verb, option));
            wire.extend([IAC, verb, option]);
        }
    }

    fn negotiate(&mut self, verb: u8, option: u8, wire: &mut Vec<u8>) {
        let (yes, no) = if matches!(verb, WILL | WONT) { (DO, DONT) } else { (WILL, WONT) };
        if matches!(verb, WILL | DO) {
            self.has_com_port |= option == COM_PORT;
            let wanted = matches!(option, BINARY | SUPPRESS_GO_AHEAD | COM_PORT) || self.said.contains(&(yes, option));
            self.say(if wanted { yes } else { no }, option, wire);
        }
    }

    /// Negotiation is answered into `wire`.
    pub fn decode(&mut self, received: &[u8], wire: &mut Vec<u8>) -> Vec<Item> {
        let mut items = Vec::new();
        for &byte in received {
            self.mode = match (self.mode, byte) {
                (Mode::Data, IAC) => Mode::Command,
                (Mode::Data, _) | (Mode::Command, IAC) => {
                    match items.last_mut() {
                        Some(Item::Data(data)) => data.push(byte),
                        _ => items.push(Item::Data(vec![byte])),
                    }
                    Mode::Data
                }
                (Mode::Command, WILL..=DONT) => Mode::Option(byte),
                (Mode::Command, SB) => Mode::Sub,
                (Mode::Command, _) => Mode::Data,
                (Mode::Option(verb), _) => {
                    self.negotiate(verb, byte, wire);
                    Mode::Data
                }
                (Mode::Sub, IAC) => Mode::SubCommand,
                (Mode::Sub, _) | (Mode::SubCommand, IAC) if self.sub.len() < LONGEST_COMMAND => {
                    self.sub.push(byte);
                    Mode::Sub
                }
                (Mode::Sub | Mode::SubCommand, _) => {
                    if let ([COM_PORT, command, value @ ..], SE) = (&std::mem::take(&mut self.sub)[..], byte) {
                        items.push(Item::Com(*command, value.into()));
                    }
                    Mode::Data
                }
            };
        }
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn two_ends_agree_and_fall_silent() {
        let (mut client, mut server, mut up, mut down) = (Telnet::default(), Telnet::default(), Vec::new(), Vec::new());
        client.greet(false, &mut up);
        server.greet(true, &mut down);
        for _ in 0..3 {
            server.decode(&std::mem::take(&mut up), &mut down);
            client.decode(&std::mem::take(&mut down), &mut up);
        }
        assert!(up.is_empty() && client.has_com_port && server.has_com_port);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_bytes_survive_beside_commands_in_any_chunking(data in prop::collection::vec(238..=255u8, 0..40), size in 1..9usize) {
            let (mut wire, mut telnet, mut got) = (Vec::new(), Telnet::default(), Vec::new());
            escape(&data, &mut wire);
            com(command::BAUD_RATE, &data, &mut wire);
            escape(&data, &mut wire);
            for item in wire.chunks(size).flat_map(|chunk| telnet.decode(chunk, &mut Vec::new())) {
                let (Item::Data(bytes) | Item::Com(_, bytes)) = item;
                got.extend(bytes);
            }
            prop_assert_eq!(got, data.repeat(3));
        }
    }
}
