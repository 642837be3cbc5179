//! A phone's text, apps and screen power.

use super::phone_touch::{Then, acted, acting};
use super::{Arguments, Context, Definition, Reply, yes};
use crate::files::Files;
use dutbroker_actors::phone::{ScreenState, Typing};
use dutbroker_actors::{Code, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const LARGEST_APK: usize = 512 << 20;
/// Each is held in memory.
static INSTALLS: Semaphore = Semaphore::const_new(4);

fn holds_password(context: &Context, text: &str) -> bool {
    context.settings.passwords.iter().any(|password| text.contains(password))
}

#[derive(Deserialize, JsonSchema)]
pub struct TypeText {
    #[schemars(length(max = 10_000))]
    text: String,
    /// false: add to what is there
    #[serde(default = "yes")]
    clear_first: bool,
    /// Mask it in logs, as in a password field
    #[serde(default)]
    secret: bool,
    /// false: type blindly, where the tree shows no field
    #[serde(default = "yes")]
    verify: bool,
    then: Option<Then>,
}

impl Arguments for TypeText {
    const TOOL: Definition = acting(
        "de_type_text",
        "Type into the focused field, and read it back. Tap the field first; submit with de_press_key enter.",
    );

    async fn run(self, context: Context) -> Result<Reply> {
        let secret = self.secret || holds_password(&context, &self.text);
        let typing = Typing { text: self.text.clone(), clear_first: self.clear_first, secret, verify: self.verify };
        let verified = context.phone().type_text(&context.call, typing).await?;
        let mut reply = acted(&context, json!({"verified": verified}), self.then).await?;
        // An answer that has a write_id is kept in the audit.
        if let Some(Value::String(outline)) = reply.data.get_mut("outline").filter(|_| secret) {
            *outline = self
                .text
                .split_whitespace()
                .fold(outline.clone(), |outline, word| outline.replace(word, &"*".repeat(word.len())));
        }
        Ok(reply)
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SetClipboard {
    #[schemars(length(max = 65_536))]
    text: String,
    /// Mask it in logs
    #[serde(default)]
    secret: bool,
    then: Option<Then>,
}

impl Arguments for SetClipboard {
    const TOOL: Definition = acting("de_set_clipboard", "Set the clipboard, and read it back.");

    async fn run(self, context: Context) -> Result<Reply> {
        let secret = self.secret || holds_password(&context, &self.text);
        context.phone().set_clipboard(&context.call, self.text, secret).await?;
        acted(&context, json!({"verified": true}), self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct OpenApp {
    package: String,
    then: Option<Then>,
}

impl Arguments for OpenApp {
    const TOOL: Definition = acting("de_open_app", "Open an app as its launcher icon would.");

    async fn run(self, context: Context) -> Result<Reply> {
        let component = context.phone().open_app(&context.call, self.package.parse()?).await?;
        acted(&context, json!({"component": component}), self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct StopApp {
    package: String,
    then: Option<Then>,
}

impl Arguments for StopApp {
    const TOOL: Definition = acting("de_stop_app", "Force-stop an app. Its data is kept.");

    async fn run(self, context: Context) -> Result<Reply> {
        context.phone().stop_app(&context.call, self.package.parse()?).await?;
        acted(&context, json!({}), self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct InstallApp {
    /// An APK in the broker's files folder
    file: String,
    then: Option<Then>,
}

impl Arguments for InstallApp {
    const TOOL: Definition = acting("de_install_app", "Install an app, or update it and keep its data.");

    async fn run(self, context: Context) -> Result<Reply> {
        let busy = |_| Code::RateLimited.because("Four installs are running. Let one finish.");
        let (_place, files) = (INSTALLS.try_acquire().map_err(busy)?, Files::new(&context.settings.files_dir));
        let apk = files.read(&self.file, LARGEST_APK).await?;
        let digest = context.phone().install_app(&context.call, self.file, apk).await?;
        acted(&context, json!({"sha256": digest}), self.then).await
    }
}

async fn set_screen(context: Context, state: ScreenState, then: Option<Then>) -> Result<Reply> {
    context.phone().set_screen(&context.call, state).await?;
    acted(&context, json!({"screen_state": state}), then).await
}

#[derive(Deserialize, JsonSchema)]
pub struct Wake {
    then: Option<Then>,
}

impl Arguments for Wake {
    const TOOL: Definition = acting("de_wake", "Turn the screen on. A lock screen stays; swipe up to leave it.");

    async fn run(self, context: Context) -> Result<Reply> {
        set_screen(context, ScreenState::On, self.then).await
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Sleep {
    then: Option<Then>,
}

impl Arguments for Sleep {
    const TOOL: Definition = acting("de_sleep", "Turn the screen off, which may lock the phone.");

    async fn run(self, context: Context) -> Result<Reply> {
        set_screen(context, ScreenState::Off, self.then).await
    }
}
