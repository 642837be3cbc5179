//! Who is calling, and what they may do.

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

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Viewer,
    Operator,
    Admin,
}

#[derive(Clone)]
pub struct DeviceList(Arc<GlobSet>);

impl DeviceList {
    pub fn new(globs: &[String]) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            set.add(GlobBuilder::new(glob).case_insensitive(true).build()?);
        }
        Ok(Self(set.build()?.into()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

#[derive(Clone)]
pub struct Token {
    pub name: String,
    pub digest: [u8; 32],
    role: Role,
    devices: Option<DeviceList>,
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

#[derive(Clone, Copy, PartialEq)]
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

#[derive(Clone)]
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
    pub outdated: CancellationToken,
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
            devices: None,
        }
    }

    pub fn with_token(token: &Token, via: Via) -> Self {
        Self { devices: token.devices.clone(), ..Self::new(&token.name, token.role, via) }
    }

    pub fn sees_every_device(&self) -> bool {
        self.devices.is_none()
    }

    pub fn may_name(&self, name: &str) -> bool {
        self.devices.as_ref().is_none_or(|devices| devices.has(name))
    }

    pub fn may_use(&self, settings: &Settings, handle: &Handle) -> bool {
        let name = &handle.device().name;
        let is_listed = |list: &Vec<String>| match handle {
            Handle::Phone(phone) => list.iter().any(|entry| entry == name || *entry == phone.spec().serial),
            Handle::Uart(_) | Handle::Board(_) => true,
        };
        let has_members = || !matches!(handle, Handle::Board(board) if !board.members().iter().all(|member| self.may_use(settings, member)));
        self.may_name(name)
            && has_members()
            && [&settings.allowed_serials, &self.overrides.allowed_serials].into_iter().flatten().all(is_listed)
    }

    pub fn check_operator(&self) -> Result<()> {
        if self.role >= Role::Operator {
            return Ok(());
        }
        let message =
            format!("The token {} is a viewer's, and changes nothing. Ask for an operator's token.", self.principal);
        Err(Code::WriteDisabled.because(message))
    }

    pub fn check_admin(&self) -> Result<()> {
        let refusal = || Code::DeviceNotAllowed.because("Only an admin may do that. Ask one.");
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
            (None, None) if self.via == Via::McpStdio => "This connection is read-only. Its user can start it as `dutbroker mcp --allow-write`.",
            (None, None) => "The broker is read-only. Its owner can set `allow_write = true`, or run `dutbroker serve --allow-write`.",
            _ => return Ok(()),
        }))
    }
}
