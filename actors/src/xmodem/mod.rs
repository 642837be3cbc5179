//! XMODEM and YMODEM, each end as a machine that is told what was heard and says what to send. No I/O.

mod receiver;
mod sender;

pub use receiver::Receiver;
pub use sender::Sender;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const SOH: u8 = 0x01;
const STX: u8 = 0x02;
const EOT: u8 = 0x04;
const ACK: u8 = 0x06;
const NAK: u8 = 0x15;
const CAN: u8 = 0x18;
const WANT_CRC: u8 = b'C';
const MOST_TRIES: u32 = 10;
pub const ABORT: [u8; 8] = [CAN; 8];
pub const LARGEST_FILE: usize = 64 << 20;
const CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Xmodem,
    #[serde(rename = "xmodem-1k")]
    Xmodem1k,
    #[default]
    Ymodem,
}

/// What to send, or why the transfer has failed.
pub type Reaction = Result<Vec<u8>, &'static str>;

pub trait Machine {
    fn hear(&mut self, bytes: &[u8]) -> Reaction;
    /// Nothing was heard for as long as `patience`.
    fn silence(&mut self) -> Reaction;
    fn patience(&self) -> Duration;
    fn is_done(&self) -> bool;
    /// Bytes so far, and of how many if that is known.
    fn progress(&self) -> (usize, Option<usize>);
}

fn check_bytes(content: &[u8], crc: bool) -> Vec<u8> {
    match crc {
        true => CRC.checksum(content).to_be_bytes().into(),
        false => vec![content.iter().fold(0, |sum, byte| byte.wrapping_add(sum))],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
            #![proptest_config(ProptestConfig { cases: 200, ..crate::seeded() })]
            #[test]
            fn a_file_arrives_intact_over_a_line_that_garbles_and_drops(
                protocol in prop::sample::select(vec![Protocol::Xmodem, Protocol::Xmodem1k, Protocol::Ymodem]),
                file in prop::collection::vec(any::<u8>(), 1..5000),
                accidents in prop::collection::vec((0..30usize, any::<prop::sample::Index>(), any::<bool>()), 0..3),
            ) {
                let (mut sender, mut receiver) = (Sender::new(protocol, "file.bin", file.clone()), Receiver::new(protocol));
                let (mut line, mut turn) = (Vec::new(), 0);
                while !(sender.is_done() && receiver.is_done()) {
                    // Nothing can make up for the loss of the very last acknowledgement.
    for (_, place, garbles) in accidents.iter().filter(|accident| accident.0 == turn && !receiver.is_done()) {
                        match (line.is_empty(), garbles) {
                            (true, _) => {}
                            (_, true) => *place.get_mut(&mut line) ^= 0x40,
                            (_, false) => drop(line.remove(place.index(line.len()))),
                        }
                    }
                    let (this, other): (&mut dyn Machine, &dyn Machine) = if turn % 2 == 0 { (&mut receiver, &sender) } else { (&mut sender, &receiver) };
                    let first_to_tire = other.is_done() || this.patience() <= other.patience() || turn % 14 > 11;
                    line = match () {
                        _ if this.is_done() => Vec::new(),
                        _ if line.is_empty() && first_to_tire => this.silence().unwrap(),
                        _ => this.hear(&line).unwrap(),
                    };
                    turn += 1;
                    prop_assert!(turn < 1000);
                }
                let (got, padding) = receiver.file.split_at(file.len());
                prop_assert!(got == file && padding.iter().all(|&byte| byte == 0x1a) && (protocol != Protocol::Ymodem || padding.is_empty()));
            }
        }
}
