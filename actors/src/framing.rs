//! Frames of binary protocols. No I/O.

use crate::error::{Code, Error, Result, excerpt};
use bytes::{Bytes, BytesMut};
use memchr::memmem;
use slip_codec::{SlipDecoder, SlipEncoder};
use std::str::FromStr;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

pub const LONGEST_FRAME: usize = 64 << 10;
const SLIP_END: u8 = 0xc0;

#[derive(Clone, Debug, PartialEq)]
pub enum Framing {
    Delimiter(Vec<u8>),
    /// A count of the bytes that follow it.
    Length {
        bytes: usize,
        big_endian: bool,
    },
    Slip,
    Cobs,
}

impl FromStr for Framing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |bytes, big_endian| Some(Self::Length { bytes, big_endian });
        let framing = match text.to_lowercase().as_str() {
            "slip" => Some(Self::Slip),
            "cobs" => Some(Self::Cobs),
            "length:u8" => length(1, true),
            order @ ("length:u16le" | "length:u16be") => length(2, order.ends_with("be")),
            order @ ("length:u32le" | "length:u32be") => length(4, order.ends_with("be")),
            other => other.strip_prefix("delimiter:").and_then(|digits| hex::decode(digits).ok()).map(Self::Delimiter),
        };
        framing
            .filter(|framing| !matches!(framing, Self::Delimiter(bytes) if !(1..=16).contains(&bytes.len())))
            .ok_or_else(|| {
                let choices =
                    "slip, cobs, delimiter:HEX (such as delimiter:0d0a), or length:u8, u16le, u16be, u32le or u32be";
                Code::InvalidParam.because(format!("`{}` is no framing. Use {choices}.", excerpt(text)))
            })
    }
}

/// A frame's content, or why it has none.
pub type Frame = Result<Vec<u8>, &'static str>;

fn length_codec(bytes: usize, big_endian: bool) -> LengthDelimitedCodec {
    let mut builder = LengthDelimitedCodec::builder();
    builder.length_field_length(bytes).max_frame_length(LONGEST_FRAME.min((u64::MAX >> (64 - 8 * bytes)) as usize));
    if big_endian { builder.big_endian() } else { builder.little_endian() }.new_codec()
}

impl Framing {
    pub fn encode(&self, content: &[u8]) -> Result<Vec<u8>> {
        let refuse = |why| {
            Code::InvalidParam.because(format!("The data cannot be framed: {why}. Use another framing, such as cobs."))
        };
        match *self {
            Self::Delimiter(ref end) => {
                let framed = [content, end].concat();
                (memmem::find(&framed, end) == Some(content.len()))
                    .then_some(framed)
                    .ok_or_else(|| refuse("it holds the delimiter"))
            }
            Self::Length { bytes, big_endian } => {
                let mut framed = BytesMut::new();
                let encoded = length_codec(bytes, big_endian).encode(Bytes::copy_from_slice(content), &mut framed);
                encoded.map(|()| framed.into()).map_err(|_| refuse("it is too long for its prefix"))
            }
            Self::Slip => {
                let mut framed = Vec::new();
                SlipEncoder::new(true)
                    .encode(content, &mut framed)
                    .map(|_| framed)
                    .map_err(|_| refuse("it is too long"))
            }
            Self::Cobs => Ok([cobs::encode_vec(content), vec![0]].concat()),
        }
    }

    /// How many of `bytes` the first frame takes, and that frame, which is `None` for mere padding. `None` if it is not whole.
    pub fn decode(&self, bytes: &[u8]) -> Option<(usize, Option<Frame>)> {
        let end = match *self {
            Self::Length { bytes: width, big_endian } => return decode_counted(bytes, width, big_endian),
            Self::Delimiter(ref end) => &end[..],
            Self::Slip => &[SLIP_END],
            Self::Cobs => &[0],
        };
        // Escapes can double a frame.
        let Some(length) = memmem::find(&bytes[..bytes.len().min(2 * LONGEST_FRAME + end.len())], end) else {
            return (bytes.len() >= 2 * LONGEST_FRAME + end.len())
                .then_some((2 * LONGEST_FRAME, Some(Err("too long"))));
        };
        let (mut whole, mut content) = (&bytes[..length + end.len()], Vec::new());
        let frame = match self {
            Self::Slip | Self::Cobs if length == 0 => None,
            Self::Slip => {
                Some(SlipDecoder::new().decode(&mut whole, &mut content).map(|_| content).map_err(|_| "bad escape"))
            }
            Self::Cobs => Some(cobs::decode_vec(&bytes[..length]).map_err(|_| "bad encoding")),
            _ => Some(Ok(bytes[..length].into())),
        };
        Some((length + end.len(), frame))
    }
}

fn decode_counted(bytes: &[u8], width: usize, big_endian: bool) -> Option<(usize, Option<Frame>)> {
    // The codec consumes its buffer, so it is given a copy: of a little at first, to keep many small frames cheap.
    for most in [512, LONGEST_FRAME + width] {
        match length_codec(width, big_endian).decode(&mut BytesMut::from(&bytes[..bytes.len().min(most)])) {
            Ok(Some(content)) => return Some((width + content.len(), Some(Ok(content.into())))),
            Ok(None) => {}
            Err(_) => return Some((width, Some(Err("too long")))),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_frame_comes_back_once_it_is_whole_and_not_before(
            name in prop::sample::select(vec!["slip", "cobs", "delimiter:7e7f", "length:u16le", "length:u32be"]),
            content in prop::collection::vec(prop::sample::select(vec![0, 1, 0x7e, 0xc0, 0xdb, 0xdc]), 1..700),
        ) {
            let framing: Framing = name.parse().unwrap();
            let wire = framing.encode(&content).unwrap();
            let start = usize::from(framing == Framing::Slip);
            prop_assert_eq!(framing.decode(&wire[start..wire.len() - 1]), None);
            prop_assert_eq!(framing.decode(&wire.repeat(2)[start..]), Some((wire.len() - start, Some(Ok(content)))));
        }
    }
}
