//! The end that wants the file.

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Header,
    Data,
    Closing,
    Done,
}

pub struct Receiver {
    protocol: Protocol,
    pub file: Vec<u8>,
    size: Option<usize>,
    part: Part,
    crc: bool,
    /// Of the block that is due.
    number: u8,
    block: Vec<u8>,
    /// A bad block is being waited out, so that none of it is taken for the start of the next.
    purging: bool,
    /// One EOT may be noise, so the first is refused.
    ending: bool,
    tries: u32,
    previous: u8,
}

impl Receiver {
    pub fn new(protocol: Protocol) -> Self {
        let part = if protocol == Protocol::Ymodem { Part::Header } else { Part::Data };
        let (file, block) = (Vec::new(), Vec::new());
        Self {
            protocol,
            file,
            size: None,
            part,
            crc: true,
            number: 1,
            block,
            purging: false,
            ending: false,
            tries: 0,
            previous: 0,
        }
    }

    fn has_begun(&self) -> bool {
        self.part == Part::Data && !self.file.is_empty()
    }

    fn take(&mut self, byte: u8) -> Reaction {
        let previous = std::mem::replace(&mut self.previous, byte);
        match (self.block.first(), byte) {
            _ if self.purging || self.is_done() => {}
            (None, CAN) if previous == CAN => return Err("the sender cancelled it"),
            (None, EOT) if self.part != Part::Header => return self.end(),
            (Some(_), _) | (None, SOH | STX) => self.block.push(byte),
            // Before the first block, this is the sender's greeting.
            (None, _) => self.purging = byte != CAN && self.has_begun(),
        }
        let length = if self.block.first() == Some(&STX) { 1024 } else { 128 };
        if self.block.len() < 4 + length + usize::from(self.crc) {
            return Ok(Vec::new());
        }
        let block = std::mem::take(&mut self.block);
        let (content, check) = block[3..].split_at(length);
        self.purging = block[1] != !block[2] || check != check_bytes(content, self.crc);
        if self.purging { Ok(Vec::new()) } else { self.accept(block[1], content) }
    }

    fn accept(&mut self, number: u8, content: &[u8]) -> Reaction {
        (self.tries, self.ending) = (0, false);
        match self.part {
            Part::Header if content[0] == 0 => return Err("the sender has no file to send"),
            Part::Header | Part::Data if number == 0 && self.file.is_empty() && self.protocol == Protocol::Ymodem => {
                let size = content
                    .split(|&byte| byte == 0)
                    .nth(1)
                    .and_then(|fields| fields.split(|&byte| byte == b' ').next());
                (self.size, self.part) = (size.and_then(|size| str::from_utf8(size).ok()?.parse().ok()), Part::Data);
                return if self.size > Some(LARGEST_FILE) {
                    Err("the file is over 64 MiB")
                } else {
                    Ok(vec![ACK, WANT_CRC])
                };
            }
            Part::Data if self.file.len() + content.len() > LARGEST_FILE + 1024 => {
                return Err("the file is over 64 MiB");
            }
            Part::Data if number == self.number => {
                self.file.extend_from_slice(content);
                self.number = number.wrapping_add(1);
            }
            // Our acknowledgement was lost.
            Part::Data if number == self.number.wrapping_sub(1) && self.has_begun() => {}
            Part::Closing => {
                self.part = Part::Done;
                // The sender has more files, and one was asked for.
                return Ok(if content[0] == 0 { vec![ACK] } else { ABORT.into() });
            }
            _ => return Err("a block came out of order, or the sender uses the other protocol"),
        }
        Ok(vec![ACK])
    }

    fn end(&mut self) -> Reaction {
        if !std::mem::replace(&mut self.ending, true) {
            return Ok(vec![NAK]);
        } else if self.size > Some(self.file.len()) {
            return Err("the file ended before the size that the sender gave");
        }
        self.file.truncate(self.size.unwrap_or(usize::MAX));
        self.part = if self.protocol == Protocol::Ymodem { Part::Closing } else { Part::Done };
        Ok(if self.is_done() { vec![ACK] } else { vec![ACK, WANT_CRC] })
    }
}

impl Machine for Receiver {
    fn hear(&mut self, bytes: &[u8]) -> Reaction {
        bytes.iter().map(|&byte| self.take(byte)).collect::<Result<Vec<_>, _>>().map(|replies| replies.concat())
    }

    fn silence(&mut self) -> Reaction {
        let garbled = std::mem::take(&mut self.purging) | !std::mem::take(&mut self.block).is_empty();
        self.tries += 1;
        match self.part {
            Part::Closing if self.tries > 2 => self.part = Part::Done,
            _ if self.tries > MOST_TRIES => return Err("no good block came in ten tries"),
            _ if garbled || self.has_begun() => return Ok(vec![NAK]),
            _ => {
                // A sender that knows no CRC ignores the request for one.
                self.crc = self.protocol != Protocol::Xmodem || self.tries <= 5;
                return Ok(vec![if self.crc { WANT_CRC } else { NAK }]);
            }
        }
        Ok(Vec::new())
    }

    fn patience(&self) -> Duration {
        match self.part {
            _ if self.purging || !self.block.is_empty() => Duration::from_secs(1),
            _ if self.has_begun() => Duration::from_secs(5),
            Part::Header | Part::Data if self.tries == 0 && self.size.is_none() => Duration::from_millis(200),
            _ => Duration::from_secs(2),
        }
    }

    fn is_done(&self) -> bool {
        self.part == Part::Done
    }

    fn progress(&self) -> (usize, Option<usize>) {
        (self.file.len().min(self.size.unwrap_or(usize::MAX)), self.size)
    }
}
