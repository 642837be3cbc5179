//! Finished segments, compressed in zstd's seekable format. `zstd -d` reads them, and a reader still bisects them.

use super::Store;
use super::segment::Segment;
use crate::os::private_file;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use zeekstd::{Decoder, EncodeOptions, FrameSizePolicy};

/// A seek decompresses at most this much.
pub const FRAME: u32 = 64 << 10;
/// Below this, a segment that was closed before it was full stays as it is.
const WORTHWHILE: u64 = 1 << 20;
/// Stands for what cannot be decompressed. It is a line that no chain has.
const DAMAGE: &[u8] = b"(damaged)\n";

/// Its end is an error. The decoder gets there only if the table promises more than there is, and would ask for ever.
struct Frames(File);

impl Read for Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Some(self.0.read(buffer)?)
            .filter(|&count| count > 0 || buffer.is_empty())
            .ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Seek for Frames {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

/// Damage ends the text with a bad line, so that readers treat it as they do damage in a plain file.
pub struct Unpacker {
    decoder: Option<Decoder<'static, Frames>>,
    pub length: u64,
    ending: &'static [u8],
}

impl Unpacker {
    pub fn at(file: File, offset: u64) -> io::Result<Self> {
        let size = file.metadata()?.len();
        // Anything between the frames and their table would be shown by zstd, and never be verified.
        let is_whole = |decoder: &Decoder<Frames>| {
            decoder.seek_table().size_comp() + 17 + 8 * u64::from(decoder.seek_table().num_frames()) == size
        };
        let decoder = Decoder::new(Frames(file)).ok().filter(is_whole);
        let length = decoder.as_ref().map_or(0, |decoder| decoder.seek_table().size_decomp());
        let decoder = decoder
            .and_then(|mut decoder| decoder.seek(SeekFrom::Start(offset.min(length))).is_ok().then_some(decoder));
        Ok(Self { ending: if decoder.is_some() { b"" } else { DAMAGE }, decoder, length })
    }
}

impl Read for Unpacker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.as_mut().map(|decoder| decoder.read(buffer)) {
            Some(Ok(count)) => return Ok(count),
            Some(Err(_)) => (self.decoder, self.ending) = (None, DAMAGE),
            None => {}
        }
        self.ending.read(buffer)
    }
}

impl Store {
    /// Compresses the segments of a chain that come before `newest`.
    pub(super) fn pack(&self, name: &str, newest: u64) -> io::Result<()> {
        let least = self.settings().segment_bytes.min(WORTHWHILE);
        for segment in Segment::list(&self.layout.chain(name))?.iter().filter(|segment| segment.index < newest) {
            match File::open(&segment.path) {
                Ok(plain) if plain.metadata()?.len() >= least => self.pack_one(segment, plain)?,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// At every moment one of the two files is whole and on the disk.
    fn pack_one(&self, segment: &Segment, mut plain: File) -> io::Result<()> {
        let (facts, draft) = (plain.metadata()?, segment.path.with_file_name("packing"));
        self.spend(facts.len() as usize)?;
        let file = private_file().write(true).create(true).truncate(true).open(&draft)?;
        let options = EncodeOptions::new().frame_size_policy(FrameSizePolicy::Uncompressed(FRAME)).compression_level(3);
        let mut encoder = options.into_encoder(&file).map_err(io::Error::other)?;
        io::copy(&mut io::BufReader::with_capacity(FRAME as usize, &mut plain), &mut encoder)?;
        encoder.finish().map_err(io::Error::other)?;
        // Retention goes by it.
        file.set_modified(facts.modified()?)?;
        file.sync_all()?;
        let _turn = self.rearranging.lock();
        if !segment.path.exists() {
            return fs::remove_file(draft);
        }
        fs::rename(draft, segment.packed())?;
        segment.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
        fs::remove_file(&segment.path)
    }
}
