//! Keeps tokens, lease handles and passwords out of the logs, wherever in a call they are put.

use super::record::PAYLOADS;
use super::{Gate, Token};
use dutbroker_actors::error::excerpt;
use dutbroker_actors::leases::lease_id;
use dutbroker_actors::{Code, Result};
use serde_json::Value;

/// A shorter token could be an ordinary word.
const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=4096;

pub fn mask_passwords(text: &str, passwords: &[String]) -> String {
    passwords.iter().fold(text.into(), |text, password| text.replace(password, &"*".repeat(password.len())))
}

impl Gate {
    /// Only digests are kept, so it must be all of the text, or a run of hex digits in it.
    fn holds_credential(&self, text: &str) -> bool {
        let runs =
            text.split(|character: char| !character.is_ascii_hexdigit()).filter(|run| matches!(run.len(), 32 | 64));
        // Another host's lease is known only by its form.
        let is_foreign_handle = |(at, _)| at >= 32 && text.as_bytes()[at - 32..at].iter().all(u8::is_ascii_hexdigit);
        if self.cluster.is_some() && text.match_indices('@').any(is_foreign_handle) {
            return true;
        }
        let mut candidates = runs.chain([text.trim()]).filter(|candidate| TOKEN_LENGTHS.contains(&candidate.len()));
        candidates.any(|candidate| {
            Token::find(self.tokens().iter(), candidate).is_some() || self.farm.leases.get(&lease_id(candidate)).is_ok()
        })
    }

    fn is_careless(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.holds_credential(text),
            Value::Array(items) => items.iter().any(|item| self.is_careless(item)),
            Value::Object(fields) => fields.iter().any(|(name, field)| {
                let is_masked = name == "lease" || (value["secret"] == true && PAYLOADS.contains(&&**name));
                self.holds_credential(name) || (!is_masked && self.is_careless(field))
            }),
            _ => false,
        }
    }

    pub(super) fn check_discretion(&self, arguments: &Value) -> Result<()> {
        let is_password = |id: &str| self.settings().passwords.iter().any(|password| password == id);
        if !self.is_careless(arguments) && !arguments["write_id"].as_str().is_some_and(is_password) {
            return Ok(());
        }
        let message = "An argument holds a token, a lease's handle or a password, which the log would show to others. \
                       A handle goes only in `lease`. To type a secret, set `secret`.";
        Err(Code::InvalidParam.because(message).with("effect", "none"))
    }

    /// A caller's word, as it may be recorded.
    pub(super) fn discreet(&self, text: &str) -> String {
        match self.holds_credential(text) {
            true => "(a secret)".into(),
            false => excerpt(&mask_passwords(text, &self.settings().passwords)).into(),
        }
    }
}
