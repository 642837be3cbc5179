//! How a browser gets in. It trades a token, or the code of a link, for a pass, so that it never keeps a token.
//!
//! A pass is signed with the digest of its token. It outlives a restart, and dies with the token.

use super::{App, as_json};
use crate::gate::{ANONYMOUS, Answer, Caller, OWNER, Role, Token, Via};
use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use dutbroker_actors::Code;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::Sha256;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PASS_LIFE_S: i64 = 7 * 24 * 3600;
const CODE_LIFE: Duration = Duration::from_secs(15 * 60);
const MOST_CODES: usize = 16;

fn signature(token: &Token, expiry: i64) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(&token.digest).expect("HMAC takes a key of any length");
    mac.chain_update(format!("dutbroker pass {expiry}"))
}

fn issue(token: &Token) -> String {
    let expiry = Timestamp::now().as_second() + PASS_LIFE_S;
    format!("pass.{expiry}.{}.{}", hex::encode(signature(token, expiry).finalize().into_bytes()), token.name)
}

/// The token that a pass stands for.
pub fn honour<'a>(mut tokens: impl Iterator<Item = &'a Token>, pass: &str) -> Option<&'a Token> {
    let (expiry, rest) = pass.strip_prefix("pass.")?.split_once('.')?;
    let (expiry, (signed, name)) = (expiry.parse().ok()?, rest.split_once('.')?);
    let token = tokens.find(|token| token.name == name)?;
    let is_signed = signature(token, expiry).verify_slice(&hex::decode(signed).ok()?).is_ok();
    (is_signed && expiry > Timestamp::now().as_second()).then_some(token)
}

/// Links that sign the owner in, each once.
#[derive(Default)]
pub struct Links {
    /// The console's, if the broker has an HTTP port.
    pub address: Option<String>,
    codes: Mutex<VecDeque<(Instant, Token)>>,
}

impl Links {
    pub fn to(address: Option<String>) -> Self {
        Self { address, ..Self::default() }
    }

    /// The code is in the fragment, which a browser sends to nobody.
    pub fn create(&self) -> Option<String> {
        let (address, code, mut codes) = (self.address.as_ref()?, dutbroker_actors::random_id(16), self.codes.lock());
        codes.push_front((Instant::now(), Token::new(OWNER, &code, Role::Admin, None)));
        codes.truncate(MOST_CODES);
        Some(format!("{address}/#code={code}"))
    }

    fn redeem(&self, code: &str) -> bool {
        let mut codes = self.codes.lock();
        let digest = Token::find(codes.iter().map(|(_, code)| code), code).map(|code| code.digest);
        let found =
            codes.iter().position(|(_, code)| Some(code.digest) == digest).and_then(|index| codes.remove(index));
        found.is_some_and(|(made, _)| made.elapsed() < CODE_LIFE)
    }
}

pub async fn sign_in(State(app): State<Arc<App>>, body: Body) -> Result<Response, Response> {
    const WHAT: &str = "sign in";
    let stranger = Caller::new(ANONYMOUS, Role::Viewer, Via::Console);
    let body = tokio::time::timeout(super::BODY_DEADLINE, axum::body::to_bytes(body, 8 << 10)).await;
    let request: Value =
        body.ok().and_then(Result::ok).and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or_default();
    let tokens = app.gate.tokens();
    let (token, refusal) = match request["code"].as_str() {
        Some(code) => (
            tokens.iter().find(|token| token.name == OWNER).filter(|_| app.links.redeem(code)),
            "That link has been used, or is over 15 minutes old. `dutbroker link` prints a new one.",
        ),
        None => (
            Token::find(tokens.iter(), request["token"].as_str().unwrap_or_default().trim()),
            "That token is unknown. The owner's is in state_dir/token.",
        ),
    };
    let token = token.ok_or_else(|| {
        as_json(
            StatusCode::UNAUTHORIZED,
            &app.gate.refuse(&stranger, WHAT, Code::Unauthorized.because(refusal)).envelope,
        )
    })?;
    app.gate.note(&Caller::with_token(token, Via::Console), WHAT, None, None);
    Ok(as_json(StatusCode::OK, &json!({"ok": true, "data": {"pass": issue(token)}})))
}

/// Says whether the request's credentials are good, which a browser cannot learn from a refused WebSocket.
pub async fn whoami(Extension(caller): Extension<Arc<Caller>>) -> Response {
    as_json(StatusCode::OK, &json!({"ok": true, "data": {"principal": caller.principal, "role": caller.role}}))
}

/// Does what only the broker's own user may ask for, on its socket.
fn for_the_host(
    app: &App,
    caller: &Caller,
    what: &str,
    act: impl FnOnce() -> dutbroker_actors::Result<Value>,
) -> Response {
    let refusal = || Code::DeviceNotAllowed.because("That is done only on the broker's host, at its command line.");
    let outcome = if caller.is_at_the_host() { act() } else { Err(refusal()) };
    app.gate.note(caller, what, None, outcome.as_ref().err().map(|error| error.code));
    as_json(StatusCode::OK, &Answer::from(outcome.and_then(crate::tools::Reply::with)).envelope)
}

pub async fn link(State(app): State<Arc<App>>, Extension(caller): Extension<Arc<Caller>>) -> Response {
    let no_port =
        || Code::Unsupported.because("This broker has no HTTP port. Set `http.listen`, or run `dutbroker serve`.");
    for_the_host(&app, &caller, "link", || Ok(json!({"link": app.links.create().ok_or_else(no_port)?})))
}

pub async fn reload_tokens(State(app): State<Arc<App>>, Extension(caller): Extension<Arc<Caller>>) -> Response {
    let reload = || app.keyring.hand_to(&app.gate).map_err(|error| Code::Internal.because(error.to_string()));
    for_the_host(&app, &caller, "reload tokens", || reload().map(|()| json!({})))
}
