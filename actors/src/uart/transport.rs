//! What carries a console's bytes.

use std::io;
use std::task::{Context, Poll};
use tokio::io::ReadBuf;

/// There is no flush, because on a tty it blocks: watch `unsent` instead. Dropping a transport may block too.
pub trait Transport: Send {
    /// Reading nothing means that the far end has gone.
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>>;
    fn poll_write(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;
    /// How many of the bytes that it took have not left yet.
    fn unsent(&mut self) -> io::Result<usize>;
    fn discard_unsent(&mut self);
}
