//! One wait: follows a device's text from a cursor until the pattern matches, and gives a match time to settle.

use super::echo::{EchoTracker, Judgement};
use super::matcher::{Found, Matcher, Verdict};
use super::{Pattern, explain};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result};
use crate::events::{Body, TextStream, WaitPhase};
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// The silence after which a prompt, such as `# $`, is taken to be the last word. USB adapters pause for 16 ms.
const PROMPT_SILENCE: Duration = Duration::from_millis(35);
/// The silence after which a value, such as `(\d+)`, is taken to be whole.
const VALUE_SILENCE: Duration = Duration::from_millis(100);
/// A match that keeps growing is reported after this long.
const LONGEST_SETTLING: Duration = Duration::from_secs(1);
/// The silence after which half an echo is taken to be a reply.
const ECHO_SILENCE: Duration = Duration::from_millis(500);
/// How long past its deadline a wait may go on reading text that had come in time.
const CATCH_UP: Duration = Duration::from_secs(2);
/// A costly pattern gives way to the devices on its thread this often.
const TIME_SLICE: Duration = Duration::from_millis(1);
const SCAN_BYTES: usize = 2048;

#[derive(Clone)]
pub struct WaitSpec {
    pub pattern: Arc<Pattern>,
    pub timeout: Duration,
    /// The longest match.
    pub max_chars: usize,
}

#[derive(Debug, Serialize)]
pub struct Matched {
    #[serde(flatten)]
    pub found: Found,
    /// Part of the history that was searched is gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// What a wait needs to know of the device that it listens to.
pub trait Source {
    fn device(&self) -> &Device;
    /// Why nothing more will be received, if that is so.
    fn ended(&self) -> Option<Error>;
    /// How long one character takes to arrive.
    fn character_time(&self) -> Duration;
    /// One word for why nothing has matched since the wait began, when `received` bytes came, and a sentence of advice.
    fn diagnose(&self, received: u64, waited: Duration, binary: bool) -> (&'static str, String);
    /// A pattern as it may be recorded.
    fn conceal(&self, text: &str) -> String;
    /// The last lines received.
    fn tail(&self) -> String;
}

pub struct Wait<'a, S> {
    source: &'a S,
    spec: &'a WaitSpec,
    stream: TextStream,
    matcher: Matcher,
    echo: EchoTracker,
    /// A crash after this cursor ends the wait.
    pending_from: u64,
    /// Where the match so far ends, since when it has ended there, and since when there has been a match at all.
    settling: Option<(u64, Instant, Instant)>,
}

impl<'a, S: Source> Wait<'a, S> {
    /// Waits for a match after `start` that is no part of the echo of `sent`, and records how it went.
    pub async fn run(
        source: &'a S,
        call: &Call,
        spec: &'a WaitSpec,
        began: Instant,
        start: u64,
        sent: &[u8],
    ) -> Result<Matched> {
        let device = source.device();
        let record = |phase, cursor, patterns| {
            device.journal.append(Body::Expect { phase, cursor, patterns }, Some(&call.origin))
        };
        let stream = match spec.pattern.raw {
            true => TextStream::raw(&device.journal, start),
            false => TextStream::clean(&device.journal, start).await?,
        };
        let recorded = record(
            WaitPhase::Started,
            start,
            spec.pattern.sources.iter().map(|pattern| source.conceal(pattern)).collect(),
        );
        let pending_from = if sent.is_empty() { recorded } else { start };
        let (matcher, received) = (Matcher::new(spec.pattern.clone(), spec.max_chars), device.counters.rx_bytes.get());
        let mut wait =
            Self { source, spec, stream, matcher, echo: EchoTracker::new(sent), pending_from, settling: None };
        let outcome = call.cancel.run_until_cancelled(wait.find(began + spec.timeout)).await;
        let error = match outcome.unwrap_or_else(|| Err(Error::cancelled())) {
            Ok(found) => {
                record(device.count_wait(None), found.cursor, Vec::new());
                return Ok(Matched { found, truncated: wait.stream.truncated() });
            }
            Err(error) => error,
        };
        record(device.count_wait(Some(&error)), start, Vec::new());
        let facts = explain::Failure {
            start,
            resume: wait.echo.end().unwrap_or(start),
            received: device.counters.rx_bytes.get() - received,
            waited: began.elapsed(),
            truncated: wait.stream.truncated(),
        };
        Err(explain::explain(error, source, spec, facts).await)
    }

    async fn find(&mut self, deadline: Instant) -> Result<Found> {
        let (mut slice, mut last_in_time) = (Instant::now(), None);
        loop {
            let (verdict, now) = (self.matcher.scan(SCAN_BYTES), Instant::now());
            if now > slice + TIME_SLICE {
                tokio::task::yield_now().await;
                slice = Instant::now();
            }
            let overdue = now >= deadline && {
                let last = *last_in_time.get_or_insert_with(|| self.source.device().journal.head());
                now > deadline + CATCH_UP || (self.stream.cursor() >= last && !self.matcher.has_unscanned())
            };
            let ripe = self.ripe_at(verdict, now);
            let has_waited = self.settling.is_some_and(|(_, _, first)| now > first + LONGEST_SETTLING);
            // Text that is already here gets its say before a match is taken or time is up.
            let crash = self.crash().filter(|_| ripe.is_none() && !self.matcher.has_unscanned());
            if let Some(error) = crash {
                return Err(error);
            }
            let more = verdict != Verdict::Final && !overdue && !has_waited;
            if more && (self.matcher.has_unscanned() || self.read().await?) {
                continue;
            }
            let mut wake = deadline;
            let is_ripe = ripe.is_some_and(|ripe| ripe <= now || overdue || has_waited);
            match if is_ripe { self.matcher.found_aside().await } else { None } {
                Some(found) => match self.echo.judge(found.first, found.cursor) {
                    Judgement::Reply => return Ok(found),
                    Judgement::Echo(end) => {
                        self.matcher.restart_after(end);
                        self.settling = None;
                        continue;
                    }
                    Judgement::Undecided if !overdue => {
                        self.await_rest_of_echo(deadline).await?;
                        continue;
                    }
                    Judgement::Undecided => {}
                },
                None => wake = ripe.map_or(wake, |ripe| ripe.min(wake)),
            }
            if overdue {
                return Err(self.timed_out(last_in_time));
            }
            if let Some(error) = self.source.ended().filter(|_| ripe.is_none()) {
                return Err(error);
            }
            self.sleep(wake).await;
            slice = Instant::now();
        }
    }

    fn timed_out(&self, last_in_time: Option<u64>) -> Error {
        let (patterns, ms) =
            (self.source.conceal(&self.spec.pattern.sources.join("` or `")), self.spec.timeout.as_millis());
        let error = Code::Timeout.because(format!("No match for `{}` in {ms} ms.", crate::error::excerpt(&patterns)));
        if last_in_time <= Some(self.stream.cursor()) && !self.matcher.has_unscanned() {
            return error;
        }
        // The window is what a match could still begin in.
        let reached =
            if self.matcher.window.is_empty() { self.stream.cursor() } else { self.matcher.window.cursor_at(1) - 1 };
        error.and("That was too short to search all of the history.").with("cursor", reached).with("more", true)
    }

    /// A fatal incident that the text has been read up to.
    fn crash(&self) -> Option<Error> {
        let device = self.source.device();
        let (seq, incident) = device.incident_after(self.pending_from, |incident| incident.fatal)?;
        (seq <= self.stream.cursor()).then(|| incident.error(&device.name))
    }

    async fn read(&mut self) -> Result<bool> {
        let more = self.stream.extend(&mut self.matcher.window).await?;
        self.echo.observe(&self.matcher.window);
        Ok(more)
    }

    /// Returns whether it was woken by an event.
    async fn sleep(&self, until: Instant) -> bool {
        tokio::select! {
            biased;
            () = self.stream.follower.ready() => true,
            () = sleep_until(until) => false,
        }
    }

    async fn await_rest_of_echo(&mut self, deadline: Instant) -> Result<()> {
        let (length, quiet) = (self.matcher.window.len(), Instant::now() + ECHO_SILENCE);
        while self.matcher.window.len() == length && Instant::now() < quiet.min(deadline) {
            if !self.read().await? {
                self.sleep(quiet.min(deadline)).await;
            }
        }
        if self.matcher.window.len() == length && Instant::now() >= quiet {
            self.echo.decide();
        }
        Ok(())
    }

    /// When the match so far may be reported, if there is one.
    fn ripe_at(&mut self, verdict: Verdict, now: Instant) -> Option<Instant> {
        self.settling = self.matcher.match_end().map(|end| match self.settling {
            Some((known, since, first)) => (end, if known == end { since } else { now }, first),
            None => (end, now, now),
        });
        let (_, since, _) = self.settling?;
        Some(match verdict {
            Verdict::Final => now,
            _ => {
                since
                    + 2 * self.source.character_time()
                    + if self.matcher.needs_end() { PROMPT_SILENCE } else { VALUE_SILENCE }
            }
        })
    }
}
