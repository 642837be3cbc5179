//! Reaches a running broker: the local one through its socket, or a remote one by its URL.

use crate::config::{Invalid, LEASE_VARIABLE, Source, is_loopback, variable};
use crate::state_dir::{Socket, StateDir};
use crate::tools::Access;
use anyhow::{Context, Result, anyhow};
use clap::Args;

use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;

use std::time::Duration;

/// Beyond the longest that a tool may wait.
const SILENCE: Duration = Duration::from_secs(3700);

const LOST: &str = "the answer was lost, so a write may or may not have happened";

#[derive(Args)]
pub struct Remote {
    /// A remote broker, such as https://lab.example. Its token is taken from DUTBROKER_TOKEN
    #[arg(long, global = true)]
    url: Option<Url>,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// What to tell someone whose broker does not answer.
    absent: String,
    _state: Option<StateDir>,
}

impl Remote {
    pub fn is_given(&self) -> bool {
        self.url.is_some()
    }

    pub fn connect(&self, source: impl FnOnce() -> Result<Source, Invalid>) -> Result<Client> {
        let builder = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(SILENCE);
        // A call must never be sent twice, nor its token anywhere else.
        let builder = builder.retry(reqwest::retry::never()).redirect(reqwest::redirect::Policy::none());
        // Loading the system's certificates takes longer than a call.
        let plain = |builder: reqwest::ClientBuilder| builder.no_proxy().tls_certs_only([]);
        let Some(base) = self.url.clone() else {
            let folder = source()?.state_dir()?;
            let absent = format!(
                "no broker is running in {}. Start one with `dutbroker serve`, or name its --config",
                folder.display()
            );
            let state = StateDir::open(&folder).map_err(|_| anyhow!("{absent}"))?;
            let http = plain(builder).unix_socket(state.socket(Socket::Api)).build()?;
            return Ok(Client { http, base: "http://localhost".parse()?, token: None, absent, _state: Some(state) });
        };

        let http = match base.scheme() {
            "https" => builder,
            "http" if base.host_str().is_some_and(is_loopback) => plain(builder),
            _ => {
                return Err(Invalid(
                    "--url must be https://, or http:// on loopback, so that the token stays secret".into(),
                )
                .into());
            }
        };
        let token = std::env::var("DUTBROKER_TOKEN").ok().map(|token| token.trim().to_owned());
        let absent = format!("no broker answers at {}. Check the URL", base.origin().ascii_serialization());
        Ok(Client { http: http.build()?, base, token, absent, _state: None })
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| match error.is_connect() {
            true => anyhow!("{} ({})", self.absent, anyhow!(error).root_cause()),
            false => anyhow!(error.without_url()).context(LOST),
        })
    }

    /// The whole answer, whether it reports success or failure.
    pub async fn call(&self, tool: &str, arguments: String) -> Result<Value> {
        envelope(
            self.send(self.request(Method::POST, &["api", "tools", tool]).body(with_lease(tool, arguments))).await?,
        )
        .await
    }

    pub async fn stream(&self, tool: &str, arguments: String) -> Result<Stream> {
        let request = self
            .request(Method::POST, &["api", "tools", tool])
            .header("accept", crate::http::NDJSON)
            .body(with_lease(tool, arguments));
        Ok(Stream { response: self.send(request).await?, unread: Vec::new() })
    }

    /// The `data` of a route under `/api` that is no tool.
    pub async fn post(&self, route: &str) -> Result<Value> {
        data(envelope(self.send(self.request(Method::POST, &["api", route])).await?).await?)
    }

    /// The `data` of a call that must succeed.
    pub async fn data(&self, tool: &str, arguments: Value) -> Result<Value> {
        data(self.call(tool, arguments.to_string()).await?)
    }
}

/// Under `dutbroker lease`, a call that changes a device gets that lease unless it has one.
fn with_lease(name: &str, arguments: String) -> String {
    let leased = || {
        let handle = variable(LEASE_VARIABLE)?;
        crate::tools::all()
            .iter()
            .find(|tool| tool.name == name)
            .filter(|tool| tool.access.may_change() || tool.access == Access::Delegate)?;
        let mut arguments: Value = serde_json::from_str(arguments.trim_start_matches('\u{feff}')).ok()?;
        arguments.as_object_mut()?.entry("lease").or_insert(handle.into());
        Some(arguments.to_string())
    };
    leased().unwrap_or(arguments)
}

/// A call's updates, and then its answer. Dropping it cancels the call.
pub struct Stream {
    response: Response,
    unread: Vec<u8>,
}

impl Stream {
    /// `{"update": …}`, or the answer.
    pub async fn next(&mut self) -> Result<Value> {
        let mut searched = 0;
        let length = loop {
            if let Some(newline) = memchr::memchr(b'\n', &self.unread[searched..]) {
                break searched + newline + 1;
            }
            searched = self.unread.len();
            match self.response.chunk().await.context(LOST)? {
                Some(piece) => self.unread.extend(piece),
                None => break searched,
            }
        };
        let line = serde_json::from_slice::<Value>(self.unread.drain(..length).as_slice()).ok();
        line.filter(|line| line["ok"].is_boolean() || line["update"].is_object())
            .ok_or_else(|| not_a_broker(self.response.status()))
    }

    /// Shows each update to `show`, and returns the answer.
    pub async fn finish(mut self, mut show: impl FnMut(Value) -> Result<()>) -> Result<Value> {
        loop {
            match self.next().await? {
                mut line if line["update"].is_object() => show(line["update"].take())?,
                answer => return Ok(answer),
            }
        }
    }
}

fn not_a_broker(status: reqwest::StatusCode) -> anyhow::Error {
    anyhow!("the answer ({status}) is not a broker's. Check the URL; a write may or may not have happened")
}

pub async fn envelope(response: Response) -> Result<Value> {
    let status = response.status();
    let answer = response.json::<Value>().await.ok().filter(|answer| answer["ok"].is_boolean());
    answer.ok_or_else(|| not_a_broker(status))
}

pub fn data(envelope: Value) -> Result<Value> {
    Ok(crate::gate::Answer { envelope, jpeg: None }.into_data()?)
}
