//! logcat as a phone's received stream, and the crashes in it.

use super::Phone;
use super::adb::Output;
use super::handset::{LARGEST_DUMP, READ_DEADLINE};
use crate::call::Call;
use crate::device::Device;
use crate::error::{Code, Error, Result, excerpt};
use crate::expect::{Matched, Source, Wait, WaitSpec};
use crate::incidents::Incident;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// Of `01-31 12:00:00.000`.
const STAMP: usize = 18;
const SHORTEST_SECRET: usize = 4;
const MOST_SECRETS: usize = 16;
const SECRET_TIME: Duration = Duration::from_secs(60);
const EXCERPT_LINES: usize = 12;
/// The tag that reports each kind, and how the report begins.
const CRASHES: [(&str, &str, &str); 4] = [
    ("app_crash", "AndroidRuntime", "FATAL EXCEPTION"),
    ("system_crash", "AndroidRuntime", "*** FATAL EXCEPTION IN SYSTEM PROCESS"),
    ("native_crash", "libc", "Fatal signal"),
    ("anr", "ActivityManager", "ANR in "),
];

/// What was lately typed in secret. An app or its keyboard may log it.
#[derive(Default)]
pub struct Secrets(Mutex<VecDeque<(Instant, String)>>);

impl Secrets {
    pub fn add(&self, text: &str) {
        let mut secrets = self.0.lock();
        secrets.extend((text.len() >= SHORTEST_SECRET).then(|| (Instant::now(), text.into())));
        let surplus = secrets.len().saturating_sub(MOST_SECRETS);
        secrets.drain(..surplus);
    }

    fn mask(&self, bytes: &mut [u8]) {
        let mut secrets = self.0.lock();
        secrets.retain(|(typed, _)| typed.elapsed() < SECRET_TIME);
        for (_, secret) in secrets.iter() {
            let places: Vec<usize> = memchr::memmem::find_iter(bytes, secret).collect();
            places.into_iter().for_each(|at| bytes[at..at + secret.len()].fill(b'*'));
        }
    }
}

/// Where the next logcat begins.
#[derive(Clone, Default)]
pub enum Position {
    #[default]
    Now,
    Boot,
    /// After this many lines with this stamp.
    After(String, usize),
}

fn stamp(line: &[u8]) -> Option<&str> {
    let fits = |(byte, form): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { byte == form };
    str::from_utf8(line.get(..STAMP).filter(|stamp| stamp.iter().zip(b"00-00 00:00:00.000").all(fits))?).ok()
}

impl Position {
    fn option(&self) -> String {
        match self {
            Self::Now => " -T 1".into(),
            Self::Boot => String::new(),
            Self::After(stamp, _) => format!(" -T '{stamp}'"),
        }
    }

    fn advance(&mut self, line: &[u8]) {
        match (stamp(line), &mut *self) {
            (Some(stamp), Self::After(last, count)) if stamp == last => *count += 1,
            (Some(stamp), _) => *self = Self::After(stamp.into(), 1),
            (None, _) => {}
        }
    }

    /// Whether a logcat that was resumed here is still repeating what is recorded.
    fn repeats(&mut self, line: &[u8]) -> bool {
        match (stamp(line), &mut *self) {
            (None, Self::After(..)) => {}
            (Some(stamp), Self::After(last, count)) if stamp == last && *count > 0 => *count -= 1,
            (Some(stamp), Self::After(last, _)) if stamp < last.as_str() && stamp[..2] == last[..2] => {}
            _ => *self = Self::Now,
        }
        matches!(self, Self::After(..))
    }
}

/// The tag and the message of an error: `01-31 12:00:00.000  4242  4242 E AndroidRuntime: FATAL EXCEPTION: main`
fn error_in(line: &str) -> Option<(&str, &str)> {
    let rest = line.get(STAMP..)?.trim_start_matches(|character: char| character == ' ' || character.is_ascii_digit());
    let (tag, message) = rest.strip_prefix(['E', 'F'])?.split_once(": ")?;
    Some((tag.trim(), message.trim_end()))
}

/// `lines` are in the log, and end at `end`.
pub(super) fn crashes(lines: &[u8], end: u64) -> impl Iterator<Item = Incident> {
    let mut rest = lines;
    lines.split_inclusive(|byte| *byte == b'\n').filter_map(move |line| {
        let from_here = rest;
        rest = &rest[line.len()..];
        let line = String::from_utf8_lossy(line);
        let (tag, message) = error_in(&line)?;
        let (kind, ..) = CRASHES.iter().find(|(_, reporter, start)| tag == *reporter && message.starts_with(start))?;
        let report: Vec<_> =
            from_here.split(|byte| *byte == b'\n').take(EXCERPT_LINES).map(String::from_utf8_lossy).collect();
        let report: Vec<&str> = report
            .iter()
            .filter_map(|line| error_in(line))
            .filter(|(other, _)| *other == tag)
            .map(|(_, message)| excerpt(message))
            .collect();
        let process = report.get(1).filter(|next| next.starts_with("Process: ")).map(|next| format!(" ({next})"));
        let line = format!("{}{}", excerpt(message), process.unwrap_or_default());
        Some(Incident {
            kind: (*kind).into(),
            fatal: false,
            line,
            excerpt: report.join("\n"),
            cursor: end - rest.len() as u64,
        })
    })
}

impl Phone {
    pub fn records_logcat(&self) -> bool {
        self.spec().logcat.unwrap_or_else(|| self.platform.phone_settings().logcat)
    }

    /// Only whole lines are recorded, so that it can go on from the last one after the link has dropped.
    pub(super) async fn follow_logcat(&self, position: &mut Position) -> Result<()> {
        let (mut logcat, mut output, mut resumed) = (self.connect().await?, Output::default(), position.clone());
        self.bounded(READ_DEADLINE, logcat.start(&format!("logcat -v threadtime{}", position.option()))).await?;
        while !logcat.more(&mut output, LARGEST_DUMP).await? {
            let whole = memchr::memrchr(b'\n', &output.stdout).map_or(0, |newline| newline + 1);
            let lines = || output.stdout[..whole].split_inclusive(|byte| *byte == b'\n');
            let repeated: usize = lines().take_while(|line| resumed.repeats(line)).map(<[u8]>::len).sum();
            let fresh = &mut output.stdout[repeated..whole];
            if !fresh.is_empty() {
                fresh.split_inclusive(|byte| *byte == b'\n').for_each(|line| position.advance(line));
                self.secrets.mask(fresh);
                self.device.counters.rx_bytes.add(fresh.len());
                crashes(fresh, self.device.journal.receive(fresh)).for_each(|incident| self.device.report(incident));
            }
            output.stdout.drain(..whole);
            self.device.journal.room().await;
        }
        Ok(())
    }

    /// The last lines of the phone's own buffer, for a phone whose logcat is not recorded.
    pub async fn recent_logcat(&self, call: &Call, lines: usize) -> Result<String> {
        self.look(call, READ_DEADLINE, async move |phone| {
            let mut output = phone.shell(&format!("logcat -v threadtime -t {lines}"), LARGEST_DUMP).await?;
            phone.secrets.mask(&mut output.stdout);
            output.succeeded("logcat").map(|()| output.text().into())
        })
        .await
    }

    pub async fn wait_in_logcat(&self, call: &Arc<Call>, after: Option<u64>, spec: WaitSpec) -> Result<Matched> {
        let (phone, call, journal) = (self.owned(), call.clone(), &self.device.journal);
        let (start, place) = (journal.check_cursor(after.unwrap_or(journal.head()))?, self.device.waits.reserve()?);
        self.device
            .waits
            .run(place, async move || Wait::run(&*phone, &call, &spec, Instant::now(), start, &[]).await)
            .await
    }
}

impl Source for Phone {
    fn device(&self) -> &Device {
        &self.device
    }

    fn ended(&self) -> Option<Error> {
        self.post
            .retirement()
            .is_cancelled()
            .then(|| Code::DeviceOffline.because("The broker no longer serves this phone."))
    }

    fn character_time(&self) -> Duration {
        Duration::ZERO
    }

    fn diagnose(&self, received: u64, _: Duration, _: bool) -> (&'static str, String) {
        match self.check_online() {
            Err(error) => ("offline", error.message),
            Ok(()) if received == 0 => {
                ("silent", "logcat printed nothing. Pass an earlier cursor as after_seq.".into())
            }
            Ok(()) => ("no_match", "Read what came with de_logcat, and adjust the pattern.".into()),
        }
    }

    fn conceal(&self, text: &str) -> String {
        text.into()
    }

    /// The last lines of a log that everything writes to say nothing of the wait.
    fn tail(&self) -> String {
        String::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resumed_logcat_skips_exactly_what_is_recorded() {
        let lines = [
            "--------- beginning of main",
            "01-02 10:00:00.001 a",
            "01-02 10:00:00.002 b",
            "01-02 10:00:00.002 c",
            "01-02 10:00:00.001 d",
        ];
        let mut position = Position::Now;
        lines[..3].iter().for_each(|line| position.advance(line.as_bytes()));
        assert_eq!(position.option(), " -T '01-02 10:00:00.002'");
        assert_eq!(lines.map(|line| position.repeats(line.as_bytes())), [true, true, true, false, false]);
    }

    #[test]
    fn a_crash_counts_only_from_the_tag_that_reports_it() {
        let log = "01-02 10:00:00.001  7  7 E Chat    : E AndroidRuntime: FATAL EXCEPTION: main\n\
            01-02 10:00:00.002  1  2 E ActivityManager: ANR in a.b (a.b/.Main)\n\
            01-02 10:00:00.003  8  8 F libc    : Fatal signal 11 (SIGSEGV)\n";
        let found: Vec<_> = crashes(log.as_bytes(), 1000).map(|incident| (incident.kind, incident.cursor)).collect();
        assert_eq!(found, [("anr".into(), 937), ("native_crash".into(), 1000)]);
    }
}
