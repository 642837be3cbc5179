//! Every token that is good: the owner's, the config's, and those that `dutbroker token` made.

use crate::gate::{Gate, Token};
use anyhow::{Context, Result};
use dutbroker_actors::os::{read_if_present, replace_file};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// `state_dir/tokens.json`, which has only their digests.
#[derive(Serialize, Deserialize)]
pub struct Issued {
    version: u8,
    pub tokens: Vec<Token>,
}

impl Issued {
    pub fn load(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join("tokens.json");
        let Some(bytes) = read_if_present(&path)? else { return Ok(Self { version: 1, tokens: Vec::new() }) };
        let issued = serde_json::from_slice::<Self>(&bytes).ok().filter(|issued| issued.version == 1);
        issued.with_context(|| {
            format!("{} cannot be read; restore it, or delete it to revoke its tokens", path.display())
        })
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        Ok(replace_file(&state_dir.join("tokens.json"), &serde_json::to_vec(self)?)?)
    }
}

pub struct Keyring {
    pub owner: Token,
    pub state_dir: PathBuf,
}

impl Keyring {
    /// If the issued tokens cannot be read, none of them is accepted.
    pub fn hand_to(&self, gate: &Gate) -> Result<()> {
        let (issued, settings) = (Issued::load(&self.state_dir), gate.settings());
        let tokens =
            [&self.owner].into_iter().chain(&settings.tokens).chain(issued.iter().flat_map(|issued| &issued.tokens));
        gate.accept(tokens.cloned().collect());
        issued.map(drop)
    }
}
