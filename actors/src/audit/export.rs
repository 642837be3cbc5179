//! A device's history in forms that other tools read.

use super::segment::Segment;
use super::{EventReader, record};
use crate::events::{Body, Event, Scope};
use crate::text::{Cleaner, Text};
use serde_json::json;
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub enum ExportFormat {
    Raw,
    Text,
    Jsonl,
    Asciicast,
}

impl ExportFormat {
    pub const NAMES: [&str; 4] = ["raw", "text", "jsonl", "asciicast"];
}

impl FromStr for ExportFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let index = Self::NAMES.iter().position(|known| *known == name);
        let format = index.map(|index| [Self::Raw, Self::Text, Self::Jsonl, Self::Asciicast][index]);
        format.ok_or_else(|| format!("The format must be one of {}.", Self::NAMES.join(", ")))
    }
}

/// Writes the chain in `folder` to `output`, oldest first. Returns how many stretches of it are missing.
pub fn export(folder: &Path, format: ExportFormat, output: &mut impl Write) -> io::Result<usize> {
    let segments = Segment::list(folder)?;
    if let ExportFormat::Jsonl = format {
        return segments.iter().map(|segment| copy_records(segment, output)).sum();
    }
    let origin = segments.first().filter(|first| first.index == 1).map_or(0, |first| first.after_seq);
    let scope = if let ExportFormat::Asciicast = format { Scope::All } else { Scope::Heard };
    let (mut reader, mut missing, mut lost_until) = (EventReader::after(folder, scope, origin)?, 0, 0);
    let (mut cleaner, mut cast) = (Cleaner::default(), Cast::default());
    while let Some(event) = reader.next()? {
        missing += usize::from(std::mem::replace(&mut lost_until, reader.lost_until) != lost_until);
        match (format, event.received()) {
            (ExportFormat::Asciicast, _) => cast.add(&event, output)?,
            (ExportFormat::Text, Some(bytes)) => {
                let mut text = Text::default();
                cleaner.feed(bytes, event.seq, &mut text);
                output.write_all(&text)?;
            }
            (_, Some(bytes)) => output.write_all(bytes)?,
            (_, None) => {}
        }
    }
    Ok(missing)
}

/// Leaves out what a power cut has garbled. Returns how many stretches are missing.
fn copy_records(segment: &Segment, output: &mut impl Write) -> io::Result<usize> {
    let (mut lines, mut missing) = (segment.lines(0)?, 0);
    while let Some(line) = lines.next()?.filter(|line| line.ends_with(b"\n")) {
        let is_whole = line.starts_with(b"{")
            && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok()
            && str::from_utf8(line).is_ok();
        missing +=
            usize::from(!is_whole || record::split_seq(line).is_some_and(|(_, rest)| record::is_kind(rest, "gap")));
        output.write_all(if is_whole { line } else { b"" })?;
    }
    Ok(missing)
}

/// Version 2 of asciinema's format.
#[derive(Default)]
struct Cast {
    began: Option<jiff::Timestamp>,
    seconds: f64,
    /// The start of a character that the next bytes finish.
    unfinished: Vec<u8>,
}

impl Cast {
    fn add(&mut self, event: &Event, output: &mut impl Write) -> io::Result<()> {
        if self.began.is_none() {
            let header = json!({"version": 2, "width": 80, "height": 24, "timestamp": event.time.as_second(), "idle_time_limit": 2});
            writeln!(output, "{header}")?;
        }
        match &event.body {
            Body::Marker { label } => self.emit(event, "m", label, output),
            Body::Tx(data) => self.emit(event, "i", &String::from_utf8_lossy(&data.0), output),
            Body::Rx(_) => event.arrivals().iter().try_for_each(|arrival| {
                let text = self.decode(arrival.received().map_or(&[], |bytes| bytes));
                self.emit(arrival, "o", &text, output)
            }),
            _ => {
                self.began.get_or_insert(event.time);
                Ok(())
            }
        }
    }

    fn decode(&mut self, bytes: &[u8]) -> String {
        self.unfinished.extend_from_slice(bytes);
        let held = self.unfinished.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        let rest = self.unfinished.split_off(self.unfinished.len() - held);
        String::from_utf8_lossy(&std::mem::replace(&mut self.unfinished, rest)).into_owned()
    }

    fn emit(&mut self, event: &Event, code: &str, text: &str, output: &mut impl Write) -> io::Result<()> {
        // The wall clock can step back, and a recording cannot.
        self.seconds = self.seconds.max(event.time.duration_since(*self.began.get_or_insert(event.time)).as_secs_f64());
        writeln!(output, "[{:.3}, \"{code}\", {}]", self.seconds, json!(text))
    }
}
