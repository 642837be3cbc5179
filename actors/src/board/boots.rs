//! Finds a console's boots by playing its history to the listener that follows it live, and compares them.

use crate::console::{Console, State};
use crate::error::{Code, Result, excerpt};
use crate::events::{Body, Event, Follower, Scope, cursor_before};
use crate::text::clean;
use crate::uart::Uart;
use jiff::Timestamp;
use regex_automata::meta::Regex;
use serde_json::{Map, Value, json};
use std::collections::{HashSet, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const MOST_BOOTS: usize = 20;
const MOST_LINES: usize = 5000;
const MOST_DIFFERENCES: usize = 40;

/// Timestamps, addresses and counts.
static NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u) *(?:0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|[0-9]+)").expect("it is valid"));

struct Boot {
    time: Timestamp,
    cursor: u64,
    /// Milliseconds to each.
    stages: Map<String, Value>,
    /// `None` until it has come to one.
    outcome: Option<&'static str>,
    lines: Vec<String>,
}

impl Boot {
    fn reach(&mut self, stage: &str, time: Timestamp) {
        self.stages.entry(stage).or_insert((time.duration_since(self.time).as_millis() as i64).into());
    }

    /// Its lines that `other` has nothing like.
    fn beyond(&self, other: &Self) -> Vec<&str> {
        let shape = |line: &String| NUMBERS.split(line).map(|span| &line[span.range()]).collect::<Vec<_>>().join("#");
        let mut known: HashSet<String> = other.lines.iter().map(shape).collect();
        self.lines.iter().filter(|line| known.insert(shape(line))).map(String::as_str).take(MOST_DIFFERENCES).collect()
    }
}

struct Replay {
    console: Console,
    /// The listener's clock, and the time that it stands at.
    clock: (Instant, Option<Timestamp>),
    /// Since the last newline, with the time and the cursor of its start.
    line: (Vec<u8>, Timestamp, u64),
    boots: VecDeque<Boot>,
    counted: u64,
}

impl Replay {
    /// Notes the state as of `time`.
    fn observe(&mut self, time: Timestamp) {
        if std::mem::replace(&mut self.counted, self.console.boots()) != self.console.boots() {
            self.boots.back_mut().map(|last| last.outcome.get_or_insert("restarted"));
            self.boots.drain(..self.boots.len().saturating_sub(MOST_BOOTS - 1));
            self.boots.push_back(Boot {
                time: self.line.1,
                cursor: self.line.2,
                stages: Map::new(),
                outcome: None,
                lines: Vec::new(),
            });
        }
        let Some(boot) = self.boots.back_mut().filter(|boot| boot.outcome.is_none()) else { return };
        // A line may look like a prompt for a moment, so only one that has stayed counts.
        let state = self.console.settled_state();
        if ![State::Unknown, State::Booting].contains(&state) {
            boot.reach(state.name(), time);
            boot.outcome =
                (state != State::Bootloader).then_some(if state == State::Crashed { "crashed" } else { "ok" });
        }
    }

    fn advance(&mut self, time: Timestamp) {
        let last = self.clock.1.replace(time).unwrap_or(time);
        self.clock.0 += Duration::try_from(time.duration_since(last)).unwrap_or_default();
        self.console.tick(self.clock.0);
        self.observe(last);
    }

    fn hear(&mut self, arrival: &Event) {
        let mut seq = arrival.seq;
        self.advance(arrival.time);
        for piece in arrival.received().into_iter().flat_map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n')) {
            if self.line.0.is_empty() {
                (self.line.1, self.line.2) = (arrival.time, seq - 1);
            }
            let (was_open, known) = (self.boots.back().is_some_and(|boot| boot.outcome.is_none()), self.counted);
            self.console.hear(piece, seq, self.clock.0);
            self.console.take_incidents();
            self.line.0.extend(piece.iter().take(400usize.saturating_sub(self.line.0.len())));
            seq += piece.len() as u64;
            self.observe(arrival.time);
            let Some(line) = piece.ends_with(b"\n").then(|| clean(&std::mem::take(&mut self.line.0))) else { continue };
            if let Some(boot) = self
                .boots
                .back_mut()
                .filter(|boot| (was_open || known != self.counted) && boot.lines.len() < MOST_LINES)
            {
                if ["Starting kernel", "Linux version"].iter().any(|sign| line.contains(sign)) {
                    boot.reach("kernel", arrival.time);
                }
                boot.lines.extend(Some(excerpt(line.trim()).to_owned()).filter(|line| !line.is_empty()));
            }
        }
    }
}

/// The newest boots since `since`, and how the one `back` from the newest differs from the last good one before it.
pub async fn boots(uart: &Uart, since: Timestamp, back: usize) -> Result<Value> {
    let (journal, spec) = (&uart.device.journal, uart.spec());
    let (console, head) = (Console::new(&spec.name, spec.rules.clone(), spec.profile.clone()), journal.head());
    let mut replay = Replay {
        console,
        clock: (Instant::now(), None),
        line: (Vec::new(), since, 0),
        boots: VecDeque::new(),
        counted: 0,
    };
    let mut follower = Follower::new(journal, Scope::All, cursor_before(journal, since).await?);
    while let Some(page) = if follower.cursor() < head { follower.next_page().await? } else { None } {
        for event in page.iter().filter(|event| event.time >= since) {
            match &event.body {
                Body::Rx(_) => event.arrivals().iter().for_each(|arrival| replay.hear(arrival)),
                Body::Tx(keys) => {
                    replay.advance(event.time);
                    replay.console.sent(&keys.0, replay.clock.0);
                    replay.observe(event.time);
                }
                _ => {}
            }
        }
        tokio::task::yield_now().await;
    }
    replay.advance(Timestamp::now());
    let boots = Vec::from(replay.boots);
    if back >= boots.len().max(1) {
        return Err(Code::InvalidParam
            .because(format!("There are {} boots. Pass a smaller `back`, or an earlier `since`.", boots.len())));
    }
    let comparison = boots[..boots.len() - back.min(boots.len())].split_last().and_then(|(boot, earlier)| {
        let good = earlier.iter().rfind(|boot| boot.outcome == Some("ok"))?;
        Some(json!({"boot": boot.time, "last_good": good.time, "new_lines": boot.beyond(good), "missing_lines": good.beyond(boot)}))
    });
    let shown = |boot: &Boot| json!({"time": boot.time, "cursor": boot.cursor, "outcome": boot.outcome.unwrap_or("unfinished"), "stages_ms": boot.stages});
    Ok(json!({"port": spec.name, "boots": boots.iter().map(shown).collect::<Vec<_>>(), "comparison": comparison}))
}
