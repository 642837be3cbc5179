//! `serial_run`: one command, typed without error, and its output and nothing else.

use super::Uart;
use super::dialogue::{CTRL_C, Dialogue, Mismatch, tap};
use super::script::{Markers, Script, commands, too_long};
use crate::call::Call;
use crate::console::{Console, Output, Profile, State, TELLING_PROMPT, fits};
use crate::error::{Code, Result, excerpt};
use memchr::{memmem, memrchr};
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;

/// How long a console that is busy or has only just been opened is given to show a prompt.
const PROMPT_PATIENCE: Duration = Duration::from_millis(1500);
/// The silence at a prompt after which the end marker is not coming, as after `su` or a syntax error.
const UNMARKED: Duration = Duration::from_secs(1);

#[derive(Default, Serialize)]
pub struct Ran {
    pub output: String,
    pub exit_code: Option<i64>,
    pub kernel_log: Vec<String>,
    pub cursor: u64,
    pub state: State,
    /// The line that ended a command on a console without a prompt, such as a modem's `OK`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted_bytes: Option<usize>,
    /// Where what was omitted begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted_after_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_log_omitted: Option<usize>,
}

impl Ran {
    fn add(&mut self, Output { text, omitted }: Output) {
        self.output += &text;
        if let Some((bytes, cursor)) = omitted {
            *self.omitted_bytes.get_or_insert(0) += bytes;
            self.omitted_after_seq.get_or_insert(cursor);
        }
    }
}

/// A command that has been entered.
pub struct Entered {
    markers: Option<Markers>,
    echoed: bool,
    upsets: u64,
    /// From just before Enter.
    pub cursor: u64,
}

/// How a command ended, and where its output does in the tap.
struct Ending {
    end: usize,
    exit_code: Option<i64>,
    result: Option<String>,
}

impl Uart {
    pub async fn run(&self, call: &Arc<Call>, command: &str, timeout: Duration, max_bytes: usize) -> Result<Ran> {
        let command = command.replace("\r\n", "\n");
        let (whole, trimmed) = (command.trim_start_matches('\n'), command.trim_start_matches('\n').trim_end());
        // An escaped space is part of the last word.
        let keeps_space = trimmed.ends_with('\\') && whole[trimmed.len()..].starts_with(' ');
        let command = whole[..trimmed.len() + usize::from(keeps_space)].to_owned();
        if command.is_empty() || command.contains('\0') {
            return Err(
                Code::InvalidParam.because("The command is empty or holds a NUL. To press a key, use serial_send.")
            );
        }
        self.converse(call, command.clone(), timeout, max_bytes, async move |dialogue| {
            let profile = dialogue.ready_for(&command).await?;
            let (commands, mut ran) = (commands(&profile, &command), Ran::default());
            commands.iter().try_for_each(|command| dialogue.script(&profile, command, false).map(drop))?;
            for (number, command) in (1..).zip(&commands) {
                let most = (max_bytes.saturating_sub(ran.output.len()) / (commands.len() + 1 - number)).max(64);
                dialogue.run_one(&profile, command, most, &mut ran).await.map_err(|error| {
                    let error = if commands.len() > 1 {
                        error.and(format!("That was at line {number}; those before it ran."))
                    } else {
                        error
                    };
                    error.with("output", &ran.output).with("kernel_log", dialogue.tapped(|tap| tap.take_messages().0))
                })?;
            }
            let (kernel_log, omitted) = dialogue.tapped(|tap| tap.take_messages());
            let (cursor, state) = (dialogue.uart.device.journal.head(), dialogue.look(|console| console.state()));
            Ok(Ran { kernel_log, kernel_log_omitted: Some(omitted).filter(|&count| count > 0), cursor, state, ..ran })
        })
        .await
    }
}

impl Dialogue<'_> {
    /// Gets the console to an empty prompt that takes commands, without running anything, and returns its profile.
    pub async fn ready_for(&self, command: &str) -> Result<Arc<Profile>> {
        let (spec, state) = (self.uart.spec(), self.look(|console| console.state()));
        let is_its_command = |profile: &&Arc<Profile>| fits(&profile.commands, command.as_bytes());
        let was_promptless = self.uart.habits.lock().promptless;
        let may_be_promptless = match was_promptless {
            true => self.look(|console| console.prompt().is_none()),
            false => state == State::Unknown && self.look(|console| console.last_prompt().is_none()),
        };
        let recognised = spec.rules.profiles.iter().filter(|_| may_be_promptless).find(is_its_command);
        if let Some(promptless) = spec.profile.as_ref().or(recognised).filter(|profile| profile.prompt.is_none()) {
            self.uart.habits.lock().promptless = true;
            return Ok(promptless.clone());
        }
        let (at_prompt, began) = (|console: &mut Console| console.prompt().is_some(), std::time::Instant::now());
        let waiting = self.look(|console| console.is_running_command() || console.state() == State::Booting);
        if !self.look(|console| console.is_at_trusted_prompt()) {
            // A board that logs all the time is never silent.
            let is_logging =
                |console: &mut Console| began.elapsed() > PROMPT_PATIENCE && console.buried_prompt().is_some();
            let patience = if waiting { PROMPT_PATIENCE } else { PROMPT_PATIENCE / 10 };
            if self
                .listen(patience, |console| (at_prompt(console) || is_logging(console)).then_some(()))
                .await?
                .is_some()
                && self.look(at_prompt)
            {
                self.rests(patience, at_prompt).await?;
            }
        }
        if let Some((profile, length)) = self.half_typed().filter(|(profile, _)| profile.state.takes_commands()) {
            self.erase(&profile, length).await?;
        } else if self.look(|console| {
            console.state() == State::Unknown && !console.is_running_command() && !console.asks_for_password()
        }) {
            self.probe(CTRL_C).await?;
        }
        self.look(|console| {
            console
                .prompt()
                .or(console.buried_prompt())
                .cloned()
                .filter(|profile| profile.state.takes_commands())
                .ok_or_else(|| not_ready(console))
        })
    }

    fn script(&self, profile: &Profile, command: &str, plain: bool) -> Result<Script> {
        let habits = *self.uart.habits.lock();
        let max_line =
            [profile.max_line, self.uart.spec().pacing.max_line, habits.max_line].into_iter().flatten().min();
        Script::new(profile, command, max_line.unwrap_or(4095), plain, habits.pace > 0)
    }

    /// Types `command` until its echo is right, more slowly each time, and only then presses Enter.
    pub async fn enter(&self, profile: &Profile, command: &str, plain: bool) -> Result<Entered> {
        let (first_pace, mut last_cut) = (self.uart.habits.lock().pace, None);
        loop {
            let script = self.script(profile, command, plain)?;
            let Mismatch { echo, cut_at } = match self.type_script(profile, &script, command).await? {
                Ok(echoed) => {
                    let (upsets, cursor) = (self.look(|console| console.upsets()), self.uart.device.journal.head());
                    self.press_afresh(
                        profile.paste.as_ref().filter(|_| script.pasted).map_or(&profile.enter, |paste| &paste.end),
                    )
                    .await?;
                    self.ticket.commit();
                    if let Some(markers) = script.markers.as_ref().filter(|_| profile.posix) {
                        self.look(|console| console.await_marker(&markers.end));
                    }
                    return Ok(Entered { markers: script.markers, echoed, upsets, cursor });
                }
                Err(mismatch) => mismatch,
            };
            let erased = self.erase(profile, script.lines.iter().map(String::len).max().unwrap_or(0)).await;
            self.ticket.declined();
            // Cut at the same place at two speeds: that is the console's limit, and no slower pace will help.
            if cut_at.is_some() && cut_at == last_cut && erased.is_ok() {
                *self.uart.habits.lock() =
                    super::dialogue::Habits { pace: first_pace, max_line: cut_at, promptless: false };
                match self.script(profile, command, plain) {
                    Ok(_) => continue,
                    Err(_) => {
                        return Err(crate::Error { code: Code::EchoMismatch, ..too_long(command.len(), echo.len()) });
                    }
                }
            }
            last_cut = cut_at;
            if erased.is_err() || !self.slow_down() {
                self.uart.habits.lock().pace = first_pace;
                let message = format!(
                    "The console echoed `{}` and not what was typed, however slowly. Enter was not pressed. \
                     Check the baud rate and the wiring; if it never echoes, use serial_send.",
                    excerpt(&echo)
                );
                return Err(Code::EchoMismatch.because(message));
            }
        }
    }

    async fn type_script(&self, profile: &Profile, script: &Script, command: &str) -> Result<Result<bool, Mismatch>> {
        // Quoting or a line break may leave a password in pieces that would not be recognised.
        let count =
            |text: &str| self.uart.spec().password().map_or(0, |word| memmem::find_iter(text.as_bytes(), word).count());
        let secret = count(command) > script.lines.iter().map(|line| count(line)).sum();
        let paste = profile.paste.as_ref().filter(|_| script.pasted);
        let wants_more = |console: &mut Console| match paste {
            Some(paste) => paste.prompt.is_match(console.line()),
            None => fits(&profile.continuation, console.line()),
        };
        let mut echoed = true;
        for (index, line) in script.lines.iter().enumerate() {
            if let Some(key) = if index > 0 { Some(&profile.enter) } else { paste.map(|paste| &paste.begin) } {
                self.press_afresh(key).await?;
                // Its next prompt may be any text at all, since the user can set it.
                let prompted =
                    |console: &mut Console| (!tap(console).text.is_empty() && wants_more(console)).then_some(());
                if self.listen(PROMPT_PATIENCE / if index > 0 { 3 } else { 1 }, prompted).await?.is_none() && index == 0
                {
                    self.ticket.declined();
                    let message =
                        "This console has no paste mode, so it takes one line of ASCII at a time. Nothing was run.";
                    return Err(Code::Unsupported.because(message));
                }
            }
            match self.type_line(profile, line, secret).await? {
                Ok(was_echoed) => echoed = was_echoed,
                mismatch => return Ok(mismatch),
            }
        }
        Ok(Ok(echoed))
    }

    async fn run_one(&self, profile: &Arc<Profile>, command: &str, most: usize, ran: &mut Ran) -> Result<()> {
        let entered = self.enter(profile, command, false).await?;
        let ending = self.await_ending(profile, &entered).await;
        let end = ending.as_ref().map_or_else(|_| self.tapped(|tap| tap.text.len()), |ending| ending.end);
        ran.add(self.tapped(|tap| tap.output(|text| output_start(text, &entered, profile), end, most)));
        let ending = ending.map_err(|error| match error.code {
            Code::Timeout => {
                error.and("The command is still running: wait with serial_expect, or stop it by sending \\u0003.")
            }
            _ => error,
        })?;
        self.uart.habits.lock().promptless = ending.result.is_some();
        (ran.exit_code, ran.result) = (ending.exit_code, ending.result);
        if ending.exit_code.is_some() {
            return self.await_next_prompt(profile).await;
        }
        let is_back = self.look(|console| console.upsets() == entered.upsets && console.prompt().is_some());
        if let Some(question) = profile.ask_exit_code.as_ref().filter(|_| entered.markers.is_none() && is_back) {
            let asked = self.enter(profile, question, true).await?;
            let end = self.await_ending(profile, &asked).await?.end;
            ran.exit_code = self.tapped(|tap| tap.text.string(0..end).trim().parse().ok());
        }
        Ok(())
    }

    async fn await_ending(&self, profile: &Profile, entered: &Entered) -> Result<Ending> {
        let old_prompt =
            self.look(|console| console.last_prompt().map(|(_, prompt)| prompt.to_vec())).unwrap_or_default();
        let (mut searched, mut blocks_closed) = (0, 0);
        loop {
            let mut sure = |console: &mut Console| sure_ending(console, profile, entered, &mut searched);
            let quiet = if entered.markers.is_some() { UNMARKED } else { super::dialogue::SETTLED };
            if let Some(ending) = self.listen(quiet, &mut sure).await? {
                return Ok(ending);
            }
            // It has gone quiet. Is that at a prompt?
            let (line, length, prompt) =
                self.look(|c| (c.line().to_vec(), tap(c).text.len(), c.prompt().map(|prompt| prompt.name.clone())));
            let is_other = prompt.as_ref().is_some_and(|name| *name != profile.name && name != "generic");
            let is_back = !old_prompt.is_empty()
                && line.ends_with(&old_prompt)
                && (entered.markers.is_none() || line == old_prompt);
            let has_changed = entered.markers.is_none() && prompt.as_ref() == Some(&profile.name);
            let has_grown = |console: &mut Console| {
                (tap(console).text.len() != length || console.upsets() != entered.upsets).then_some(())
            };
            let may_be_chance = line != old_prompt && old_prompt.len() < TELLING_PROMPT && entered.markers.is_none();
            if is_back && may_be_chance && self.listen(UNMARKED, has_grown).await?.is_some() {
                continue;
            } else if length >= line.len() + usize::from(entered.echoed) && (is_back || is_other || has_changed) {
                let end = length - if is_back { old_prompt.len() } else { line.len() };
                return Ok(Ending { end, exit_code: None, result: None });
            } else if !profile.posix && length > line.len() && fits(&profile.continuation, &line) {
                blocks_closed += 1;
                self.close_block(profile, blocks_closed).await?;
                continue;
            }
            self.listen(Duration::MAX, has_grown).await?;
        }
    }

    /// The console wants more. A one-line Python block needs an empty line; anything else is unfinished.
    async fn close_block(&self, profile: &Profile, attempt: u32) -> Result<()> {
        if profile.closes_block && attempt == 1 {
            return self.press_afresh(&profile.enter).await;
        }
        self.erase(profile, 0).await?;
        self.tapped(|tap| tap.restart());
        Err(Code::InvalidParam
            .because("The console asked for more, so the command was discarded. Close its quotes and brackets."))
    }

    /// After the end marker comes a prompt, whatever it looks like now.
    async fn await_next_prompt(&self, profile: &Arc<Profile>) -> Result<()> {
        let is_own = |console: &mut Console| console.prompt().is_some_and(|prompt| prompt.name == profile.name);
        let is_same = |console: &mut Console| console.last_prompt().is_some_and(|(_, prompt)| prompt == console.line());
        let came = async {
            self.listen(PROMPT_PATIENCE / 3, |console| (is_own(console) || is_same(console)).then_some(())).await?;
            if !self.look(is_same) {
                self.listen(super::dialogue::SETTLED, |_| None::<()>).await?;
            }
            Ok(())
        };
        // The command has ended, whatever happens now. A background job may print for ever.
        let came: Result<Result<()>, _> = tokio::time::timeout(PROMPT_PATIENCE, came).await;
        self.look(|console| console.command_ended(profile, came == Ok(Ok(()))));
        Ok(())
    }
}

/// An ending that needs no silence to be believed. `searched` spares looking at text twice.
fn sure_ending(console: &mut Console, profile: &Profile, entered: &Entered, searched: &mut usize) -> Option<Ending> {
    let restarted = console.upsets() != entered.upsets;
    let tap = tap(console);
    let text = &tap.text;
    let (from, whole_lines) = (tap.offset_of(*searched), memrchr(b'\n', text).map_or(0, |newline| newline + 1));
    let mut end = from.min(whole_lines);
    *searched = tap.position_of(whole_lines);
    for line in text[end..whole_lines].split_inclusive(|&byte| byte == b'\n') {
        let words = line.trim_ascii_end();
        let marked = entered
            .markers
            .as_ref()
            .and_then(|markers| Some((memmem::find(words, markers.end.as_bytes())?, markers.end.len())));
        let code = marked.map(|(at, length)| (at, String::from_utf8_lossy(&words[at + length..])));
        if let Some((at, code)) = code.filter(|(_, code)| !code.contains('$')) {
            // Under `set -x` the shell shows the marker's own command first.
            let at = if words[..at].ends_with(b"+ echo ") { 0 } else { at };
            return Some(Ending { end: end + at, exit_code: code.parse().ok(), result: None });
        }
        end += line.len();
        if fits(&profile.final_line, words) {
            return Some(Ending { end, exit_code: None, result: Some(String::from_utf8_lossy(words).into()) });
        }
    }
    restarted.then_some(Ending { end: text.len(), exit_code: None, result: None })
}

fn output_start(text: &[u8], entered: &Entered, profile: &Profile) -> usize {
    let begin = entered.markers.as_ref().map(|markers| format!("\n{}\n", markers.begin));
    match begin.and_then(|begin| memmem::find(text, begin.as_bytes()).map(|at| at + begin.len())) {
        Some(start) => start,
        None if profile.final_line.is_some() => text.len() - text.trim_ascii_start().len(),
        // The echo of Enter.
        None => usize::from(entered.echoed && text.starts_with(b"\n")),
    }
}

fn not_ready(console: &Console) -> crate::Error {
    Code::WrongState.because(match console.state() {
        _ if console.asks_for_password() => {
            "The console is asking for a password. Answer with serial_send, or call serial_reach.".into()
        }
        _ if console.is_running_command() => {
            "An earlier command is still running. Wait for its prompt, or stop it by sending \\u0003.".into()
        }
        State::Unknown => {
            "The console shows no prompt that is known, even after Ctrl-C. Use serial_send, or give the port a profile."
                .into()
        }
        state => format!(
            "The console's state is {}, and it shows no prompt for commands. Call serial_reach first.",
            state.name()
        ),
    })
}
