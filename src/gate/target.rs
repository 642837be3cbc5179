//! Finds the device that a call names. Aliases are resolved first, so an allowlist cannot be passed by another name.

use super::Gate;
use crate::tools::{Access, Context, Target, Tool};
use dutbroker_actors::directory::{Handle, Resolved, not_found};
use dutbroker_actors::error::excerpt;
use dutbroker_actors::{Code, Result};
use serde_json::Value;

pub fn handle_of(resolved: &Resolved) -> Option<Handle> {
    if let Resolved::Device(handle) = resolved { Some(handle.clone()) } else { None }
}

impl Gate {
    pub(super) async fn find_target(
        &self,
        context: &Context,
        tool: &Tool,
        arguments: &Value,
    ) -> Result<Option<Resolved>> {
        let Some(key) = tool.target.key() else { return Ok(None) };
        match &arguments[key] {
            Value::String(wanted) => self.named_target(context, tool.target, wanted).await.map(Some),
            Value::Null => self.only_target(context, tool.target, key).await.map(Some),
            _ => Err(Code::InvalidParam
                .because(format!("`{key}` must be a string: a name from {}.", tool.target.list_tool()))),
        }
    }

    pub async fn named_target(&self, context: &Context, target: Target, wanted: &str) -> Result<Resolved> {
        let directory = &self.farm.directory;
        let phone = |phone| Resolved::Device(Handle::Phone(phone));
        let found = match (target, directory.known_phone(wanted).filter(|_| target == Target::Any)) {
            (_, Some(known)) => Ok(Some(phone(known))),
            _ if target == Target::Board
                || (target == Target::Any && matches!(directory.get(wanted), Some(Handle::Board(_)))) =>
            {
                Ok(directory.get(wanted).filter(|handle| target.fits(handle)).map(Resolved::Device))
            }
            (Target::Phone, _) => Ok(directory.phone(wanted).await?.map(phone)),
            _ => directory.port(wanted).await,
        };
        // A caller with a device list gets one answer for all outside it, whether or not the device exists.
        match found {
            Ok(Some(found)) if context.may_use(&found) => Ok(found),
            Ok(None) if context.may_name(wanted) => Err(self.unknown(context, target, wanted)),
            Err(error) if context.caller.sees_every_device() => Err(error),
            _ => Err(Code::DeviceNotAllowed.because(format!(
                "`{}` is not among the devices that you may use. See {}, or ask the broker's owner.",
                excerpt(wanted),
                target.list_tool()
            ))),
        }
    }

    fn unknown(&self, context: &Context, target: Target, wanted: &str) -> dutbroker_actors::Error {
        let visible = context.devices();
        let cards = context.cards();
        let names = cards.iter().filter(|card| target.takes(&card.kind)).map(|card| card.name.as_str());
        let error = not_found(wanted, names, target.list_tool());
        match visible.iter().find(|handle| handle.device().name == wanted) {
            Some(other) => Code::DeviceNotFound.because(format!(
                "{wanted} is a {}, which this tool is not for. See {}.",
                other.kind(),
                target.list_tool()
            )),
            None => error,
        }
    }

    async fn only_target(&self, context: &Context, target: Target, key: &str) -> Result<Resolved> {
        if target == Target::Phone {
            self.farm.directory.phones().await?;
        }
        let mut all: Vec<Resolved> =
            context.devices().into_iter().filter(|handle| target.fits(handle)).map(Resolved::Device).collect();
        if all.is_empty() && target == Target::Uart {
            all = self
                .farm
                .directory
                .unopened_ports()
                .await?
                .into_iter()
                .map(|port| Resolved::Port(port.into()))
                .filter(|port| context.may_use(port))
                .collect();
        }
        let (count, list_tool) = (all.len(), target.list_tool());
        match all.pop() {
            Some(only) if count == 1 => Ok(only),
            Some(_) => Err(Code::InvalidParam
                .because(format!("There are {count} devices, so `{key}` is needed. See {list_tool}."))),
            None => {
                Err(Code::DeviceNotFound
                    .because(format!("There is no such device. Plug one in, then see {list_tool}.")))
            }
        }
    }

    /// A port that nobody has opened gets its actors only from the tool that opens it.
    pub(super) async fn open_target(&self, tool: &Tool, target: Option<Resolved>) -> Result<Option<Handle>> {
        match target {
            None => Ok(None),
            Some(Resolved::Device(handle)) => Ok(Some(handle)),
            Some(Resolved::Port(port)) if tool.access == Access::Open => {
                self.farm.directory.adopt(*port).await.map(Some)
            }
            Some(Resolved::Port(port)) => {
                Err(Code::DeviceOffline.because(format!("{} is not open. Open it with serial_connect.", port.name)))
            }
        }
    }
}
