//! Whatever reads a segment, for the fuzzer.

use super::segment::Segment;
use super::{EventReader, ExportFormat, Layout, Sieve, export, tail, verify, walk_back};
use crate::events::Scope;
use std::{fs, io};

/// Takes `bytes` for a segment, compressed if they begin as such a one does.
pub fn audit_reader(bytes: &[u8]) {
    let layout = Layout(std::env::temp_dir().join(format!("dutbroker-fuzz-{}", std::process::id())));
    let folder = layout.chain("dut");
    let segment = Segment::new(&folder, 1, 0);
    let path = if bytes.starts_with(&[0x28, 0xb5]) { segment.packed() } else { segment.path.clone() };
    let read = || {
        fs::create_dir_all(&folder)?;
        fs::write(&path, bytes)?;
        for format in [ExportFormat::Text, ExportFormat::Asciicast] {
            export(&folder, format, &mut io::sink())?;
        }
        for event in EventReader::after(&folder, Scope::All, 5)?.page(1 << 16)? {
            event.arrivals().iter().for_each(|arrival| _ = arrival.weight());
        }
        walk_back(&folder, Scope::All, 1000, |_| None)?;
        regex_syntax::parse("panic")
            .ok()
            .as_ref()
            .and_then(Sieve::of)
            .map(|sieve| sieve.pass(&folder, 0))
            .transpose()?;
        tail::find_tail(&folder, None)?;
        verify(&layout, &[])?;
        fs::remove_file(&path)
    };
    read().expect("damage is no error of I/O");
}
