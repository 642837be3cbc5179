//! Lists, opens, stops and installs apps.

use super::Phone;
use super::adb::quote;
use super::handset::{LARGEST_DUMP, READ_DEADLINE};
use crate::call::Call;
use crate::error::{Code, Error, Result, excerpt, nearest};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

const LAUNCHER: &str = "-a android.intent.action.MAIN -c android.intent.category.LAUNCHER";
/// NEW_TASK and RESET_TASK_IF_NEEDED: as a launcher does it, so a running app comes back as it was left.
const AS_LAUNCHER: &str = "-f 0x10200000";
const OPEN_DEADLINE: Duration = Duration::from_secs(30);
const INSTALL_DEADLINE: Duration = Duration::from_secs(600);

/// Holds nothing that a shell would read.
#[derive(Clone)]
pub struct Package(String);

impl FromStr for Package {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphabetic())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        (name.len() <= 255 && name.split('.').all(is_word)).then(|| Self(name.into())).ok_or_else(|| {
            Code::InvalidParam.because(format!(
                "`{}` is no package name, such as com.android.settings. See de_list_apps.",
                excerpt(name)
            ))
        })
    }
}

impl Package {
    fn missing<'a>(&self, why: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
        let guess =
            nearest(&self.0, known.into_iter().map(String::as_str)).map(|name| format!(" The closest is {name}."));
        Code::InvalidParam.because(format!("{} {why}.{} See de_list_apps.", self.0, guess.unwrap_or_default()))
    }
}

/// Each package's first activity, from the `--brief` form: `com.app/.Main`, each under a line of attributes.
pub(super) fn activities(output: &str) -> BTreeMap<String, String> {
    let components = output.lines().map(str::trim).filter(|line| !line.contains(' '));
    components.rev().filter_map(|component| Some((component.split_once('/')?.0.into(), component.into()))).collect()
}

impl Phone {
    async fn package_manager(&self, command: &str) -> Result<String> {
        let output = self.shell(&format!("cmd package {command}"), LARGEST_DUMP).await?;
        if output.code != 0 || (output.stdout.is_empty() && !output.stderr.is_empty()) {
            let said = output.complaint();
            return Err(Code::DeviceError
                .because(format!("The phone did not list its apps: {said}. Wait until it has booted.")));
        }
        Ok(output.text().into())
    }

    async fn launchable(&self) -> Result<BTreeMap<String, String>> {
        Ok(activities(&self.package_manager(&format!("query-activities --brief {LAUNCHER}")).await?))
    }

    async fn installed(&self) -> Result<Vec<String>> {
        let listed = self.package_manager("list packages").await?;
        let mut packages: Vec<String> =
            listed.lines().filter_map(|line| line.trim().strip_prefix("package:")).map(String::from).collect();
        packages.sort();
        Ok(packages)
    }

    /// Those that can be opened, or `all`.
    pub async fn apps(&self, call: &Call, all: bool) -> Result<Vec<String>> {
        self.look(call, READ_DEADLINE, async move |phone| match all {
            true => phone.installed().await,
            false => Ok(phone.launchable().await?.into_keys().collect()),
        })
        .await
    }

    /// Returns the activity. Not with `monkey`, which turns auto-rotation on.
    pub async fn open_app(&self, call: &Arc<Call>, package: Package) -> Result<String> {
        self.act(call, OPEN_DEADLINE, async move |phone, ticket| {
            let apps = phone.launchable().await?;
            let activity = apps
                .get(&package.0)
                .ok_or_else(|| package.missing("is not installed, or has no screen to open", apps.keys()))?;
            let output = phone
                .change(ticket, &format!("am start -W {LAUNCHER} {AS_LAUNCHER} -n {}", quote(activity)), None)
                .await?;
            // Before Android 15 it exits with 0 whatever happened.
            let said = format!("{}\n{}", output.text(), String::from_utf8_lossy(&output.stderr));
            if !said.lines().any(|line| line.starts_with("Error") || line.starts_with("java.")) {
                return output.succeeded("am start").map(|()| activity.clone());
            }
            ticket.declined();
            Err(Code::DeviceError.because(format!(
                "The phone did not open {}: {}. Unlock it, or enable the app.",
                package.0,
                output.complaint()
            )))
        })
        .await
    }

    pub async fn stop_app(&self, call: &Arc<Call>, package: Package) -> Result<()> {
        self.act(call, READ_DEADLINE, async move |phone, ticket| {
            let installed = phone.installed().await?;
            if !installed.contains(&package.0) {
                return Err(package.missing("is not installed", &installed));
            }
            phone.change(ticket, &format!("am force-stop {}", package.0), None).await?.succeeded("am force-stop")
        })
        .await
    }

    /// Returns the file's SHA-256, which is also what the audit records of it.
    pub async fn install_app(&self, call: &Arc<Call>, name: String, apk: Vec<u8>) -> Result<String> {
        if !apk.starts_with(b"PK\x03\x04") {
            return Err(Code::InvalidParam
                .because(format!("`{}` is no APK. Give one .apk file, not a bundle.", excerpt(&name))));
        }
        let (digest, apk) = super::capture::off_thread(move || Ok((hex::encode(Sha256::digest(&apk)), apk))).await?;
        self.act(call, INSTALL_DEADLINE, async move |phone, ticket| {
            // One name will do, since writes take turns, and a copy that is left behind gets replaced.
            let file = "/data/local/tmp/dutbroker.apk";
            phone.connect().await?.push(file, &apk).await?;
            let shown = (format!("install {name} ({} bytes, sha256 {digest})", apk.len()), false);
            let output = phone.change(ticket, &format!("pm install -r -t {file}; rm -f {file}"), Some(shown)).await?;
            if output.text().lines().any(|line| line.trim() == "Success") {
                return Ok(digest);
            }
            let said = output.complaint();
            if said.contains("Failure [") || said.contains("Unknown command") {
                ticket.declined();
            }
            Err(Code::DeviceError.because(format!(
                "The phone did not install it: {said}. Some phones need \"Install via USB\" turned on."
            )))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_with_two_icons_opens_by_its_first() {
        let output = "2 activities found:\n  Activity #0:\n    priority=0 match=0x108000\n    a.b/.One\n  Activity #1:\n    a.b/a.b.X$Two\n";
        assert_eq!(activities(output), [("a.b".into(), "a.b/.One".into())].into());
    }
}
