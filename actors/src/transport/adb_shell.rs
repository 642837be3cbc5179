//! A phone's shell as a console, in the packets of adb's shell protocol: an id, a length and that many bytes.

use super::network::{Codec, Stream};
use crate::error::{Code, Error, Result};
use crate::phone::Connection;
use std::io;
use tokio::io::ReadBuf;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const WINDOW_SIZE: u8 = 5;

pub async fn open(server: &str, serial: &str) -> Result<Stream<Packets>> {
    let opening = async {
        let mut connection = Connection::to_phone(server, serial).await?;
        connection.request("shell,v2,TERM=vt100,pty:").await.map(|()| connection.into_socket())
    };
    let socket = opening.await.map_err(|error| Error { code: Code::DeviceOffline, ..error })?;
    Stream::over(socket, Packets::default())
        .map_err(|error| Code::DeviceOffline.because(format!("The link to adb dropped: {error}.")))
}

#[derive(Default)]
pub struct Packets {
    header: Vec<u8>,
    /// Of the packet whose header is whole.
    left: usize,
}

fn packet(id: u8, bytes: &[u8], wire: &mut Vec<u8>) {
    wire.push(id);
    wire.extend((bytes.len() as u32).to_le_bytes());
    wire.extend_from_slice(bytes);
}

impl Codec for Packets {
    fn greet(&mut self, wire: &mut Vec<u8>) {
        // Android's shell scrolls a line that is wider than its terminal, which would hide the echo.
        packet(WINDOW_SIZE, b"24x1000,0x0\0", wire);
    }

    fn encode(&mut self, bytes: &[u8], wire: &mut Vec<u8>) {
        packet(STDIN, bytes, wire);
    }

    fn decode(&mut self, mut received: &[u8], data: &mut ReadBuf<'_>, _: &mut Vec<u8>) -> io::Result<()> {
        while !received.is_empty() {
            let wanted = if self.header.len() == 5 { self.left } else { 5 - self.header.len() };
            let (part, rest) = received.split_at(wanted.min(received.len()));
            if self.header.len() == 5 {
                self.left -= part.len();
                // The only other packet is the exit code, after which adb closes the connection.
                data.put_slice(if matches!(self.header[0], STDOUT | STDERR) { part } else { &[] });
            } else {
                self.header.extend_from_slice(part);
                self.left =
                    self.header[1..].try_into().map_or(usize::MAX, |length| u32::from_le_bytes(length) as usize);
            }
            if self.left == 0 {
                self.header.clear();
            }
            received = rest;
        }
        Ok(())
    }
}
