//! From a console's bytes to text, and secrets out of both. No I/O.

mod clean;
mod mask;
mod positioned;

pub use clean::{Cleaner, LONGEST_SEQUENCE, clean};
pub use mask::{Masker, Setting, mask_within};
pub use positioned::Text;
