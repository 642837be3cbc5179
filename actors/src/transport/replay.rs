//! Plays the bytes that an audit log received, at the pace at which they came. What is sent to it goes nowhere.

use super::Transport;
use crate::audit::EventReader;
use crate::error::{Code, Result};
use bytes::Bytes;
use std::io;
use std::path::PathBuf;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::ReadBuf;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Replay {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    piece: Bytes,
    _player: AbortOnDropHandle<()>,
}

impl Replay {
    pub async fn open(path: PathBuf, speed: f64) -> Result<Self> {
        let shown = path.display().to_string();
        let reader = spawn_blocking(move || EventReader::whole(&path))
            .await
            .map_err(io::Error::from)
            .flatten()
            .map_err(|error| {
                Code::DeviceOffline
                    .because(format!("{shown} cannot be replayed ({error}). Name a log's folder, or its jsonl export."))
            })?;
        let (sender, pieces) = mpsc::channel(4);
        let player = tokio::spawn(async move {
            if let Err(error) = play(reader, speed, &sender).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(Self { pieces, piece: Bytes::new(), _player: AbortOnDropHandle::new(player) })
    }
}

async fn play(mut reader: EventReader, speed: f64, pieces: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    let (mut due, mut last_us) = (Instant::now(), u64::MAX);
    loop {
        let (page, start): (io::Result<_>, u64);
        start = reader.cursor;
        (page, reader) = spawn_blocking(move || (reader.page(64 << 10), reader)).await?;
        let page = page?;
        if reader.cursor == start {
            return Ok(());
        }
        for arrival in page.iter().flat_map(|event| event.arrivals()) {
            due += Duration::from_micros(arrival.mono_us.saturating_sub(last_us)).min(LONGEST_PAUSE).div_f64(speed);
            last_us = arrival.mono_us;
            sleep_until(due).await;
            pieces.send(Ok(arrival.received().cloned().unwrap_or_default())).await.map_err(io::Error::other)?;
        }
    }
}

impl Transport for Replay {
    fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.piece.is_empty() {
            // At the end of the log the board falls silent, and stays plugged in.
            let Some(piece) = ready!(self.pieces.poll_recv(context)) else { return Poll::Pending };
            self.piece = piece?;
        }
        buffer.put_slice(&self.piece.split_to(self.piece.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }
}
