//! Signed statements of how far each chain had got.

use super::Layout;
use super::record::Hash;
use super::tail::find_tail;
use crate::os::{read_if_present, replace_file, sync_filesystem};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::File;
use std::io;

pub type Heads = BTreeMap<String, Head>;

/// The end of a record, and so of all before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub segment: u64,
    pub offset: u64,
    pub seq: u64,
    pub hash: Hash,
    /// Retention has deleted the segments up to this one.
    pub pruned: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub time: Timestamp,
    pub heads: Heads,
    #[serde(with = "hex")]
    pub public_key: [u8; 32],
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

fn signed_part(time: Timestamp, heads: &Heads) -> Vec<u8> {
    serde_json::json!(["dutbroker checkpoint 1", time, heads]).to_string().into_bytes()
}

impl Checkpoint {
    pub(super) fn sign(heads: Heads, key: &SigningKey) -> Self {
        let time = Timestamp::now();
        let signature = key.sign(&signed_part(time, &heads)).to_bytes().to_vec();
        Self { time, heads, public_key: key.verifying_key().to_bytes(), signature }
    }

    pub(super) fn is_signed_by(&self, public_key: &[u8; 32]) -> bool {
        let checked = VerifyingKey::from_bytes(public_key).and_then(|key| {
            key.verify_strict(&signed_part(self.time, &self.heads), &Signature::from_slice(&self.signature)?)
        });
        self.public_key == *public_key && checked.is_ok()
    }

    /// The newest one that the broker saved. `None` if it is missing or is no checkpoint.
    pub(super) fn load(layout: &Layout) -> io::Result<Option<Self>> {
        Ok(read_if_present(&layout.checkpoint())?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(super) fn save(&self, layout: &Layout) -> io::Result<()> {
        replace_file(&layout.checkpoint(), &serde_json::to_vec(self)?)
    }

    /// Signs the chains as they stand on the disk now.
    pub fn of_files(layout: &Layout) -> io::Result<Self> {
        let missing = |what| io::Error::other(format!("{what}; has a broker run with this state_dir?"));
        let key = load_key(layout)?.ok_or_else(|| missing("there is no signing key"))?;
        let saved = Self::load(layout)?.filter(|saved| saved.is_signed_by(key.verifying_key().as_bytes()));
        let mut heads = saved.ok_or_else(|| missing("the broker's own checkpoint is missing or altered"))?.heads;
        for name in layout.chain_names()? {
            let tail = find_tail(&layout.chain(&name), heads.get(&name))?;
            heads.extend((tail.head.segment > 0).then_some((name, tail.head)));
        }
        sync_filesystem(&File::open(layout.audit())?)?;
        Ok(Self::sign(heads, &key))
    }
}

pub(super) fn load_key(layout: &Layout) -> io::Result<Option<SigningKey>> {
    let Some(digits) = read_if_present(&layout.key())? else { return Ok(None) };
    let mut seed = [0; 32];
    hex::decode_to_slice(digits.trim_ascii(), &mut seed).map_err(|_| {
        io::Error::other(format!("{} is not 64 hex digits; restore it from a backup", layout.key().display()))
    })?;
    Ok(Some(SigningKey::from_bytes(&seed)))
}

pub(super) fn create_key(layout: &Layout) -> io::Result<SigningKey> {
    let seed = crate::random_bytes();
    replace_file(&layout.key(), format!("{}\n", hex::encode(seed)).as_bytes())?;
    Ok(SigningKey::from_bytes(&seed))
}
