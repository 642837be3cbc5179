//! What a tool is.

use super::{Context, schema};
use crate::config::Toolset;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::{Code, Result};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::ops::Deref;
use std::sync::Arc;

/// A tool's own arguments. Their doc comments are what a model reads of them.
pub trait Arguments: DeserializeOwned + JsonSchema + Send + 'static {
    const TOOL: Definition;
    const PLACE: Place = Place::OfTarget;

    fn run(self, context: Context) -> impl Future<Output = Result<Reply>> + Send;
}

pub struct Definition {
    pub name: &'static str,
    pub toolsets: &'static [Toolset],
    pub target: Target,
    pub access: Access,
    pub description: &'static str,
}

impl Definition {
    pub const fn of_farm(name: &'static str, access: Access, description: &'static str) -> Self {
        Self { name, toolsets: &[Toolset::Farm], target: Target::None, access, description }
    }

    /// For the command line and the web console. It is in no toolset, so no model sees it.
    pub const fn for_people(name: &'static str, target: Target, access: Access, description: &'static str) -> Self {
        Self { name, toolsets: &[], target, access, description }
    }
}

/// What says which host of a cluster a call is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Its target. A tool that has none runs here, unless it has a version in `across`.
    OfTarget,
    /// An argument `host`, which the gate adds.
    Host,
    /// This argument, which names a device.
    Device(&'static str),
    /// This argument, if it has `@host`.
    Task(&'static str),
}

/// The kind of device that a tool names. The gate finds it.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    None,
    Uart,
    Phone,
    Any,
    Board,
}

impl Target {
    pub fn key(self) -> Option<&'static str> {
        [None, Some("port"), Some("serial"), Some("device"), Some("board")][self as usize]
    }

    pub fn list_tool(self) -> &'static str {
        match self {
            Self::Uart => "serial_list_ports",
            Self::Phone => "de_list_devices",
            Self::Board => "farm_status",
            _ => "serial_list_ports and de_list_devices",
        }
    }

    pub fn takes(self, kind: &str) -> bool {
        matches!((self, kind), (Self::Any, _) | (Self::Uart, "uart") | (Self::Phone, "phone") | (Self::Board, "board"))
    }

    pub fn fits(self, handle: &Handle) -> bool {
        self.takes(handle.kind())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Adds to the log and leaves the device alone.
    Note,
    /// Needs the operator role and write permission, takes `write_id` and `lease`, and reports `effect`.
    Change,
    /// A change if this argument is given, and otherwise a read.
    ChangeWith(&'static str),
    /// A change, except that joining an open port needs no write permission.
    Open,
    /// Stops a change, and needs the same rights.
    Withdraw,
    /// Decides who may change devices, and needs the same rights.
    Arrange,
    /// Starts calls that outlive it, and needs the rights to change devices.
    Launch,
    /// Makes other calls, each of which passes the gate.
    Delegate,
    /// Needs the admin role, and leaves devices alone.
    Administer,
}

impl Access {
    pub fn may_change(self) -> bool {
        matches!(self, Self::Change | Self::ChangeWith(_) | Self::Open)
    }
}

pub struct Reply {
    pub data: Value,
    pub jpeg: Option<Vec<u8>>,
}

impl Reply {
    pub fn with(data: impl Serialize) -> Result<Self> {
        let data = serde_json::to_value(data)
            .map_err(|error| Code::Internal.because(format!("The answer is no JSON: {error}.")))?;
        Ok(Self { data, jpeg: None })
    }
}

type Run = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<Reply>> + Send>;

pub struct Tool {
    definition: Definition,
    pub place: Place,
    pub schema: Arc<Map<String, Value>>,
    pub parse: fn(Map<String, Value>) -> Result<Run>,
}

impl Tool {
    pub fn of<A: Arguments>() -> Self {
        Self { schema: schema::of::<A>().into(), definition: A::TOOL, place: A::PLACE, parse: parse::<A> }
    }

    pub fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    pub fn property(&self, name: &str) -> Option<&Value> {
        self.schema["properties"].get(name)
    }

    /// Whether a call with these arguments needs the operator role and write permission.
    pub fn needs_rights(&self, arguments: &Value) -> bool {
        self.changes(arguments) || matches!(self.access, Access::Withdraw | Access::Arrange | Access::Launch)
    }

    /// Whether a call with these arguments may change its device.
    pub fn changes(&self, arguments: &Value) -> bool {
        match self.access {
            Access::ChangeWith(name) => !arguments[name].is_null(),
            access => access.may_change(),
        }
    }
}

impl Deref for Tool {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

fn parse<A: Arguments>(arguments: Map<String, Value>) -> Result<Run> {
    let arguments: A = serde_path_to_error::deserialize(Value::Object(arguments)).map_err(|error| {
        let place = error.path().iter().next().map(|_| format!(" in `{}`", error.path())).unwrap_or_default();
        let cause = error.inner().to_string();
        let cause = dutbroker_actors::error::excerpt(&cause);
        Code::InvalidParam.because(format!("Bad arguments{place}: {cause}. See the input schema of {}.", A::TOOL.name))
    })?;
    Ok(Box::new(|context| Box::pin(arguments.run(context))))
}
