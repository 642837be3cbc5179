//! `[cluster]`.

use super::{Invalid, Source, is_loopback, read_text};
use crate::cluster::{ClusterSettings, Credentials};
use crate::gate::Role;
use async_nats::ServerAddr;
use dutbroker_actors::directory::is_valid_name;
use serde::Deserialize;

use std::path::PathBuf;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterEntry {
    nats: Spanned<String>,
    host: Option<Spanned<String>>,
    role: Option<Role>,
    user: Option<String>,
    password_file: Option<Spanned<PathBuf>>,
    credentials_file: Option<Spanned<PathBuf>>,
    tls: Option<bool>,
    tls_ca: Option<Spanned<PathBuf>>,
    tls_cert: Option<Spanned<PathBuf>>,
    tls_key: Option<Spanned<PathBuf>>,
    replicas: Option<Spanned<u32>>,
}

impl Source {
    pub fn host(&self) -> Result<String, Invalid> {
        let machine = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let machine = machine.split('.').next().unwrap_or_default();
        let Some(cluster) = &self.file.cluster else { return Ok(machine.into()) };
        let name = cluster.host.clone().unwrap_or(Spanned::new(cluster.nats.span(), machine.into()));
        match is_valid_name(name.get_ref()) && !name.get_ref().contains('.') {
            true => Ok(name.into_inner()),
            false => Err(self.error(&name, "`host` takes up to 63 lower-case letters, digits, `_` and `-`")),
        }
    }

    fn credentials(&self, entry: &ClusterEntry) -> Result<Credentials, Invalid> {
        match (&entry.user, &entry.password_file, &entry.credentials_file) {
            (None, None, None) => Ok(Credentials::None),
            (Some(user), Some(file), None) => Ok(Credentials::Password(user.clone(), self.secret(file)?)),
            (None, None, Some(file)) => {
                let text = read_text(&self.locate(file.get_ref())).map_err(|problem| self.error(file, problem))?;
                async_nats::ConnectOptions::with_credentials(&text).map_err(|error| self.error(file, error))?;
                Ok(Credentials::Signed(text))
            }
            _ => Err(self.error(&entry.nats, "give NATS either `user` and `password_file`, or `credentials_file`")),
        }
    }

    pub fn cluster(&self) -> Result<Option<ClusterSettings>, Invalid> {
        let Some(entry) = &self.file.cluster else { return Ok(None) };
        let refuse = |message: &str| self.error(&entry.nats, message);
        let servers = entry.nats.get_ref().split(',').map(|url| url.trim().parse::<ServerAddr>().ok());
        let servers: Vec<_> =
            Option::from_iter(servers.map(|server| server.filter(|server| !server.is_websocket())))
                .ok_or_else(|| refuse("`nats` must be nats://HOST:PORT or tls://HOST:PORT, or several with commas"))?;
        let (credentials, is_local) =
            (self.credentials(entry)?, servers.iter().all(|server| is_loopback(server.host())));
        let certificate = self.certificate(&entry.tls_cert, &entry.tls_key)?.map(|identity| identity.paths);
        if servers.iter().any(ServerAddr::has_user_pass) {
            return Err(refuse("keep secrets out of `nats`; use `user` and `password_file`"));
        } else if !is_local && credentials == Credentials::None && certificate.is_none() {
            return Err(refuse(
                "a NATS server beyond loopback needs credentials, or anyone who reaches it could drive the devices. \
                 Give `user` and `password_file`, `credentials_file`, or `tls_cert` and `tls_key`",
            ));
        }
        entry.tls_ca.iter().try_for_each(|file| self.certificates(file).map(drop))?;
        Ok(Some(ClusterSettings {
            needs_tls: entry.tls.unwrap_or(!is_local || entry.tls_ca.is_some() || certificate.is_some()),
            role: entry.role.unwrap_or(Role::Operator),
            authority: entry.tls_ca.as_ref().map(|file| self.locate(file.get_ref())),
            replicas: self.within("replicas", &entry.replicas, 1..=5)?.unwrap_or(1) as usize,
            servers,
            credentials,
            certificate,
        }))
    }
}
