//! Puts text into the focused field or the clipboard, and reads it back.

use super::Phone;
use super::tree::Node;
use crate::call::Call;
use crate::error::{Code, Result, excerpt};
use crate::writes::Ticket;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;

/// Key presses are slow, and have to fit one command.
const MOST_KEYS: usize = 2000;
const DEADLINE: Duration = Duration::from_secs(120);
const READ_BACKS: usize = 3;

pub struct Typing {
    pub text: String,
    pub clear_first: bool,
    pub secret: bool,
    /// Off for an app that hides its fields from the tree.
    pub verify: bool,
}

struct Field {
    node: Node,
    /// As the phone has it: with the agent, a tree shows an emoji as two dots.
    text: String,
}

fn focused() -> Value {
    json!({"mask": 131_072, "focused": true, "childOrSibling": [], "childOrSiblingSelector": []})
}

fn is_on_keyboard(text: &str) -> bool {
    text.len() <= MOST_KEYS && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// `input text` reads `%s` as a space and has no escape for it, so a real one is typed in two goes.
fn key_commands(text: &str) -> Vec<String> {
    let cuts: Vec<usize> =
        [0].into_iter().chain(text.match_indices("%s").map(|(at, _)| at + 1)).chain([text.len()]).collect();
    let pieces = cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).filter(|piece| !piece.is_empty());
    pieces.map(|piece| format!("input text {}", super::adb::quote(&piece.replace(' ', "%s")))).collect()
}

impl Field {
    /// An empty field shows its hint as its text, and not every tree says what the hint is.
    fn may_be_empty(&self) -> bool {
        self.text.is_empty() || self.node.hint.is_empty() || self.text == self.node.hint
    }
}

impl Typing {
    /// `None` if `now` is not what this should have made of `before`. Otherwise, whether that is certain.
    fn is_in(&self, before: &Field, now: &Field) -> Option<bool> {
        let (kept, has_changed) = (if self.clear_first { "" } else { &before.text }, now.text != before.text);
        let wanted = [format!("{kept}{}", self.text), self.text.clone()];
        let wanted = &wanted[..if has_changed && before.may_be_empty() { 2 } else { 1 }];
        match &now.text {
            text if wanted.contains(text) || (wanted[0].is_empty() && *text == now.node.hint) => Some(true),
            // Some releases show nothing at all of a password.
            nothing if now.node.password && nothing.is_empty() && !has_changed => Some(false),
            dots if now.node.password && dots.starts_with(['•', '●', '*']) => wanted
                .iter()
                .any(|text| text.encode_utf16().count() == dots.encode_utf16().count())
                .then_some(has_changed),
            _ => (wanted[0].is_empty() && now.may_be_empty()).then_some(false),
        }
    }
}

impl Phone {
    /// What the audit records of `text`.
    fn shown(&self, verb: &str, text: &str, secret: bool) -> (String, bool) {
        if secret {
            self.secrets.add(text);
        }
        (format!("{verb} {}", if secret { "*".repeat(text.len()) } else { text.into() }), secret)
    }

    async fn field(&self) -> Result<Field> {
        let node = self.tree().await?.0.focused_field().cloned().ok_or_else(|| {
            Code::WrongState.because(
                "No text field has the focus. Tap one first. If the app hides its fields from the tree, pass verify=false.",
            )
        })?;
        let text = match self.agent_jar().filter(|_| node.text.contains("..")) {
            Some(_) => self.ask_agent("getText", json!([focused()])).await?.as_str().unwrap_or_default().into(),
            None => node.text.clone(),
        };
        Ok(Field { text, node })
    }

    /// `old` is the length of what the field holds.
    async fn press_keys(&self, ticket: &Ticket, typing: &Typing, old: usize, shown: (String, bool)) -> Result<()> {
        if typing.clear_first && old > MOST_KEYS {
            return self.require_agent(&format!("Clearing over {MOST_KEYS} characters")).map(drop);
        }
        // MOVE_END goes to the end of a line only, so it deletes both ways from there.
        let deletions =
            if typing.clear_first { [" 67".repeat(old), " 112".repeat(old)].concat() } else { String::new() };
        let mut commands = Vec::from_iter((old > 0).then(|| format!("input keyevent 123{deletions}")));
        commands.extend(key_commands(&typing.text));
        if commands.is_empty() { Ok(()) } else { self.input(ticket, &commands.join(" && "), Some(shown)).await }
    }

    async fn type_blindly(&self, ticket: &Ticket, typing: &Typing) -> Result<()> {
        // It may be a password field, for all that anyone can see.
        let shown = self.shown("type", &typing.text, true);
        match typing.clear_first {
            true => Err(Code::InvalidParam
                .because("A field that cannot be read cannot be cleared for sure. Pass clear_first=false too.")),
            false if is_on_keyboard(&typing.text) => self.press_keys(ticket, typing, 0, shown).await,
            false => {
                let (old, set) = (self.clipboard().await?, "setClipboard");
                self.command_agent(ticket, self.channel().await?, set, json!(["", typing.text]), Some(shown)).await?;
                let pasted = async {
                    self.command_agent(ticket, self.channel().await?, "pasteClipboard", json!([]), None).await
                }
                .await;
                // The app reads the clipboard when it gets to the key.
                sleep(Duration::from_millis(300)).await;
                self.channel().await?.call(set, json!(["", old])).await.and(pasted)
            }
        }
    }

    async fn type_and_check(&self, ticket: &Ticket, typing: &Typing) -> Result<bool> {
        let before = self.field().await?;
        let (secret, shows_hint) = (typing.secret || before.node.password, before.text == before.node.hint);
        let shown = self.shown("type", &typing.text, secret);
        // Keys add to a text that is not known for sure, where setting it anew could lose it.
        let needs_keys =
            !typing.clear_first && (before.node.password || (before.may_be_empty() && is_on_keyboard(&typing.text)));
        if self.agent_jar().is_some() && !needs_keys {
            let whole = format!("{}{}", if typing.clear_first || shows_hint { "" } else { &before.text }, typing.text);
            self.command_agent(ticket, self.channel().await?, "setText", json!([focused(), whole]), Some(shown))
                .await?;
        } else if is_on_keyboard(&typing.text) {
            self.press_keys(ticket, typing, before.text.chars().count(), shown).await?;
        } else {
            return Err(Code::InvalidParam
                .because("A password field cannot be read to add to it. Type all of it, with clear_first."));
        }
        ticket.commit();
        let mut now = String::new();
        for _ in 0..READ_BACKS {
            let field =
                self.field().await.map_err(|error| error.and("The text was sent, but could not be read back."))?;
            if let Some(certain) = typing.is_in(&before, &field) {
                return Ok(certain);
            }
            now = field.text;
            sleep(Duration::from_millis(150)).await;
        }
        let holds = if secret { format!("{} characters", now.chars().count()) } else { format!("`{}`", excerpt(&now)) };
        let message = format!(
            "The text was sent, but the field holds {holds}. The app or its keyboard may filter or format input."
        );
        Err(Code::EchoMismatch.because(message).and("Look at the screen before you type again."))
    }

    /// Returns whether the text was read back.
    pub async fn type_text(&self, call: &Arc<Call>, typing: Typing) -> Result<bool> {
        if !is_on_keyboard(&typing.text) {
            self.require_agent(&format!("Text other than one line of up to {MOST_KEYS} ASCII characters"))?;
        }
        self.act(call, DEADLINE, async move |phone, ticket| match typing.verify {
            true => phone.type_and_check(ticket, &typing).await,
            false => phone.type_blindly(ticket, &typing).await.map(|()| false),
        })
        .await
    }

    async fn clipboard(&self) -> Result<String> {
        Ok(self.ask_agent("getClipboard", json!([])).await?.as_str().unwrap_or_default().into())
    }

    pub async fn read_clipboard(&self, call: &Call) -> Result<String> {
        self.require_agent("The clipboard")?;
        self.look(call, DEADLINE, async |phone| phone.clipboard().await).await
    }

    pub async fn set_clipboard(&self, call: &Arc<Call>, text: String, secret: bool) -> Result<()> {
        self.require_agent("The clipboard")?;
        self.act(call, DEADLINE, async move |phone, ticket| {
            let (channel, shown) = (phone.channel().await?, phone.shown("clipboard", &text, secret));
            phone.command_agent(ticket, channel, "setClipboard", json!(["", text]), Some(shown)).await?;
            ticket.commit();
            let differs = || {
                Code::EchoMismatch
                    .because("The clipboard was set, but reads back otherwise. Unlock the phone, and set it again.")
            };
            (phone.clipboard().await? == text).then_some(()).ok_or_else(differs)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reaches_input_as_one_word_and_a_percent_s_survives() {
        let words: Vec<_> =
            key_commands("it's 5%s $(x) &").iter().map(|command| shlex::split(command).unwrap()).collect();
        assert_eq!(words, [["input", "text", "it's%s5%"], ["input", "text", "s%s$(x)%s&"]]);
    }
}
