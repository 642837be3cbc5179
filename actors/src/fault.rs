//! Named points at which tests inject faults. Without the `faults` feature they compile to nothing.

use std::io;

/// Obeys the file `$DUTBROKER_FAULTS/POINT.DEVICE`: `panic` once, or `fail` or `stall` for as long as it exists.
#[cfg(feature = "faults")]
pub fn point(point: &str, device: &str) -> io::Result<()> {
    let Some(folder) = std::env::var_os("DUTBROKER_FAULTS") else { return Ok(()) };
    let path = std::path::Path::new(&folder).join(format!("{point}.{device}"));
    loop {
        match std::fs::read_to_string(&path).unwrap_or_default().as_str() {
            "panic" => {
                std::fs::remove_file(&path)?;
                panic!("injected at {point}");
            }
            "fail" => return Err(io::ErrorKind::StorageFull.into()),
            "stall" => std::thread::sleep(std::time::Duration::from_millis(10)),
            _ => return Ok(()),
        }
    }
}

#[cfg(not(feature = "faults"))]
#[inline(always)]
pub fn point(_point: &str, _device: &str) -> io::Result<()> {
    Ok(())
}
