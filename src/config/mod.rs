//! The config file and the variables that override it.

mod automation;
mod boards;
mod cluster;
mod devices;
mod file;
mod overrides;
mod phones;
mod resolve;
mod source;
mod tls;

pub use file::{Auth, Toolset};
pub use overrides::{CONNECTION_VARIABLES, LEASE_VARIABLE, Overrides, variable};
pub use phones::user_agent_jar;
pub use resolve::{Config, HttpSettings, Settings};
pub use source::{Source, read_secret, read_text, user_state_dir};

/// Of a URL's host, without asking DNS.
pub fn is_loopback(host: &str) -> bool {
    let is_address = host.trim_matches(['[', ']']).parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
    is_address || host.eq_ignore_ascii_case("localhost")
}

/// A mistake in the config or the command line, which exits with 2.
#[derive(Debug)]
pub struct Invalid(pub String);

impl std::fmt::Display for Invalid {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}
