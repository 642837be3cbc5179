//! The end that has the file.

use super::*;

const PADDING: u8 = 0x1a;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// YMODEM's block 0, with the name and size.
    Header,
    Data,
    End,
    /// YMODEM's empty block 0, which says that there are no more files.
    Closing,
    Done,
}

pub struct Sender {
    protocol: Protocol,
    name: String,
    file: Vec<u8>,
    part: Part,
    /// The part has been sent, and its acknowledgement is due. Otherwise the receiver has yet to ask for it.
    sent: bool,
    /// Set once the receiver's first request has said which check it wants.
    crc: Option<bool>,
    offset: usize,
    number: u8,
    tries: u32,
    /// The last two bytes heard.
    heard: [u8; 2],
    crossed: bool,
}

impl Sender {
    pub fn new(protocol: Protocol, name: &str, file: Vec<u8>) -> Self {
        let part = if protocol == Protocol::Ymodem { Part::Header } else { Part::Data };
        let name = name[..name.floor_char_boundary(100)].into();
        Self {
            protocol,
            name,
            file,
            part,
            sent: false,
            crc: None,
            offset: 0,
            number: 1,
            tries: 0,
            heard: [0; 2],
            crossed: false,
        }
    }

    /// A `C` in the receiver's greeting is no request: a request stands alone, and silence follows it.
    fn is_invited(&self) -> bool {
        let [before, last] = self.heard;
        self.crc.is_none()
            && (last == NAK || (last == WANT_CRC && (before == WANT_CRC || !before.is_ascii_alphanumeric())))
    }

    fn piece(&self) -> &[u8] {
        let (rest, long) = (&self.file[self.offset..], self.protocol != Protocol::Xmodem && self.crc == Some(true));
        &rest[..rest.len().min(if long { 1024 } else { 128 })]
    }

    fn send(&mut self) -> Reaction {
        (self.sent, self.tries) = (true, self.tries + 1);
        if self.part == Part::Data && self.offset == self.file.len() {
            self.part = Part::End;
        }
        let (number, mut content, padding) = match self.part {
            _ if self.tries > MOST_TRIES => return Err("the receiver refused or ignored a block ten times"),
            Part::Header => (0, format!("{}\0{}", self.name, self.file.len()).into_bytes(), 0),
            Part::Data => (self.number, self.piece().to_vec(), PADDING),
            Part::End => return Ok(vec![EOT]),
            Part::Closing | Part::Done => (0, Vec::new(), 0),
        };
        let (start, length) = if content.len() > 128 { (STX, 1024) } else { (SOH, 128) };
        content.resize(length, padding);
        Ok([&[start, number, !number], &content[..], &check_bytes(&content, self.crc == Some(true))].concat())
    }

    fn acknowledged(&mut self) -> Reaction {
        (self.sent, self.tries) = (false, 0);
        self.part = match self.part {
            Part::Data => {
                (self.offset, self.number) = (self.offset + self.piece().len(), self.number.wrapping_add(1));
                return self.send();
            }
            Part::Header => Part::Data,
            Part::End if self.protocol == Protocol::Ymodem => Part::Closing,
            _ => Part::Done,
        };
        Ok(Vec::new())
    }
}

impl Machine for Sender {
    fn hear(&mut self, bytes: &[u8]) -> Reaction {
        let mut reply = Vec::new();
        for &byte in bytes {
            self.heard = [self.heard[1], byte];
            // Whatever came with the byte that was answered is no answer to what is only now being sent.
            let listening = self.crc.is_some() && reply.is_empty() && !self.is_done();
            let is_first_block = self.offset == 0 || self.part == Part::Closing;
            reply.extend(match (byte, self.sent) {
                _ if !listening => continue,
                (CAN, _) if self.heard[0] == CAN => return Err("the receiver cancelled it"),
                (ACK, true) => self.acknowledged()?,
                (NAK, _) | (WANT_CRC, false) => self.send()?,
                // One request may have crossed the block. A second means that the block was lost.
                (WANT_CRC, true)
                    if is_first_block && self.heard[0] == WANT_CRC && std::mem::take(&mut self.crossed) =>
                {
                    self.send()?
                }
                (WANT_CRC, true) => {
                    self.crossed = true;
                    continue;
                }
                _ => continue,
            });
        }
        Ok(reply)
    }

    fn silence(&mut self) -> Reaction {
        match self.part {
            _ if self.is_invited() => self.crc = Some(self.heard[1] == WANT_CRC),
            _ if self.crc.is_none() => return Ok(Vec::new()),
            // The file has been acknowledged, and some receivers do not stay for the closing block.
            Part::Closing if self.sent => return self.acknowledged(),
            _ => {}
        }
        self.send()
    }

    fn patience(&self) -> Duration {
        match self.part {
            _ if self.is_invited() => Duration::from_millis(40),
            Part::Closing => Duration::from_secs(2),
            _ => Duration::from_secs(10),
        }
    }

    fn is_done(&self) -> bool {
        self.part == Part::Done
    }

    fn progress(&self) -> (usize, Option<usize>) {
        (self.offset, Some(self.file.len()))
    }
}
