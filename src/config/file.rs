//! The config file as it is written. `docs/configuration.md` describes each key.

use crate::gate::Role;
use dutbroker_actors::audit::Policy;
use dutbroker_actors::console::{IncidentRule, Profile, Sequence};
use dutbroker_actors::device::Labels;
use dutbroker_actors::transport::UsbSelector;
use dutbroker_actors::uart::Parity;
use serde::Deserialize;
use std::num::NonZeroU32;
use std::path::PathBuf;
use toml::Spanned;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub state_dir: Option<PathBuf>,
    pub files_dir: Option<PathBuf>,
    pub allow_write: Option<bool>,
    pub toolsets: Option<Vec<Toolset>>,
    pub http: Http,
    pub cluster: Option<super::cluster::ClusterEntry>,
    pub serial: Serial,
    pub audit: Audit,
    pub adb: Adb,
    pub screen: Screen,
    pub ocr: Ocr,
    pub uart: Vec<Uart>,
    pub phone: Vec<Phone>,
    pub board: Vec<super::boards::Board>,
    pub task: Vec<Spanned<crate::tasks::TaskSpec>>,
    pub guard: Vec<Spanned<super::automation::GuardEntry>>,
    pub webhook: Vec<Spanned<super::automation::WebhookEntry>>,
    pub token: Vec<Token>,
    pub profile: Vec<Profile>,
    pub incident: Vec<Spanned<IncidentRule>>,
    pub sequence: Vec<Spanned<Sequence>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Toolset {
    Serial,
    Phone,
    Farm,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Auth {
    #[default]
    Token,
    None,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Option<Spanned<String>>,
    pub auth: Option<Spanned<Auth>>,
    pub tls_cert: Option<Spanned<PathBuf>>,
    pub tls_key: Option<Spanned<PathBuf>>,
    pub tls_proxy: bool,
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Serial {
    pub allow: Option<Vec<Spanned<String>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub policy: Policy,
    pub compress: Option<bool>,
    pub segment_kib: Option<NonZeroU32>,
    pub retention_days: Option<NonZeroU32>,
    pub retention_mib: Option<NonZeroU32>,
    pub min_free_mib: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Adb {
    pub enabled: Option<bool>,
    pub server: Option<Spanned<String>>,
    pub autostart: Option<bool>,
    pub agent_jar: Option<Spanned<PathBuf>>,
    pub agent_idle_s: Option<Spanned<u32>>,
    pub logcat: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ocr {
    pub models: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Screen {
    pub width: Option<Spanned<u32>>,
    pub jpeg_quality: Option<Spanned<u32>>,
    pub tree_max: Option<Spanned<u32>>,
    pub min_interval_ms: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uart {
    pub name: Spanned<String>,
    pub path: Option<PathBuf>,
    pub usb: Option<Spanned<UsbSelector>>,
    pub url: Option<Spanned<String>>,
    pub baud_rate: Option<Spanned<u32>>,
    pub data_bits: Option<Spanned<u8>>,
    pub stop_bits: Option<Spanned<u8>>,
    pub parity: Option<Parity>,
    pub rtscts: Option<bool>,
    #[serde(default)]
    pub labels: Labels,
    pub login: Option<Login>,
    pub profile: Option<Spanned<String>>,
    pub reset: Option<Spanned<String>>,
    #[serde(default)]
    pub char_delay_ms: u16,
    #[serde(default)]
    pub line_delay_ms: u16,
    pub max_line: Option<NonZeroU32>,
    pub rfc2217_listen: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub user: String,
    pub password_file: Option<Spanned<PathBuf>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phone {
    pub name: Spanned<String>,
    pub serial: Spanned<String>,
    pub logcat: Option<bool>,
    #[serde(default)]
    pub labels: Labels,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: Spanned<String>,
    pub token_file: Spanned<PathBuf>,
    #[serde(default)]
    pub role: Role,
    pub devices: Option<Spanned<Vec<String>>>,
}
