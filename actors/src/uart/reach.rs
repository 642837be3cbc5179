//! `serial_reach`: takes a board from wherever it is to its bootloader or to a shell, one step at a time.

use super::dialogue::{CTRL_C, Dialogue, tap};
use super::{Login, Uart};
use crate::board::{Board, Power};
use crate::call::Call;
use crate::console::{Console, Profile, State, fits};
use crate::error::{Code, Result};
use bytes::Bytes;
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;

/// What is tried, in turn, on a console that shows no prompt. A getty ignores Ctrl-C, and starts again at Ctrl-D.
const PROBES: [&str; 2] = [CTRL_C, "\x04"];
/// The silence after which a console without a prompt is looked at again.
const PATIENCE: Duration = Duration::from_millis(500);
/// `login` discards what is typed before it has turned the echo off, which may be after it has asked.
const BEFORE_PASSWORD: Duration = Duration::from_millis(60);
/// The silence at a prompt after which a restart is not coming.
const REFUSED: Duration = Duration::from_secs(15);
const MOST_RESTARTS: usize = 2;

#[derive(Serialize)]
pub struct Reached {
    pub state: State,
    pub cursor: u64,
    /// What had to be done.
    pub steps: Vec<&'static str>,
}

/// What a console is waiting for.
enum Cue {
    Prompt(Arc<Profile>),
    Countdown(Arc<Profile>),
    Activation(Arc<Profile>),
    Password,
}

struct Journey<'a, 'b> {
    dialogue: &'a mut Dialogue<'b>,
    goal: State,
    /// Its power is cycled if the port has no `reset`.
    board: Option<Arc<Board>>,
    must_reset: bool,
    probes: usize,
    steps: Vec<&'static str>,
}

impl Uart {
    /// `goal` is `Bootloader` or `Shell`.
    pub async fn reach(
        &self,
        call: &Arc<Call>,
        goal: State,
        reset: bool,
        board: Option<Arc<Board>>,
        timeout: Duration,
    ) -> Result<Reached> {
        let what = format!("reach {}{}", goal.name(), if reset { " after a reset" } else { "" });
        self.converse(call, what, timeout, 0, async move |dialogue| {
            let mut journey = Journey { dialogue, goal, board, must_reset: reset, probes: 0, steps: Vec::new() };
            let state = journey.travel().await.map_err(|error| error.with("steps", &journey.steps))?;
            Ok(Reached { state, cursor: journey.dialogue.uart.device.journal.head(), steps: journey.steps })
        })
        .await
    }
}

impl Journey<'_, '_> {
    async fn travel(&mut self) -> Result<State> {
        let crashed = self.dialogue.look(|console| console.state() == State::Crashed);
        if (self.must_reset || crashed) && self.can_reset() {
            self.reset_by_wire().await?;
        }
        loop {
            match self.step().await {
                Ok(Some(state)) => return Ok(state),
                Ok(None) => {}
                // Someone else has reset the board, which is as good a start as any.
                Err(error) if error.details.get("incident").is_some_and(|kind| kind == "unexpected_reboot") => {
                    self.dialogue.start = self.dialogue.uart.device.journal.head();
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn did(&mut self, step: &'static str) -> Result<()> {
        self.steps.push(step);
        self.dialogue.ticket.commit();
        match self.steps.iter().filter(|&&done| done == step).count() > MOST_RESTARTS + 1 {
            true => Err(Code::WrongState
                .because(format!("The board keeps coming back to where `{step}` was needed. Read its log."))),
            false => Ok(()),
        }
    }

    fn can_reset(&self) -> bool {
        self.board.is_some() || self.dialogue.uart.spec().reset.is_some()
    }

    async fn reset_by_wire(&mut self) -> Result<()> {
        let (ticket, upsets) = (self.dialogue.ticket, self.dialogue.look(|console| console.upsets()));
        match (self.dialogue.uart.spec().reset.clone(), &self.board) {
            (None, Some(board)) => {
                let call = ticket.call().child();
                ticket.leaving(0);
                board
                    .power(&call, Power::Cycle)
                    .await
                    .inspect_err(|_| _ = (call.effect() == crate::writes::Effect::None).then(|| ticket.declined()))?;
            }
            (steps, _) => self.dialogue.link.play(ticket, steps.unwrap_or_default()).await?,
        }
        self.must_reset = false;
        self.did("reset")?;
        self.await_restart(upsets).await
    }

    /// A prompt that shows before the board has gone down is not the one that is wanted.
    async fn await_restart(&self, upsets: u64) -> Result<()> {
        let is_other = |console: &mut Console| {
            console.upsets() != upsets || self.cue(console).is_some_and(|cue| matches!(cue, Cue::Countdown(_)))
        };
        while self.dialogue.listen(REFUSED, |console| is_other(console).then_some(())).await?.is_none() {
            if self.dialogue.look(|console| console.prompt().is_some() && tap(console).text.contains(&b'\n')) {
                return Err(Code::WrongState
                    .because("The board stayed at its prompt and did not restart. Read `tail` for why."));
            }
        }
        Ok(())
    }

    fn cue(&self, console: &mut Console) -> Option<Cue> {
        let spec = self.dialogue.uart.spec();
        // A getty's invitation ends its line, and a countdown does not.
        let last_line = console.recent(200).trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let find =
            |is_it: &dyn Fn(&Profile) -> bool| spec.rules.profiles.iter().find(|profile| is_it(profile)).cloned();
        let counting = find(&|profile| fits(&profile.autoboot, console.line())).map(Cue::Countdown);
        let cue = console.prompt().cloned().map(Cue::Prompt).or(counting);
        cue.or_else(|| find(&|profile| fits(&profile.activate, last_line)).map(Cue::Activation))
            .or(console.asks_for_password().then_some(Cue::Password))
    }

    async fn step(&mut self) -> Result<Option<State>> {
        let cue = self.dialogue.listen(PATIENCE, |console| self.cue(console)).await?;
        if !matches!(cue, None | Some(Cue::Countdown(_)))
            && !self.dialogue.rests(Duration::ZERO, |console| self.cue(console).is_some()).await?
        {
            return Ok(None);
        }
        match self.dialogue.look(|console| self.cue(console)) {
            Some(Cue::Prompt(profile)) => return self.at_prompt(&profile).await,
            Some(Cue::Countdown(profile)) => {
                self.must_reset = false;
                if self.goal == State::Bootloader {
                    self.dialogue.press(&profile.interrupt).await?;
                    self.did("stopped autoboot")?;
                }
                self.await_change(|console| !fits(&profile.autoboot, console.line())).await?;
            }
            Some(Cue::Activation(profile)) => {
                self.dialogue.press_afresh(&profile.enter).await?;
                self.did("activated the console")?;
                self.await_change(|console| console.prompt().is_some()).await?;
            }
            // Nobody knows whose password is wanted.
            Some(Cue::Password) | None => self.nudge().await?,
        }
        Ok(None)
    }

    async fn await_change(&self, has_changed: impl Fn(&mut Console) -> bool) -> Result<()> {
        self.dialogue.listen(Duration::MAX, |console| has_changed(console).then_some(())).await.map(drop)
    }

    async fn nudge(&mut self) -> Result<()> {
        let (state, running) = self.dialogue.look(|console| (console.state(), console.is_running_command()));
        let on_its_way = matches!(state, State::Booting | State::Crashed) || self.steps.last() == Some(&"logged in");
        let (tail, is_answered) = self.dialogue.look(|console| {
            (
                console.tail(),
                !tap(console).text.is_empty() && !console.line().is_empty() && !console.asks_for_password(),
            )
        });
        if let Some((profile, length)) = self.dialogue.half_typed() {
            return self.dialogue.erase(&profile, length).await;
        } else if state == State::Booting && self.probes == 0 && tail.contains("login: [") {
            // Services that start late print over the getty's prompt.
            self.probes = PROBES.len();
            return self.dialogue.probe(PROBES[1]).await;
        } else if self.probes == 1 && is_answered && !running && !tail.trim_end().ends_with("^C") {
            // Ctrl-D would end that shell.
            return Err(Code::WrongState
                .because("The console answers Ctrl-C with a prompt that is not known. Give the port a profile."));
        } else if let Some(key) = PROBES.get(self.probes).filter(|_| !(on_its_way || running && self.probes > 0)) {
            self.probes += 1;
            if running {
                self.did("interrupted a command")?;
            }
            return self.dialogue.probe(key).await;
        }
        let printed = self.dialogue.look(|console| console.printed_at());
        self.await_change(|console| console.printed_at() != printed).await
    }

    async fn at_prompt(&mut self, profile: &Arc<Profile>) -> Result<Option<State>> {
        let is_goal = profile.state == self.goal || (profile.state, self.goal) == (State::Repl, State::Shell);
        self.probes = 0;
        let (step, command) = match profile.state {
            _ if is_goal && !self.must_reset => return Ok(Some(profile.state)),
            _ if !is_goal && self.goal == State::Bootloader && self.can_reset() => {
                return self.reset_by_wire().await.map(|()| None);
            }
            State::Login => return self.log_in(profile).await.map(|()| None),
            State::Bootloader if !self.must_reset => ("booted", &profile.boot),
            _ => ("rebooted", &profile.reboot),
        };
        let Some(command) =
            command.as_ref().filter(|_| self.steps.iter().filter(|&&done| done == step).count() < MOST_RESTARTS)
        else {
            let (state, goal) = (profile.state.name(), self.goal.name());
            return Err(Code::WrongState.because(format!(
                "The board is at its {state}, and no command of the profile {} got it to the {goal}. \
                 Read its log, or give the port a `reset` sequence.",
                profile.name
            )));
        };
        let upsets = self.dialogue.look(|console| console.upsets());
        self.dialogue.enter(profile, command, true).await?;
        self.must_reset = false;
        self.did(step)?;
        match step {
            "booted" => {
                self.await_change(|console| {
                    console.upsets() != upsets || (tap(console).text.contains(&b'\n') && console.prompt().is_some())
                })
                .await
            }
            _ => self.await_restart(upsets).await,
        }
        .map(|()| None)
    }

    async fn log_in(&mut self, getty: &Profile) -> Result<()> {
        let (dialogue, spec) = (&*self.dialogue, self.dialogue.uart.spec());
        let unset = |what| {
            Code::WrongState.because(format!(
                "The board wants a {what}. Set `login` for {} in the config, or use serial_send.",
                spec.name
            ))
        };
        let Login { user, password } = spec.login.as_ref().ok_or_else(|| unset("login"))?;
        dialogue.enter(getty, user, true).await?;
        let is_answered = |console: &mut Console| {
            let is_greeting = console.line().starts_with(b"Last login:");
            tap(console).text.contains(&b'\n')
                && !is_greeting
                && (console.prompt().is_some() || console.asks_for_password())
        };
        dialogue.rests(Duration::MAX, is_answered).await?;
        if dialogue.look(|console| console.asks_for_password()) {
            if dialogue.look(|console| {
                console.line().to_ascii_lowercase().split(|&byte| byte == b' ').any(|word| word == b"new")
            }) {
                return Err(Code::WrongState
                    .because(format!("The board wants a new password for {user}. Set it with serial_send.")));
            }
            let keys = Bytes::from(format!("{}{}", password.as_ref().ok_or_else(|| unset("password"))?, getty.enter));
            if dialogue.listen(BEFORE_PASSWORD, |console| (!console.asks_for_password()).then_some(())).await?.is_some()
            {
                return Ok(());
            }
            dialogue.tapped(|tap| tap.restart());
            dialogue.link.transmit(dialogue.ticket, &dialogue.link.mask(keys, true)).await?;
            dialogue.rests(Duration::MAX, is_answered).await?;
        }
        // A second try could lock the account.
        if dialogue.look(|console| console.state() == State::Login || console.asks_for_password()) {
            return Err(Code::DeviceError
                .because(format!("The board refused the login of {user}. Check `login` in the config.")));
        }
        self.did("logged in")
    }
}
