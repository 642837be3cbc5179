//! The config once it has been checked, its secrets read and its overrides applied.

use super::overrides::{self, QUALITIES, TREE_SIZES, WIDTHS};
use super::{Auth, Invalid, Overrides, Source, Toolset, file};
use crate::gate::{DeviceList, OWN_NAMES, Token};
use dutbroker_actors::phone::ViewSettings;
use dutbroker_actors::registry::FarmSpec;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use toml::Spanned;

const DEFAULT_LISTEN: &str = "127.0.0.1:8033";

pub struct Config {
    pub state_dir: PathBuf,
    pub farm: FarmSpec,
    pub settings: Settings,
}

/// What the gate and the front ends go by.
pub struct Settings {
    /// What answers call this broker's machine.
    pub host: std::sync::Arc<str>,
    pub cluster: Option<crate::cluster::ClusterSettings>,
    /// `None` leaves it to each local connection.
    pub allow_write: Option<bool>,
    pub allowed_serials: Option<Vec<String>>,
    pub toolsets: Vec<Toolset>,
    pub http: HttpSettings,
    pub tokens: Vec<Token>,
    pub view: ViewSettings,
    pub files_dir: PathBuf,
    pub tasks: Vec<crate::tasks::TaskSpec>,
    pub guards: Vec<crate::gate::Guard>,
    pub webhooks: Vec<crate::webhooks::Webhook>,
    /// Where each exported port listens.
    pub exports: Vec<(SocketAddr, String)>,
    /// To be kept out of recorded arguments.
    pub passwords: Vec<String>,
}

pub struct HttpSettings {
    pub listen: SocketAddr,
    /// The file or a variable names an address.
    pub configured: bool,
    pub auth: Auth,
    pub tls: Option<tokio_rustls::TlsAcceptor>,
    pub tls_proxy: bool,
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

impl HttpSettings {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Where a browser finds a broker that listens on `bound`.
    pub fn url(&self, bound: SocketAddr) -> String {
        let scheme = self.scheme();
        match self.hosts.first() {
            Some(name) if self.tls_proxy => format!("https://{name}"),
            Some(name) if self.tls.is_some() && !name.contains(':') => format!("https://{name}:{}", bound.port()),
            _ if bound.ip().is_unspecified() => format!("{scheme}://localhost:{}", bound.port()),
            _ => format!("{scheme}://{bound}"),
        }
    }
}

impl Source {
    pub fn resolve(&self, overrides: &Overrides) -> Result<Config, Invalid> {
        let (file, farm) = (&self.file, self.farm()?);
        let view = ViewSettings {
            width: self.within("width", &file.screen.width, WIDTHS)?.unwrap_or(540),
            jpeg_quality: self.within("jpeg_quality", &file.screen.jpeg_quality, QUALITIES)?.unwrap_or(70) as u8,
            tree_max: self.within("tree_max", &file.screen.tree_max, TREE_SIZES)?.unwrap_or(20_000) as usize,
        };
        let mut passwords: Vec<String> =
            farm.uarts.iter().filter_map(|uart| uart.login.as_ref()?.password.clone()).collect();
        passwords.sort();
        passwords.dedup();
        let settings = Settings {
            host: self.host()?.into(),
            cluster: self.cluster()?,
            allow_write: overrides.allow_write.or(file.allow_write),
            allowed_serials: overrides.allowed_serials.clone(),
            toolsets: file.toolsets.clone().unwrap_or_else(|| vec![Toolset::Serial, Toolset::Phone, Toolset::Farm]),
            http: self.http()?,
            tokens: self.tokens()?,
            view: overrides.view(view),
            files_dir: file.files_dir.as_deref().map_or(self.state_dir()?.join("files"), |path| self.locate(path)),
            exports: self.exports()?,
            tasks: self.tasks()?,
            guards: self.guards()?,
            webhooks: self.webhooks()?,
            passwords,
        };
        Ok(Config { state_dir: self.state_dir()?, farm, settings })
    }

    pub(super) fn within(
        &self,
        key: &str,
        value: &Option<Spanned<u32>>,
        range: RangeInclusive<u32>,
    ) -> Result<Option<u32>, Invalid> {
        match value {
            Some(value) if !range.contains(value.get_ref()) => {
                Err(self.error(value, format!("`{key}` must be from {} to {}", range.start(), range.end())))
            }
            _ => Ok(value.as_ref().map(|value| *value.get_ref())),
        }
    }

    fn http(&self) -> Result<HttpSettings, Invalid> {
        let http = &self.file.http;
        let written = http.listen.clone().unwrap_or_else(|| Spanned::new(0..0, DEFAULT_LISTEN.into()));
        let mut listen = first_address(written.get_ref().as_str()).ok_or_else(|| {
            self.error(&written, format!("`listen` must be an address and port, such as {DEFAULT_LISTEN:?}"))
        })?;
        let (host, port) = (overrides::variable("MCP_HTTP_HOST"), overrides::number("MCP_HTTP_PORT", 0..=65535)?);
        listen.set_port(port.map_or(listen.port(), |port| port as u16));
        if let Some(host) = &host {
            let address = first_address((host.trim_matches(['[', ']']), listen.port()));
            listen = address
                .ok_or_else(|| Invalid(format!("MCP_HTTP_HOST is `{host}`; it must be an address of this host")))?;
        }
        let local = listen.ip().is_loopback();
        if let Some(auth) =
            http.auth.as_ref().filter(|auth| *auth.get_ref() == Auth::None && (!local || http.tls_proxy))
        {
            return Err(self.error(auth, "auth = \"none\" is accepted only on loopback, with no proxy; remove it"));
        }
        let tls = self.certificate(&http.tls_cert, &http.tls_key)?.map(|identity| identity.server.into());
        if !local && !http.tls_proxy && tls.is_none() {
            let message = format!(
                "listening on {listen} would send tokens over the network in the clear. Listen on loopback, \
                 set `tls_cert` and `tls_key` under [http], or put a TLS proxy in front and say so with `tls_proxy = true`"
            );
            return Err(if host.is_some() {
                Invalid(format!("MCP_HTTP_HOST: {message}"))
            } else {
                self.error(&written, message)
            });
        }
        Ok(HttpSettings {
            listen,
            configured: http.listen.is_some() || host.is_some() || port.is_some(),
            auth: http.auth.as_ref().map_or(Auth::Token, |auth| *auth.get_ref()),
            tls,
            tls_proxy: http.tls_proxy,
            hosts: http.hosts.clone(),
            origins: http.origins.clone(),
        })
    }

    fn exports(&self) -> Result<Vec<(SocketAddr, String)>, Invalid> {
        let mut exports: Vec<(SocketAddr, String)> = Vec::new();
        for (listen, name) in self.file.uart.iter().filter_map(|uart| Some((uart.rfc2217_listen.as_ref()?, &uart.name)))
        {
            let address = first_address(listen.get_ref().as_str()).filter(|address| address.ip().is_loopback()).ok_or_else(|| {
                self.error(listen, "RFC 2217 has no authentication, so `rfc2217_listen` must be on loopback, such as \"127.0.0.1:7001\"")
            })?;
            if let Some((_, other)) = exports.iter().find(|(taken, _)| *taken == address) {
                return Err(self.error(listen, format!("{other} is exported there already; choose another port")));
            }
            exports.push((address, name.to_string()));
        }
        Ok(exports)
    }

    fn tokens(&self) -> Result<Vec<Token>, Invalid> {
        self.check_names(self.file.token.iter().map(|token| &token.name))?;
        let mut tokens: Vec<Token> = Vec::new();
        for entry in &self.file.token {
            let token = self.token(entry)?;
            if let Some(twin) = tokens.iter().find(|earlier| earlier.digest == token.digest) {
                return Err(
                    self.error(&entry.token_file, format!("it is the same token as {}'s; make a new one", twin.name))
                );
            }
            tokens.push(token);
        }
        Ok(tokens)
    }

    fn token(&self, file::Token { name, token_file, role, devices }: &file::Token) -> Result<Token, Invalid> {
        if OWN_NAMES.contains(&name.get_ref().as_str()) {
            return Err(self.error(name, format!("the name {name} is the broker's own; choose another")));
        }
        let secret = self.secret(token_file)?;
        if !secret.trim().bytes().all(|byte| byte.is_ascii_graphic()) || secret.trim().is_empty() {
            return Err(
                self.error(token_file, "a token must be ASCII without spaces; make one with `openssl rand -hex 32`")
            );
        }
        let devices =
            devices.as_ref().map(|globs| DeviceList::new(globs.get_ref()).map_err(|error| self.error(globs, error)));
        Ok(Token::new(name.get_ref(), secret.trim(), *role, devices.transpose()?))
    }
}

fn first_address(address: impl ToSocketAddrs) -> Option<SocketAddr> {
    address.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}
