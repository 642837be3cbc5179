//! A console at the far end of a TCP connection, with or without a protocol round its bytes.

use super::{Control, Signals, Transport};
use crate::error::{Code, Result};
use futures_util::future::BoxFuture;
use rustix::net::sockopt;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

/// What is taken at a time. It cannot be taken back, because half a frame would derail the protocol.
const PIECE: usize = 1024;
/// A peer that asks things and never reads the answers is dropped.
const MOST_PENDING: usize = 64 << 10;

/// A protocol without its I/O. All that it has to say goes into `wire`.
pub trait Codec: Send {
    fn greet(&mut self, _wire: &mut Vec<u8>) {}
    fn encode(&mut self, bytes: &[u8], wire: &mut Vec<u8>);
    /// Adds no more to `data` than there is in `received`.
    fn decode(&mut self, received: &[u8], data: &mut ReadBuf<'_>, wire: &mut Vec<u8>) -> io::Result<()>;

    fn control(&mut self, _: Control, _wire: &mut Vec<u8>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    fn signals(&self) -> Signals {
        Signals::default()
    }
}

pub struct Plain;

impl Codec for Plain {
    fn encode(&mut self, bytes: &[u8], wire: &mut Vec<u8>) {
        wire.extend_from_slice(bytes);
    }

    fn decode(&mut self, received: &[u8], data: &mut ReadBuf<'_>, _: &mut Vec<u8>) -> io::Result<()> {
        data.put_slice(received);
        Ok(())
    }
}

pub struct Stream<C> {
    socket: TcpStream,
    codec: C,
    pending: Vec<u8>,
}

impl<C: Codec> Stream<C> {
    pub async fn connect(address: &str, codec: C) -> Result<Self> {
        let stream = TcpStream::connect(address).await.and_then(|socket| Self::over(socket, codec));
        stream.map_err(|error| {
            Code::DeviceOffline.because(format!("{address} does not answer ({error}). Start its server."))
        })
    }

    pub fn over(socket: TcpStream, codec: C) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // A terminal server that loses power says no goodbye, and a quiet console would look alive for ever.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(10))?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(2))?;
        sockopt::set_tcp_keepcnt(&socket, 5)?;
        // Keeps down what is still sent of a write that has been given up.
        sockopt::set_socket_send_buffer_size(&socket, 8 << 10)?;
        let mut stream = Self { socket, codec, pending: Vec::new() };
        stream.codec.greet(&mut stream.pending);
        Ok(stream)
    }

    /// Sends as much as the socket takes at once.
    fn push(&mut self) -> io::Result<()> {
        while !self.pending.is_empty() {
            match self.socket.try_write(&self.pending) {
                Ok(count) => drop(self.pending.drain(..count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.pending.len() < MOST_PENDING => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl<C: Codec> Transport for Stream<C> {
    fn poll_read(&mut self, context: &mut Context<'_>, data: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut space = [0; 4096];
        while data.filled().is_empty() {
            self.push()?;
            let mut received = ReadBuf::new(&mut space[..data.remaining().min(4096)]);
            ready!(Pin::new(&mut self.socket).poll_read(context, &mut received))?;
            if received.filled().is_empty() {
                break;
            }
            self.codec.decode(received.filled(), data, &mut self.pending)?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.push()?;
        while !self.pending.is_empty() {
            ready!(self.socket.poll_write_ready(context))?;
            self.push()?;
        }
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.codec.encode(piece, &mut self.pending);
        // Part of it may have left, so a failure is for the next call to report, once the piece has been counted.
        let _ = self.push();
        Poll::Ready(Ok(piece.len()))
    }

    fn unsent(&mut self) -> io::Result<usize> {
        self.push()?;
        Ok(self.pending.len() + crate::os::unsent_on_socket(&self.socket)?)
    }

    fn control(&mut self, control: Control) -> BoxFuture<'static, io::Result<()>> {
        let confirmed = self.codec.control(control, &mut self.pending);
        let pushed = self.push();
        Box::pin(async move { pushed.and(confirmed.await) })
    }

    fn signals(&mut self) -> BoxFuture<'static, Signals> {
        Box::pin(std::future::ready(self.codec.signals()))
    }
}
