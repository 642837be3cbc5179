//! `[[task]]`, `[[guard]]` and `[[webhook]]` entries.

use super::{Invalid, Source};
use crate::gate::{DeviceList, Guard, Verdict};
use crate::tasks::TaskSpec;
use crate::webhooks::{Topic, Webhook};
use dutbroker_actors::error::nearest;
use dutbroker_actors::events::line_pattern;
use serde::Deserialize;
use std::path::PathBuf;
use std::time::Duration;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GuardEntry {
    devices: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    pattern: Option<String>,
    action: Verdict,
    wait_s: Option<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookEntry {
    url: Option<Spanned<String>>,
    url_file: Option<Spanned<PathBuf>>,
    events: Option<Vec<Topic>>,
}

impl Source {
    pub(super) fn tasks(&self) -> Result<Vec<TaskSpec>, Invalid> {
        let names: Vec<_> =
            self.file.task.iter().map(|task| Spanned::new(task.span(), task.get_ref().name.clone())).collect();
        self.check_names(names.iter())?;
        let checked = |task: &Spanned<TaskSpec>| {
            task.get_ref().check().map(|()| task.get_ref().clone()).map_err(|error| self.error(task, error.message))
        };
        self.file.task.iter().map(checked).collect()
    }

    fn guard(&self, entry: &Spanned<GuardEntry>) -> Result<Guard, Invalid> {
        let GuardEntry { devices, tools, pattern, action, wait_s } = entry.get_ref();
        let known = || crate::tools::all().iter().filter(|tool| tool.access.may_change()).map(|tool| tool.name);
        if let Some(unknown) = tools.iter().flatten().find(|name| !known().any(|known| known == *name)) {
            let guess = nearest(unknown, known()).unwrap_or_default();
            return Err(self.error(entry, format!("{unknown} is no tool that changes a device; did you mean {guess}?")));
        } else if tools.is_none() && pattern.is_none() {
            return Err(self.error(entry, "a guard needs a `pattern`, `tools` or both"));
        }
        Ok(Guard {
            devices: devices.as_deref().map(DeviceList::new).transpose().map_err(|error| self.error(entry, error))?,
            pattern: pattern
                .as_deref()
                .map(|text| line_pattern(text).map(|regex| (text.into(), regex)))
                .transpose()
                .map_err(|error| self.error(entry, error.message))?,
            tools: tools.clone(),
            verdict: *action,
            patience: Duration::from_secs(wait_s.unwrap_or(300).into()),
        })
    }

    pub(super) fn guards(&self) -> Result<Vec<Guard>, Invalid> {
        self.file.guard.iter().map(|entry| self.guard(entry)).collect()
    }

    pub(super) fn webhooks(&self) -> Result<Vec<Webhook>, Invalid> {
        let webhook = |entry: &Spanned<WebhookEntry>| {
            let url = match (&entry.get_ref().url, &entry.get_ref().url_file) {
                (Some(url), None) => self.web_address(url, url.get_ref())?,
                (None, Some(file)) => self.web_address(file, &self.secret(file)?)?,
                _ => return Err(self.error(entry, "a webhook needs exactly one of `url` and `url_file`")),
            };
            Ok(Webhook::new(url, entry.get_ref().events.clone().unwrap_or(vec![Topic::Incident, Topic::Task])))
        };
        self.file.webhook.iter().map(webhook).collect()
    }
}
