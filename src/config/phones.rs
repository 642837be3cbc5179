//! The settings for all phones, and where `setup` keeps their optional parts.

use super::source::user_folders;
use super::{Invalid, Source};
use dutbroker_actors::phone::PhoneSettings;
use std::path::PathBuf;
use std::time::Duration;

pub fn user_agent_jar() -> Option<PathBuf> {
    user_folders().map(|folders| folders.data_dir().join("u2.jar"))
}

impl Source {
    pub fn configured_agent_jar(&self) -> Option<PathBuf> {
        self.file.adb.agent_jar.as_ref().map(|jar| self.locate(jar.get_ref()))
    }

    pub fn ocr_models(&self) -> Option<PathBuf> {
        let configured = self.file.ocr.models.as_ref().map(|folder| self.locate(folder));
        configured.or_else(|| user_folders().map(|folders| folders.data_dir().join("ocr")))
    }

    pub(super) fn for_phones(&self) -> Result<PhoneSettings, Invalid> {
        let (adb, jar) = (&self.file.adb, self.configured_agent_jar());
        if let Some((written, jar)) = adb.agent_jar.as_ref().zip(jar.as_ref().filter(|jar| !jar.is_file())) {
            return Err(self
                .error(written, format!("there is no {}; `dutbroker setup uiautomator2` fetches it", jar.display())));
        }
        let idle = self.within("agent_idle_s", &adb.agent_idle_s, 1..=86_400)?.unwrap_or(120);
        let interval = self.within("min_interval_ms", &self.file.screen.min_interval_ms, 0..=5000)?.unwrap_or(0);
        Ok(PhoneSettings {
            agent_jar: jar.or_else(user_agent_jar),
            agent_idle: Duration::from_secs(idle.into()),
            ocr_models: self.ocr_models(),
            min_interval: Duration::from_millis(interval.into()),
            logcat: adb.logcat,
        })
    }
}
