//! Checks every chain against itself and against the signed checkpoints.

use super::checkpoint::load_key;
use super::record::{self, FORMAT_VERSION, Hash, Interrupted};
use super::segment::{Scan, Segment};
use super::store::CHECKPOINT_LOST;
use super::{BROKER, Checkpoint, Head, Layout};
use crate::events::Body;
use parking_lot::Mutex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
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

/// For each chain and segment, the heads that were signed in it.
#[derive(Default)]
struct Signed(BTreeMap<String, BTreeMap<u64, Vec<Head>>>);

impl Signed {
    /// For heads from the host's own files, of which the furthest in each segment stands for the others.
    fn keep_furthest(&mut self, name: &str, head: &Head) {
        match self.0.entry(name.into()).or_default().entry(head.segment).or_default() {
            known if known.is_empty() => known.push(head.clone()),
            known => {
                let furthest = if head.offset >= known[0].offset { head } else { &known[0] };
                known[0] = Head { pruned: head.pruned.max(known[0].pruned), ..furthest.clone() };
            }
        }
    }

    /// Whoever has the key can rewrite a log and sign it again, so no pinned head stands for another.
    fn keep_all(&mut self, checkpoint: &Checkpoint) {
        for (name, head) in &checkpoint.heads {
            self.0.entry(name.clone()).or_default().entry(head.segment).or_default().push(head.clone());
        }
    }

    fn of(&self, name: &str) -> impl Iterator<Item = &Head> + Clone {
        self.0.get(name).into_iter().flat_map(|segments| segments.values().flatten())
    }

    fn within(&self, name: &str, segment: u64) -> &[Head] {
        self.0.get(name).and_then(|segments| segments.get(&segment)).map_or(&[], Vec::as_slice)
    }
}

struct Scanned {
    segment: Segment,
    path: String,
    scan: Scan,
    /// By the checkpoints in it.
    signed: Signed,
    findings: Report,
}

struct Pass<'a> {
    layout: &'a Layout,
    key: [u8; 32],
    own: Signed,
    pinned: Signed,
}

/// `pinned` are checkpoints that were kept elsewhere. The key of the first is then the only one trusted.
pub fn verify(layout: &Layout, pinned: &[Checkpoint]) -> io::Result<Report> {
    let pruned = || {
        let saved = Checkpoint::load(layout)?;
        io::Result::Ok(
            saved.iter().flat_map(|saved| saved.heads.values()).map(|head| head.pruned).fold(0, u64::wrapping_add),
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

fn verify_once(layout: &Layout, pinned: &[Checkpoint]) -> io::Result<Report> {
    let (mut report, saved) = (Report::default(), Checkpoint::load(layout)?);
    let own_key = load_key(layout)?.map(|key| key.verifying_key().to_bytes());
    let key = pinned.first().map(|first| first.public_key).or(own_key).or(saved.as_ref().map(|saved| saved.public_key));
    let mut pass = Pass { layout, key: key.unwrap_or_default(), own: Signed::default(), pinned: Signed::default() };
    match saved.filter(|saved| saved.is_signed_by(&pass.key)) {
        Some(saved) => saved.heads.iter().for_each(|(name, head)| pass.own.keep_furthest(name, head)),
        None => {
            report.faults.push(format!("{}: missing, altered or signed by another key", layout.checkpoint().display()))
        }
    }
    if let Some(odd) = pinned.iter().find(|checkpoint| !checkpoint.is_signed_by(&pass.key)) {
        report
            .faults
            .push(format!("the given checkpoint of {}: its signature does not match its content or the key", odd.time));
    }
    pinned.iter().for_each(|checkpoint| pass.pinned.keep_all(checkpoint));
    // The broker's chain goes first: while a broker runs, its checkpoints must not be newer than the files read.
    let mut scanned = pass.scan_all(&[BROKER.into()])?;
    for signed in scanned.values().flatten().map(|segment| &segment.signed) {
        signed.0.keys().for_each(|name| signed.of(name).for_each(|head| pass.own.keep_furthest(name, head)));
    }
    scanned.extend(pass.scan_all(&Vec::from_iter(layout.chain_names()?.into_iter().filter(|name| name != BROKER)))?);
    for name in BTreeSet::from_iter(scanned.keys().chain(pass.own.0.keys()).chain(pass.pinned.0.keys())) {
        let heads: Vec<&Head> = pass.own.of(name).chain(pass.pinned.of(name)).collect();
        // Or whoever has the key could get rid of any history by signing that it was pruned.
        if pass.pinned.of(name).last().is_some_and(|pin| heads.iter().any(|head| head.pruned >= pin.segment)) {
            report.faults.push(format!(
                "{name}: what the given checkpoint covers has been pruned, so it proves nothing; use a newer one"
            ));
        }
        report.check_chain(name, &layout.chain(name), scanned.get(name).map_or(&[], Vec::as_slice), &heads);
    }
    Ok(report)
}

impl Pass<'_> {
    /// Scans on every core.
    fn scan_all(&self, names: &[String]) -> io::Result<BTreeMap<String, Vec<Scanned>>> {
        let mut queue = Vec::new();
        for name in names {
            queue.extend(Segment::list(&self.layout.chain(name))?.into_iter().map(|segment| (name, segment)));
        }
        let (queue, done) = (Mutex::new(queue.into_iter().enumerate()), Mutex::new(BTreeMap::new()));
        let next = || queue.lock().next();
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| {
                    while let Some((place, (name, segment))) = next() {
                        let scanned = self.scan_one(name, segment);
                        done.lock().insert(place, (name, scanned));
                    }
                });
            }
        });
        let mut chains = BTreeMap::<String, Vec<Scanned>>::new();
        for (name, scanned) in done.into_inner().into_values() {
            chains.entry(name.clone()).or_default().push(scanned?);
        }
        Ok(chains)
    }

    fn scan_one(&self, name: &str, segment: Segment) -> io::Result<Scanned> {
        let (mut signed, mut findings, path) =
            (Signed::default(), Report::default(), segment.stored_at().display().to_string());
        let mut due =
            Vec::from_iter(self.own.within(name, segment.index).iter().chain(self.pinned.within(name, segment.index)));
        due.sort_by_key(|head| std::cmp::Reverse(head.offset));
        let (mut number, mut offset, mut rewritten) = (0, 0, None);
        let scan = segment.scan(None, |line| {
            (number, offset) = (number + 1, offset + line.len() as u64);
            while let Some(head) = due.pop_if(|head| head.offset <= offset) {
                rewritten =
                    rewritten.or((head.offset < offset || !line.ends_with(&head.hash.trailer())).then_some(head.seq));
            }
            let is = |kind: &str| record::split_seq(line).is_some_and(|(_, rest)| record::is_kind(rest, kind));
            if !is("checkpoint") && !is("gap") {
                return;
            }
            match record::event(line).map(|event| event.body) {
                Some(Body::Checkpoint { checkpoint }) if checkpoint.is_signed_by(&self.key) => {
                    checkpoint.heads.iter().for_each(|(name, head)| signed.keep_furthest(name, head))
                }
                Some(Body::Gap { from, to, cause }) => {
                    findings.notes.push(format!("{path}, record {number}: {from} to {to} {}", cause.says()))
                }
                _ => findings
                    .faults
                    .push(format!("{path}, record {number}: a checkpoint that is altered or signed by another key")),
            }
        })?;
        findings.faults.extend(
            rewritten.map(|seq| format!("{path}, record of seq {seq} or before: rewritten since it was signed")),
        );
        let cut = |head: &&Head| {
            format!("{path}, record {}: missing or altered; a checkpoint covers up to seq {}", number + 1, head.seq)
        };
        findings.faults.extend(due.first().map(cut));
        Ok(Scanned { segment, path, scan, signed, findings })
    }
}

impl Report {
    fn check_chain(&mut self, name: &str, folder: &Path, segments: &[Scanned], heads: &[&Head]) {
        self.chains += 1;
        let pruned = heads.iter().map(|head| head.pruned).max().unwrap_or(0);
        if pruned > 0 {
            self.notes.push(format!("{}: retention deleted the segments up to {pruned}", folder.display()));
        }
        let newest_signed = heads.iter().map(|head| head.segment).max().unwrap_or(0);
        let declared: Vec<&Interrupted> = segments
            .iter()
            .filter_map(|this| this.scan.header.as_ref())
            .flat_map(|header| &header.interrupted)
            .collect();
        let mut previous = None;
        for this in segments {
            (self.segments, self.records) = (self.segments + 1, self.records + this.scan.records);
            self.notes.extend_from_slice(&this.findings.notes);
            self.faults.extend_from_slice(&this.findings.faults);
            let fault = start_fault(name, this, previous, pruned);
            self.faults.extend(fault.map(|fault| format!("{}, record 1: {fault}", this.path)));
            // A signed head in a later segment says that this one was on the disk, as it was sealed or declared.
            let is_excused = match declared.iter().rfind(|found| found.segment == this.segment.index) {
                Some(found) => found.state == this.scan.fingerprint(),
                None => this.segment.index >= newest_signed && this.scan.looks_interrupted(),
            };
            self.check_end(this, is_excused);
            previous = Some(this);
        }
        let missing = heads.iter().map(|head| head.segment).filter(|&index| index > pruned).collect::<BTreeSet<_>>();
        for index in
            missing.iter().filter(|index| segments.binary_search_by_key(*index, |this| this.segment.index).is_err())
        {
            self.faults
                .push(format!("{}: segment {index} is missing, though a checkpoint covers it", folder.display()));
        }
    }

    fn check_end(&mut self, Scanned { path, scan, .. }: &Scanned, is_excused: bool) {
        let place = format!("{path}, record {}", scan.records + 1);
        match (scan.rest.len(), is_excused) {
            (0, _) if scan.is_sealed() => {}
            (0, true) => self.notes.push(format!("{path}: not sealed; the broker is running or crashed")),
            (0, false) => self.faults.push(format!("{place}: missing; the segment's end is gone")),
            (length, true) => self.notes.push(format!("{place}: {length} bytes torn by a crash")),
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
        // An end that is not sealed is judged in its own segment.
        Some(previous) => previous.scan.hash == header.previous || !previous.scan.is_sealed(),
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
