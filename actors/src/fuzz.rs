//! Feeds any bytes to each of our own parsers, and panics if one breaks a promise. `fuzz/` has the targets.

pub use crate::audit::fuzz::audit_reader;
pub use crate::phone::fuzz::{adb, dumpsys, screen_capture};

use crate::text::{Cleaner, Text};
use crate::transport::telnet::{self, Item, Telnet};
use crate::xmodem::{Machine, Protocol, Receiver, Sender};

/// The first byte says how large the pieces are in which the rest arrives.
fn pieces(bytes: &[u8]) -> std::slice::Chunks<'_, u8> {
    bytes.get(1..).unwrap_or_default().chunks(usize::from(*bytes.first().unwrap_or(&0)) + 1)
}

pub fn telnet(bytes: &[u8]) {
    let (mut end, mut wire) = (Telnet::default(), Vec::new());
    for item in pieces(bytes).flat_map(|piece| end.decode(piece, &mut wire)) {
        if let Item::Com(command, value) = item {
            telnet::line_request(command, &value).map(|request| request.over(Default::default()));
        }
    }
    assert!(wire.len() <= 3 * 4 * 256, "negotiation ends");
    let mut escaped = Vec::new();
    telnet::escape(bytes, &mut escaped);
    assert!(bytes.is_empty() || Telnet::default().decode(&escaped, &mut wire) == [Item::Data(bytes.into())]);
}

pub fn xmodem(bytes: &[u8]) {
    for protocol in [Protocol::Xmodem, Protocol::Xmodem1k, Protocol::Ymodem] {
        for end in [&mut Receiver::new(protocol) as &mut dyn Machine, &mut Sender::new(protocol, "file", vec![7; 1500])]
        {
            for piece in pieces(bytes) {
                if end.is_done() || if piece == [0xfe] { end.silence() } else { end.hear(piece) }.is_err() {
                    break;
                }
                let (done, total) = end.progress();
                assert!(total.is_none_or(|total| done <= total + 1024));
            }
        }
    }
}

pub fn clean_text(bytes: &[u8]) {
    let clean = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let (mut cleaner, mut text, mut seq) = (Cleaner::default(), Text::default(), 1);
        for piece in pieces {
            cleaner.feed(piece, seq, &mut text);
            seq += piece.len() as u64;
        }
        assert!(text.is_empty() || text.cursor_at(text.len()) < seq);
        String::from_utf8(text.to_vec()).expect("clean text is UTF-8")
    };
    let whole = clean(&mut bytes.get(1..).into_iter());
    assert!(!whole.contains(['\x1b', '\r']));
    assert_eq!(clean(&mut pieces(bytes)), whole, "it does not matter how the bytes arrive");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_parser_breaks_a_promise(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            use super::*;
            [adb, dumpsys, screen_capture, telnet, xmodem, clean_text].iter().for_each(|parser| parser(&bytes));
        }
    }
}
