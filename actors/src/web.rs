//! The HTTP client for power switches and webhooks. It never repeats a request or follows a redirect.

use reqwest::{Client, ClientBuilder, Url};
use std::sync::LazyLock;
use std::time::Duration;

pub const DEADLINE: Duration = Duration::from_secs(10);

fn build(builder: ClientBuilder) -> Result<Client, String> {
    let builder = builder.timeout(DEADLINE).retry(reqwest::retry::never()).redirect(reqwest::redirect::Policy::none());
    builder.pool_max_idle_per_host(0).build().map_err(|error| error.to_string())
}

/// Plain HTTP is for the lab's own network, so it takes no proxy. Certificates are loaded only if they are needed.
pub fn client_for(url: &Url) -> Result<Client, String> {
    static PLAIN: LazyLock<Result<Client, String>> =
        LazyLock::new(|| build(Client::builder().no_proxy().tls_certs_only([])));
    static SECURE: LazyLock<Result<Client, String>> = LazyLock::new(|| build(Client::builder()));
    if url.scheme() == "https" { &SECURE } else { &PLAIN }.as_ref().cloned().map_err(String::clone)
}
