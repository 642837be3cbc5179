//! How to reach NATS.

use crate::gate::Role;
use async_nats::{ConnectOptions, Event, ServerAddr};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, PartialEq)]
pub enum Credentials {
    None,
    Password(String, String),
    /// The content of a `.creds` file.
    Signed(String),
}

#[derive(Clone, PartialEq)]
pub struct ClusterSettings {
    pub servers: Vec<ServerAddr>,
    /// The most that a caller from another host may be.
    pub role: Role,
    pub credentials: Credentials,
    pub needs_tls: bool,
    pub authority: Option<PathBuf>,
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub replicas: usize,
}

/// Says each trouble once, however often connecting fails.
fn report(event: Event) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    if std::mem::replace(&mut *LAST.lock(), event.to_string()) == event.to_string() {
        return;
    }
    match event {
        Event::Connected => tracing::info!("NATS is connected."),
        trouble => tracing::warn!("NATS: {trouble}. This host's own devices work as ever."),
    }
}

impl ClusterSettings {
    pub fn options(&self, host: &str) -> std::io::Result<ConnectOptions> {
        let mut options = match &self.credentials {
            Credentials::None => ConnectOptions::new(),
            Credentials::Password(user, password) => {
                ConnectOptions::with_user_and_password(user.clone(), password.clone())
            }
            Credentials::Signed(file) => ConnectOptions::with_credentials(file)?,
        };
        if let Some(authority) = self.authority.clone() {
            options = options.add_root_certificates(authority);
        }
        if let Some((certificate, key)) = self.certificate.clone() {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(options
            .name(format!("dutbroker {host}"))
            .custom_inbox_prefix(format!("_INBOX.{host}"))
            .require_tls(self.needs_tls)
            // Only the listed servers have been checked against the credentials.
            .ignore_discovered_servers()
            .ping_interval(Duration::from_secs(3))
            .subscription_capacity(16 << 10)
            .reconnect_delay_callback(|attempts| Duration::from_millis(100 * attempts.saturating_sub(1).min(10) as u64))
            .event_callback(async |event| report(event)))
    }
}
