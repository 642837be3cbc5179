//! `GET /api/audit/DEVICE?format=…`: a device's history, streamed.

use super::{App, as_json};
use crate::gate::{Answer, Caller, Role};
use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use dutbroker_actors::audit::{BROKER, ExportFormat, export};
use dutbroker_actors::directory::is_valid_name;
use dutbroker_actors::{Code, Result};
use futures_util::stream;
use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, mpsc};

/// Each holds a thread.
static DOWNLOADS: Semaphore = Semaphore::const_new(8);
const STALL: Duration = Duration::from_secs(60);

pub async fn audit(
    State(app): State<Arc<App>>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(device): Path<String>,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    let started = start(&app, &caller, &device, query.get("format").map_or("raw", String::as_str)).await;
    app.gate.note(&caller, "audit export", Some(&device), started.as_ref().err().map(|error| error.code));
    match started {
        Ok(body) => ([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response(),
        Err(error) => {
            let status = match error.code {
                Code::DeviceNotAllowed => StatusCode::FORBIDDEN,
                Code::DeviceNotFound => StatusCode::NOT_FOUND,
                Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::BAD_REQUEST,
            };
            as_json(status, &Answer::from(Err(error)).envelope)
        }
    }
}

async fn start(app: &App, caller: &Caller, device: &str, format: &str) -> Result<Body> {
    let format: ExportFormat = format.parse().map_err(|message: String| Code::InvalidParam.because(message))?;
    let (farm, settings) = (&app.gate.farm, app.gate.settings());
    let handle = farm.directory.get(device);
    let allowed = match &handle {
        Some(handle) => caller.may_use(&settings, handle),
        None if device == BROKER => caller.may_read_broker_log(),
        // Nothing says whether a device that has gone was one of the allowed phones.
        None => {
            caller.may_name(device, &settings.host)
                && (settings.allowed_serials.is_none() || caller.role == Role::Admin)
        }
    };
    if !allowed {
        return Err(
            Code::DeviceNotAllowed.because("That log is not among those that you may read. Ask the broker's owner.")
        );
    }
    // On a failing disk, what is there is still worth having.
    let _ = handle.as_ref().map_or(&farm.journal, |handle| &handle.device().journal).flush().await;
    let folder = Some(farm.store.layout.chain(device))
        .filter(|folder| (is_valid_name(device) || device == BROKER) && folder.is_dir());
    let folder =
        folder.ok_or_else(|| Code::DeviceNotFound.because("There is no log of that name. See `dutbroker list`."))?;
    let place =
        DOWNLOADS.try_acquire().map_err(|_| Code::RateLimited.because("Too many downloads are running. Try later."))?;
    let (sender, mut pieces) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let (_place, mut output) = (place, BufWriter::with_capacity(64 << 10, Pipe(sender)));
        if export(&folder, format, &mut output).and_then(|_| output.flush()).is_ok() {
            let _ = output.get_ref().send(None);
        }
    });
    // Only an explicit end ends the body in good order, so a download that was cut short cannot pass for a whole one.
    let cut_short = || Some(Err(io::Error::other("the export failed")));
    Ok(Body::from_stream(stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|next| next.map_or_else(cut_short, |piece| piece.map(Ok)))
    })))
}

struct Pipe(mpsc::Sender<Option<Vec<u8>>>);

impl Pipe {
    fn send(&self, piece: Option<Vec<u8>>) -> io::Result<()> {
        tokio::runtime::Handle::current()
            .block_on(self.0.send_timeout(piece, STALL))
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Some(bytes.into())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
