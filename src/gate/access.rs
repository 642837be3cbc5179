//! Who is calling, and what they may do.

use crate::cluster::Card;
use crate::config::{Overrides, Settings};
use dutbroker_actors::directory::Handle;
use dutbroker_actors::events::ActorKind;
use dutbroker_actors::{Code, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

/// Whoever has `state_dir/token`, or reaches a local socket.
pub const OWNER: &str = "owner";
/// Everyone, under `auth = "none"`.
pub const ANONYMOUS: &str = "anonymous";

/// Every client of an export.
pub const RFC2217: &str = "rfc2217";
/// No token may have one of these names.
pub const OWN_NAMES: [&str; 3] = [OWNER, ANONYMOUS, RFC2217];

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Viewer,
    Operator,
    Admin,
}

/// Globs of names, each on any host unless it has `@host`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct DeviceList(Arc<(Vec<String>, GlobSet)>);

impl DeviceList {
    pub fn new(globs: &[String]) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            let (name, host) = crate::cluster::split(glob);
            set.add(GlobBuilder::new(&format!("{name}@{}", host.unwrap_or("*"))).case_insensitive(true).build()?);
        }
        Ok(Self((globs.into(), set.build()?).into()))
    }

    pub fn has(&self, name: &str, host: &str) -> bool {
        self.0.1.is_match(format!("{name}@{host}"))
    }
}

impl TryFrom<Vec<String>> for DeviceList {
    type Error = globset::Error;

    fn try_from(globs: Vec<String>) -> Result<Self, Self::Error> {
        Self::new(&globs)
    }
}

impl From<DeviceList> for Vec<String> {
    fn from(list: DeviceList) -> Self {
        list.0.0.clone()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    #[serde(with = "hex")]
    pub digest: [u8; 32],
    pub role: Role,
    pub devices: Option<DeviceList>,
}

impl Token {
    pub fn new(name: &str, secret: &str, role: Role, devices: Option<DeviceList>) -> Self {
        Self { name: name.into(), digest: Sha256::digest(secret).into(), role, devices }
    }

    /// Takes the same time wherever `secret` differs.
    pub fn find<'a>(mut tokens: impl Iterator<Item = &'a Self>, secret: &str) -> Option<&'a Self> {
        let digest = Sha256::digest(secret);
        tokens.find(|token| token.digest.ct_eq(&digest).into())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    McpStdio,
    McpHttp,
    Api,
    Cli,
    Rfc2217,
    Task,
    Console,
}

impl Via {
    pub fn name(self) -> &'static str {
        ["mcp-stdio", "mcp-http", "api", "cli", "rfc2217", "task", "console"][self as usize]
    }

    pub fn actor(self) -> ActorKind {
        match self {
            Self::McpStdio | Self::McpHttp => ActorKind::Model,
            Self::Task => ActorKind::Task,
            _ => ActorKind::User,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Caller {
    pub principal: String,
    pub role: Role,
    pub via: Via,
    /// What the caller calls itself. It grants nothing.
    pub claim: Option<String>,
    /// Not 0 where the transport tells one client of a principal from another.
    pub connection: u64,
    /// What a local connection asked for.
    pub overrides: Overrides,
    /// Is cancelled when the token that it came with may no longer be what it was.
    #[serde(skip)]
    pub outdated: CancellationToken,
    /// Its calls are about this host alone.
    #[serde(skip)]
    pub confined: bool,
    #[serde(skip)]
    pub forwarded_by: Option<String>,
    /// The id that the forwarding host gave the call.
    pub call_id: Option<String>,
    /// The handle that all hosts give their parts of one lease.
    pub lease_handle: Option<String>,
    devices: Option<DeviceList>,
}

impl Caller {
    pub fn new(principal: &str, role: Role, via: Via) -> Self {
        Self {
            principal: principal.into(),
            role,
            via,
            claim: None,
            connection: 0,
            overrides: Overrides::default(),
            outdated: CancellationToken::new(),
            confined: matches!(via, Via::Task | Via::Rfc2217),
            forwarded_by: None,
            call_id: None,
            lease_handle: None,
            devices: None,
        }
    }

    pub fn with_token(token: &Token, via: Via) -> Self {
        Self { devices: token.devices.clone(), ..Self::new(&token.name, token.role, via) }
    }

    pub fn sees_every_device(&self) -> bool {
        self.devices.is_none()
    }

    pub fn confined(&self) -> Self {
        Self { confined: true, ..self.clone() }
    }

    /// As another host is to see it, with only the phones that this one allows.
    pub fn abroad(&self, settings: &Settings, call_id: String) -> Self {
        let mut caller = Self { call_id: Some(call_id), ..self.clone() };
        if let Some(allowed) = &settings.allowed_serials {
            caller
                .overrides
                .allowed_serials
                .get_or_insert_with(|| allowed.clone())
                .retain(|entry| allowed.contains(entry));
        }
        caller
    }

    pub fn arrive_from(&mut self, host: &str, highest: Role) {
        (self.confined, self.forwarded_by, self.role) = (true, Some(host.into()), self.role.min(highest));
        self.overrides.allow_write.take_if(|allowed| *allowed);
    }

    /// The broker's own user, at its command line.
    pub fn is_at_the_host(&self) -> bool {
        self.via == Via::Cli && self.forwarded_by.is_none()
    }

    pub fn may_name(&self, name: &str, host: &str) -> bool {
        self.devices.as_ref().is_none_or(|devices| devices.has(name, host))
    }

    fn may_have_phone(&self, settings: &Settings, name: &str, serial: &str) -> bool {
        let mut lists = [&settings.allowed_serials, &self.overrides.allowed_serials].into_iter().flatten();
        lists.all(|list| list.iter().any(|entry| entry == name || entry == serial))
    }

    pub fn may_use(&self, settings: &Settings, handle: &Handle) -> bool {
        let is_free =
            self.devices.is_none() && settings.allowed_serials.is_none() && self.overrides.allowed_serials.is_none();
        is_free || self.may_choose(settings, &Card::of(handle, &settings.host))
    }

    pub fn may_choose(&self, settings: &Settings, card: &Card) -> bool {
        self.may_name(&card.name, &card.host)
            && card.serial.as_ref().is_none_or(|serial| self.may_have_phone(settings, &card.name, serial))
            && card.members.iter().all(|member| self.may_choose(settings, member))
    }

    pub fn check_operator(&self) -> Result<()> {
        if self.role >= Role::Operator {
            return Ok(());
        }
        let message = match &self.forwarded_by {
            Some(_) => {
                "The device's host takes callers from other hosts as viewers. Its owner can set `cluster.role`.".into()
            }
            None => {
                format!("The token {} is a viewer's, and changes nothing. Ask for an operator's token.", self.principal)
            }
        };
        Err(Code::WriteDisabled.because(message))
    }

    /// The role and the write permission together.
    pub fn check_may_change(&self, settings: &Settings) -> Result<()> {
        self.check_operator()?;
        self.check_write_permission(settings)
    }

    pub fn check_admin(&self) -> Result<()> {
        let remedy =
            if self.forwarded_by.is_some() { "Do it on that host, or set its `cluster.role`." } else { "Ask one." };
        let refusal = || Code::DeviceNotAllowed.because("Only an admin may do that.").and(remedy);
        (self.role == Role::Admin).then_some(()).ok_or_else(refusal)
    }

    /// The broker's own log names every device and every caller.
    pub fn may_read_broker_log(&self) -> bool {
        self.role == Role::Admin && self.sees_every_device()
    }

    pub fn check_write_permission(&self, settings: &Settings) -> Result<()> {
        Err(Code::WriteDisabled.because(match (settings.allow_write, self.overrides.allow_write) {
            (Some(false), _) => "The broker is read-only, whatever a client asks. Its owner can set `allow_write = true` in its config.",
            (_, Some(false)) => "This connection is read-only. Start it without MCP_ALLOW_WRITE=0.",
            (None, None) if self.forwarded_by.is_some() => "The device's host is read-only. Its owner can set `allow_write = true` in its config.",
(None, None) if self.via == Via::McpStdio => "This connection is read-only. Its user can start it as `dutbroker mcp --allow-write`.",
            (None, None) => "The broker is read-only. Its owner can set `allow_write = true`, or run `dutbroker serve --allow-write`.",
            _ => return Ok(()),
        }))
    }
}
