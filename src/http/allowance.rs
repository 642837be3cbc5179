//! Bounds the memory that one principal's unfinished requests and unread answers take.

use super::{App, as_json};
use crate::gate::{Caller, LARGEST_REQUEST};
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use dutbroker_actors::Code;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const ALLOWANCE: usize = 128 << 20;
/// A body up to this size is not counted, so a caller who is over the allowance can still make small calls.
const SMALL: usize = 32 << 10;

#[derive(Default)]
pub struct Allowances(Mutex<HashMap<String, Arc<Semaphore>>>);

impl Allowances {
    fn take(&self, caller: &Caller, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let allowance =
            self.0.lock().entry(caller.principal.clone()).or_insert_with(|| Semaphore::new(ALLOWANCE).into()).clone();
        allowance.try_acquire_many_owned(if bytes > SMALL { bytes.min(ALLOWANCE) as u32 } else { 0 }).ok()
    }
}

struct Counted {
    bytes: Bytes,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn meter(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let Some(caller) = request.extensions().get::<Arc<Caller>>().cloned() else { return next.run(request).await };
    let refuse = |what: &str, effect: &str| {
        let message = format!(
            "{} has 128 MiB of large requests and unread answers under way, so {what}. Let them finish.",
            caller.principal
        );
        let error = Code::RateLimited.because(message).with("effect", effect);
        as_json(StatusCode::TOO_MANY_REQUESTS, &app.gate.refuse(&caller, "(large body)", error).envelope)
    };
    let length =
        request.body().size_hint().upper().map_or(LARGEST_REQUEST, |length| (length as usize).min(LARGEST_REQUEST));
    let Some(_share) = app.allowances.take(&caller, length) else { return refuse("this call was not made", "none") };
    let (parts, body) = next.run(request).await.into_parts();
    let Some(length) = body.size_hint().exact().filter(|length| *length > SMALL as u64) else {
        return Response::from_parts(parts, body);
    };
    match app.allowances.take(&caller, length as usize).zip(axum::body::to_bytes(body, usize::MAX).await.ok()) {
        Some((_share, bytes)) => Response::from_parts(parts, Body::from(Bytes::from_owner(Counted { bytes, _share }))),
        None => {
            let mut response = refuse("this call's answer was dropped", "maybe");
            // The call was made, and some clients repeat one that gets 429.
            *response.status_mut() = StatusCode::OK;
            response
        }
    }
}
