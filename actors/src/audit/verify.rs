//! Checks every chain against itself and against the signed checkpoints.

use super::checkpoint::load_key;
use super::record::{self, FORMAT_VERSION, Frame, Hash, TRAILER};
use super::segment::{Scan, Segment};
use super::store::CHECKPOINT_LOST;
use super::{BROKER, Checkpoint, Head, Layout};
use crate::events::Body;
use parking_lot::Mutex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Default, Serialize)]
pub struct Report {
    pub chains: usize,
    pub segments: usize,
    pub records: u64,
    /// What a crash, a failed disk or retention left behind. None of it is tampering.
    pub notes: Vec<String>,
    /// Whatever was altered, reordered or removed.
    pub faults: Vec<String>,
}

/// For each chain, the furthest signed head in each of its segments.
#[derive(Default)]
struct Signed(BTreeMap<String, BTreeMap<u64, Head>>);

impl Signed {
    fn add(&mut self, checkpoint: &Checkpoint) {
        checkpoint.heads.iter().for_each(|(name, head)| self.add_head(name, head));
    }

    fn add_head(&mut self, name: &str, head: &Head) {
        let known = self.0.entry(name.into()).or_default().entry(head.segment).or_default();
        let pruned = known.pruned.max(head.pruned);
        if head.offset >= known.offset {
            *known = head.clone();
        }
        known.pruned = pruned;
    }
}

struct Scanned {
    segment: Segment,
    scan: Scan,
    signed: Signed,
    findings: Report,
}

/// `pinned` is a checkpoint that was kept elsewhere. Its key is then the only one trusted.
pub fn verify(layout: &Layout, pinned: Option<&Checkpoint>) -> io::Result<Report> {
    let pruned = || {
        Ok::<u64, io::Error>(
            Checkpoint::load(layout)?
                .iter()
                .flat_map(|saved| saved.heads.values())
                .map(|head| head.pruned)
                .fold(0, u64::wrapping_add),
        )
    };
    // Retention in a running broker can delete a segment under a pass.
    for _ in 0..4 {
        let before = pruned()?;
        match verify_once(layout, pinned) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(report) if !report.faults.is_empty() && pruned()? != before => {}
            outcome => return outcome,
        }
    }
    verify_once(layout, pinned)
}

fn verify_once(layout: &Layout, pinned: Option<&Checkpoint>) -> io::Result<Report> {
    let (mut report, mut signed, saved) = (Report::default(), Signed::default(), Checkpoint::load(layout)?);
    let own_key = load_key(layout)?.map(|key| key.verifying_key().to_bytes());
    let key = pinned.map(|pinned| pinned.public_key).or(own_key).or(saved.as_ref().map(|saved| saved.public_key));
    let key = key.unwrap_or_default();
    match saved.filter(|saved| saved.is_signed_by(&key)) {
        Some(saved) => signed.add(&saved),
        None => {
            report.faults.push(format!("{}: missing, altered or signed by another key", layout.checkpoint().display()))
        }
    }
    if pinned.is_some_and(|pinned| !pinned.is_signed_by(&key)) {
        report.faults.push("the given checkpoint: its signature does not match its content".into());
    }
    // The broker's chain goes first: while a broker runs, its checkpoints must not be newer than the files read.
    let mut scanned = BTreeMap::from([(BROKER.to_owned(), scan_all(Segment::list(&layout.chain(BROKER))?, &key)?)]);
    for (name, heads) in scanned[BROKER].iter().flat_map(|segment| &segment.signed.0) {
        heads.values().for_each(|head| signed.add_head(name, head));
    }
    let devices = layout.chain_names()?.into_iter().filter(|name| name != BROKER);
    let segments = devices.map(|name| Segment::list(&layout.chain(&name))).collect::<io::Result<Vec<_>>>()?;
    for segment in scan_all(segments.concat(), &key)? {
        let folder = segment.segment.path.parent().and_then(Path::file_name).unwrap_or_default();
        scanned.entry(folder.to_string_lossy().into()).or_default().push(segment);
    }
    let pinned = pinned.map(|pinned| &pinned.heads);
    let names = scanned.keys().chain(signed.0.keys()).chain(pinned.into_iter().flat_map(|heads| heads.keys()));
    for name in names.collect::<BTreeSet<_>>() {
        let heads = signed.0.get(name).into_iter().flat_map(|heads| heads.values());
        let pin = pinned.and_then(|heads| heads.get(name));
        // Or whoever has the key could get rid of any history by signing that it was pruned.
        if pin.is_some_and(|pin| heads.clone().any(|head| head.pruned >= pin.segment)) {
            report.faults.push(format!(
                "{name}: what the given checkpoint covers has been pruned, so it proves nothing; use a newer one"
            ));
        }
        let heads: Vec<&Head> = heads.chain(pin).collect();
        report.check_chain(name, &layout.chain(name), scanned.get(name).map_or(&[], Vec::as_slice), &heads)?;
    }
    Ok(report)
}

/// Scans on every core. The order is kept.
fn scan_all(segments: Vec<Segment>, key: &[u8; 32]) -> io::Result<Vec<Scanned>> {
    let (queue, done) = (Mutex::new(segments.into_iter().enumerate()), Mutex::new(BTreeMap::new()));
    let next = || queue.lock().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some((place, segment)) = next() {
                    let scanned = scan_one(segment, key);
                    done.lock().insert(place, scanned);
                }
            });
        }
    });
    done.into_inner().into_values().collect()
}

fn scan_one(segment: Segment, key: &[u8; 32]) -> io::Result<Scanned> {
    let (mut signed, mut findings, mut number) = (Signed::default(), Report::default(), 0);
    let scan = segment.scan(None, |line| {
        number += 1;
        let is = |kind: &str| record::split_seq(line).is_some_and(|(_, rest)| record::is_kind(rest, kind));
        if !is("checkpoint") && !is("gap") {
            return;
        }
        let place = format!("{}, record {number}", segment.path.display());
        match record::event(line).map(|event| event.body) {
            Some(Body::Checkpoint { checkpoint }) if checkpoint.is_signed_by(key) => signed.add(&checkpoint),
            Some(Body::Gap { from, to, cause }) => {
                findings.notes.push(format!("{place}: {from} to {to} {}", cause.says()))
            }
            _ => findings.faults.push(format!("{place}: a checkpoint that is altered or signed by another key")),
        }
    })?;
    Ok(Scanned { segment, scan, signed, findings })
}

impl Report {
    fn check_chain(&mut self, name: &str, folder: &Path, segments: &[Scanned], heads: &[&Head]) -> io::Result<()> {
        self.chains += 1;
        let pruned = heads.iter().map(|head| head.pruned).max().unwrap_or(0);
        if pruned > 0 {
            self.notes.push(format!("{}: retention deleted the segments up to {pruned}", folder.display()));
        }
        for (place, this) in segments.iter().enumerate() {
            (self.segments, self.records) = (self.segments + 1, self.records + this.scan.records);
            self.notes.extend_from_slice(&this.findings.notes);
            self.faults.extend_from_slice(&this.findings.faults);
            let fault = start_fault(name, this, place.checked_sub(1).map(|previous| &segments[previous]), pruned);
            self.faults.extend(fault.map(|fault| format!("{}, record 1: {fault}", this.segment.path.display())));
            // A crash can leave a segment without its header, which then declares nothing.
            self.check_end(this, segments.get(place + 1).filter(|next| next.scan.records > 0));
        }
        for head in heads.iter().filter(|head| head.segment > pruned) {
            self.faults.extend(head_fault(folder, segments, head)?);
        }
        self.faults.dedup();
        Ok(())
    }

    fn check_end(&mut self, Scanned { segment, scan, .. }: &Scanned, next: Option<&Scanned>) {
        let place = format!("{}, record {}", segment.path.display(), scan.records + 1);
        let sealed = matches!(record::frame(&scan.last), Some(Frame::Seal { .. }));
        let declared = next.and_then(|next| next.scan.header.as_ref()?.torn);
        // A crash leaves an unfinished line, and a power cut can leave zeros.
        let looks_torn = !scan.rest.contains(&b'\n') || scan.rest.contains(&0);
        let torn = !sealed && if next.is_some() { declared == Some(Hash::of(&scan.rest)) } else { looks_torn };
        match (scan.rest.len(), declared) {
            (0, None) if sealed => {}
            (0, None) => {
                self.notes.push(format!("{}: not sealed; the broker is running or crashed", segment.path.display()))
            }
            (0, Some(_)) => self.faults.push(format!("{place}: the torn end that the next segment declares is gone")),
            (length, _) if torn => self.notes.push(format!("{place}: {length} bytes torn by a crash")),
            _ => self.faults.push(format!("{place}: altered, out of order, or following a removed record")),
        }
    }
}

fn start_fault(name: &str, this: &Scanned, previous: Option<&Scanned>, pruned: u64) -> Option<String> {
    let (segment, scan) = (&this.segment, &this.scan);
    let Some(header) = scan.header.as_ref().filter(|_| scan.records > 0) else {
        return (scan.records > 0).then(|| "not a header".into());
    };
    let expected = previous.map_or(pruned.min(segment.index.saturating_sub(1)), |previous| previous.segment.index) + 1;
    let follows = match previous {
        // Damage in the previous segment is reported there.
        Some(previous) => {
            previous.scan.hash == header.previous || (header.torn.is_none() && !previous.scan.rest.is_empty())
        }
        None => segment.index > 1 || header.previous == Hash::default(),
    };
    Some(match () {
        _ if header.format_version > FORMAT_VERSION => "written by a newer dutbroker; verify it with that".into(),
        _ if (&*header.device, header.segment, header.after_seq) != (name, segment.index, segment.after_seq) => {
            format!("renamed; it is segment {} of {}", header.segment, header.device)
        }
        _ if header.previous == CHECKPOINT_LOST => "the broker found its checkpoint file missing or altered".into(),
        _ if segment.index != expected => format!("segment {expected} should come here"),
        _ if !follows => "records before it are missing or were rewritten".into(),
        _ => return None,
    })
}

fn head_fault(folder: &Path, segments: &[Scanned], head: &Head) -> io::Result<Option<String>> {
    let Some(Scanned { segment, scan, .. }) = segments.iter().find(|this| this.segment.index == head.segment) else {
        return Ok(Some(format!(
            "{}: segment {} is missing, though a checkpoint covers it",
            folder.display(),
            head.segment
        )));
    };
    let (path, seq) = (segment.path.display(), head.seq);
    if head.offset > scan.offset {
        return Ok(Some(format!(
            "{path}, record {}: missing or altered; a checkpoint covers up to seq {seq}",
            scan.records + 1
        )));
    }
    let mut trailer = [0; TRAILER];
    File::open(&segment.path)?.read_exact_at(&mut trailer, head.offset.saturating_sub(TRAILER as u64))?;
    Ok((trailer[..] != head.hash.trailer())
        .then(|| format!("{path}, record of seq {seq} or before: rewritten since it was signed")))
}
