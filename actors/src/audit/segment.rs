//! The files of one chain, and how far each can be trusted.

use super::Head;
use super::packed::Unpacker;
use super::record::{self, Frame, Hash, Header};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// No record comes near this. A longer line is damage, and is not read into memory.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Segment {
    /// As it is named until it is compressed.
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
        segments.sort_by(|a, b| (a.index, &a.path).cmp(&(b.index, &b.path)));
        segments.dedup_by(|a, b| a.path == b.path);
        Ok(segments)
    }

    fn named(mut path: PathBuf) -> Option<Self> {
        if path.extension()? == "zst" {
            path.set_extension("");
        }
        let (index, after_seq) = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.split_once('-')?;
        Some(Self { index: index.parse().ok()?, after_seq: after_seq.parse().ok()?, path })
    }

    pub fn packed(&self) -> PathBuf {
        self.path.with_added_extension("zst")
    }

    /// The file that holds it now. It may be compressed at any moment, so the plain name is tried first.
    fn open(&self) -> io::Result<(File, bool)> {
        match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((File::open(self.packed())?, true)),
            plain => Ok((plain?, self.path.extension().is_some_and(|extension| extension == "zst"))),
        }
    }

    pub fn stored(&self) -> io::Result<fs::Metadata> {
        self.open()?.0.metadata()
    }

    pub fn stored_at(&self) -> PathBuf {
        if self.path.exists() { self.path.clone() } else { self.packed() }
    }

    /// Of its text.
    pub fn length(&self) -> io::Result<u64> {
        match self.open()? {
            (file, true) => Ok(Unpacker::at(file, 0)?.length),
            (file, false) => Ok(file.metadata()?.len()),
        }
    }

    pub fn delete(&self) -> io::Result<()> {
        [self.packed(), self.path.clone()].iter().filter(|path| path.exists()).try_for_each(fs::remove_file)
    }

    pub fn lines(&self, offset: u64) -> io::Result<Lines> {
        let text: Box<dyn Read + Send + Sync> = match self.open()? {
            (file, true) => Box::new(Unpacker::at(file, offset)?),
            (mut file, false) => Box::new(file.seek(SeekFrom::Start(offset)).map(|_| file)?),
        };
        Ok(Lines { file: BufReader::with_capacity(32 << 10, text), line: Vec::new() })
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
            let Some(hash) = scan.hash.check(line).filter(|_| !scan.is_sealed()) else {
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
    file: BufReader<Box<dyn Read + Send + Sync>>,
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

impl Scan {
    pub fn is_sealed(&self) -> bool {
        matches!(record::frame(&self.last), Some(Frame::Seal { .. }))
    }

    /// A crash leaves an unfinished line. A power cut can also leave zeros or other bytes that JSON never has.
    pub fn looks_interrupted(&self) -> bool {
        !self.is_sealed() && (!self.rest.contains(&b'\n') || self.rest.iter().any(|&byte| byte < b'\t'))
    }

    /// Stands for all of the file, good and bad.
    pub fn fingerprint(&self) -> Hash {
        Hash::of(&[&self.hash.0[..], &self.rest].concat())
    }
}
