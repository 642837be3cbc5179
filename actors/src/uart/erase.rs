//! Clears a console's input line, and sees that it is clear. A line that only seems so would run with the next command.

use super::dialogue::{CTRL_C, Dialogue, ECHO_START, SETTLED, tap};
use crate::console::{Console, Profile};
use crate::error::{Code, Result};
use std::num::NonZeroU16;
use std::time::Duration;
use tokio::time::sleep;

const BACKSPACES: [&str; 2] = ["\x08", "\x7f"];
const CTRL_U: &str = "\x15";
const COLUMNS: NonZeroU16 = NonZeroU16::new(4096).expect("it is not zero");

/// What a terminal would show left of its cursor.
fn row(console: &mut Console) -> String {
    let (recent, mut terminal) =
        (console.recent(COLUMNS.get().into()), vt100::Parser::new(NonZeroU16::MIN.saturating_add(1), COLUMNS, 0));
    terminal.process(recent.rsplit(|&byte| byte == b'\n').next().unwrap_or_default());
    let (row, column) = terminal.screen().cursor_position();
    terminal.screen().contents_between(row, 0, row, column).trim_end().into()
}

impl Dialogue<'_> {
    /// Discards the `length` characters on the line, and any lines before it that the console is holding.
    pub async fn erase(&self, profile: &Profile, length: usize) -> Result<()> {
        if profile.erase != CTRL_C {
            let others = BACKSPACES.into_iter().chain([CTRL_U]).filter(|key| *key != profile.erase);
            // A key that does not erase may have been added to the line.
            for (tried, key) in [&*profile.erase].into_iter().chain(others).enumerate() {
                if self.rub_out(key, (length + 8) << tried).await? {
                    self.look(Console::line_was_erased);
                    return Ok(());
                }
            }
        }
        for _ in 0..3 {
            self.press_afresh(CTRL_C).await?;
            if self.rests(ECHO_START, |console| !tap(console).text.is_empty() && console.prompt().is_some()).await? {
                return Ok(());
            }
        }
        self.ticket.declined();
        Err(Code::DeviceError.because(
            "The console answered no key that erases, so text is left on its line. Enter was not pressed. \
             Look with serial_screen, and clear it with serial_send.",
        ))
    }

    async fn rub_out(&self, key: &str, length: usize) -> Result<bool> {
        let prompt = self.look(|console| {
            console.last_prompt().map(|(_, prompt)| String::from_utf8_lossy(prompt).trim_end().to_owned())
        });
        let (prompt, before, is_backspace) = (prompt.unwrap_or_default(), self.look(row), BACKSPACES.contains(&key));
        self.tapped(|tap| tap.restart());
        // A few at a time, because this console may drop what comes fast.
        for _ in 0..if is_backspace { length.div_ceil(8) } else { 1 } {
            self.press(&key.repeat(if is_backspace { 8 } else { 2 })).await?;
            sleep(Duration::from_millis(10)).await;
        }
        let is_clear = |console: &mut Console| match row(console) {
            // A terminal driver starts a new line, and a kernel message may have pushed the prompt up.
            row if row.is_empty() && !prompt.is_empty() => {
                tap(console).text.contains(&b'\n') || !(before.is_empty() || before.starts_with(&prompt))
            }
            row => row == prompt,
        };
        self.listen(SETTLED, |_| None::<()>).await?;
        Ok(self.listen(ECHO_START / 4, |console| is_clear(console).then_some(())).await?.is_some())
    }
}
