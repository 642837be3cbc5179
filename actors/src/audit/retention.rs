//! Chooses the segments that the configured retention no longer keeps.

use super::AuditSettings;
use super::segment::Segment;
use std::io;
use std::path::Path;

/// The oldest segments in `folder` that are too old or too much. `newest` and later ones always stay.
pub fn expired(folder: &Path, newest: u64, settings: &AuditSettings) -> io::Result<Vec<Segment>> {
    if settings.retention_age.is_none() && settings.retention_bytes.is_none() {
        return Ok(Vec::new());
    }
    let segments = Segment::list(folder)?;
    let files = segments.iter().map(Segment::stored).collect::<io::Result<Vec<_>>>()?;
    let mut total: u64 = files.iter().map(|file| file.len()).sum();
    let mut expired = Vec::new();
    for (segment, file) in segments.into_iter().zip(files) {
        let age = file.modified()?.elapsed().unwrap_or_default();
        let too_old = settings.retention_age.is_some_and(|most| age > most);
        if segment.index >= newest || !(too_old || settings.retention_bytes.is_some_and(|most| total > most)) {
            break;
        }
        total -= file.len();
        expired.push(segment);
    }
    Ok(expired)
}
