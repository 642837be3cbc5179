//! The files of one chain, and how far each can be trusted.

use super::Head;
use super::record::{self, Frame, Hash, Header};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// No record comes near this. A longer line is damage, and is not read into memory.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Segment {
    pub path: PathBuf,
    pub index: u64,
    /// The last number used before it.
    pub after_seq: u64,
}

impl Segment {
    pub fn new(folder: &Path, index: u64, after_seq: u64) -> Self {
        Self { path: folder.join(format!("{index:08}-{after_seq}.jsonl")), index, after_seq }
    }

    /// The segments in `folder`, oldest first.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let mut segments: Vec<Self> = entries.iter().filter_map(|entry| Self::named(entry.path())).collect();
        segments.sort_by_key(|segment| segment.index);
        Ok(segments)
    }

    fn named(path: PathBuf) -> Option<Self> {
        let (index, after_seq) = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.split_once('-')?;
        Some(Self { index: index.parse().ok()?, after_seq: after_seq.parse().ok()?, path })
    }

    pub fn lines(&self, offset: u64) -> io::Result<Lines> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Lines { file: BufReader::with_capacity(64 << 10, file), line: Vec::new() })
    }

    /// Follows the chain for as long as it holds, from `trusted` or else from the header.
    pub fn scan(&self, trusted: Option<&Head>, mut visit: impl FnMut(&[u8])) -> io::Result<Scan> {
        let (offset, hash) = trusted.map_or((0, Hash::default()), |head| (head.offset, head.hash));
        let mut scan = Scan { header: None, records: 0, offset, hash, last: Vec::new(), rest: Vec::new() };
        let mut lines = self.lines(offset)?;
        while let Some(line) = lines.next()? {
            if let Some(Frame::Header(header)) = record::frame(line).filter(|_| scan.offset == 0) {
                scan.hash = header.previous;
                scan.header = Some(header);
            }
            let sealed = matches!(record::frame(&scan.last), Some(Frame::Seal { .. }));
            let Some(hash) = scan.hash.check(line).filter(|_| !sealed) else {
                scan.rest = line.to_vec();
                // An unfinished line may be one that the broker is writing at this moment.
                if line.ends_with(b"\n") {
                    lines.file.take(LONGEST_LINE).read_to_end(&mut scan.rest)?;
                }
                break;
            };
            visit(line);
            (scan.hash, scan.offset, scan.records) = (hash, scan.offset + line.len() as u64, scan.records + 1);
            std::mem::swap(&mut scan.last, &mut lines.line);
        }
        Ok(scan)
    }
}

pub struct Lines {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Lines {
    /// The next line with its line feed, which the last one may lack.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        let length = (&mut self.file).take(LONGEST_LINE).read_until(b'\n', &mut self.line)?;
        Ok((length > 0).then_some(&self.line))
    }
}

pub struct Scan {
    pub header: Option<Box<Header>>,
    pub records: u64,
    /// Where the last good record ends, its hash, and the record.
    pub offset: u64,
    pub hash: Hash,
    pub last: Vec<u8>,
    /// What follows it.
    pub rest: Vec<u8>,
}

/// Where a chain goes on.
#[derive(Clone, Debug, Default)]
pub struct Tail {
    pub head: Head,
    pub torn: Option<Hash>,
}

/// Finds the end of the chain in `folder`, which is known to have reached `known`.
///
/// If the files fall short of that, the chain goes on from `known` all the same, so that the cut shows for ever.
pub fn find_tail(folder: &Path, known: Option<&Head>) -> io::Result<Tail> {
    let fallback = known.cloned().unwrap_or_default();
    for segment in Segment::list(folder)?.iter().rev().take_while(|segment| segment.index >= fallback.segment) {
        let scan = segment.scan(known.filter(|known| known.segment == segment.index), |_| {})?;
        // Without one whole record it is a stub, left by a crash, that the next segment will replace.
        if scan.offset > 0 {
            let seq = record::last_seq(&scan.last).unwrap_or(fallback.seq);
            let head = Head { segment: segment.index, offset: scan.offset, seq, hash: scan.hash, ..fallback };
            return Ok(Tail { head, torn: (!scan.rest.is_empty()).then(|| Hash::of(&scan.rest)) });
        }
    }
    Ok(Tail { head: fallback, torn: None })
}
