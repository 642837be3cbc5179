//! Searching and waiting for output on every host.

use super::{Farmwide, Host, ask, is_silence, items};
use crate::cluster::Card;
use crate::tools::Reply;
use dutbroker_actors::directory::not_found;
use dutbroker_actors::{Code, Error, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(Default)]
struct Waited {
    matches: Vec<Value>,
    missing: BTreeMap<String, Vec<Value>>,
    cursors: Map<String, Value>,
    unanswered: Vec<Host>,
    fault: Option<Error>,
}

impl Farmwide {
    fn matches(&self, data: &mut Value, host: &str) -> Vec<Value> {
        let mut matches = items(&mut data["matches"]);
        matches.iter_mut().for_each(|found| found["device"] = self.address(&found["device"], host));
        matches
    }

    pub(super) async fn search(self) -> Result<Reply> {
        let mut answers = self.scatter(&self.spread()?).await?;
        let (mut matches, mut counts, mut unfinished, mut with_gaps) = (Vec::new(), Map::new(), Vec::new(), Vec::new());
        for (host, data) in &mut answers.data {
            matches.extend(self.matches(data, host));
            counts.extend(self.by_address(&mut data["counts"], host));
            unfinished.extend(self.addresses(&mut data["unfinished"], host));
            with_gaps.extend(self.addresses(&mut data["with_gaps"], host));
        }
        matches.sort_by_cached_key(|found| found["time"].as_str().and_then(|time| time.parse::<Timestamp>().ok()));
        matches.drain(..matches.len().saturating_sub(self.number("limit").unwrap_or_default() as usize));
        let truncated = counts.values().filter_map(Value::as_u64).sum::<u64>() > matches.len() as u64;
        answers.reply(json!({"matches": matches, "counts": counts, "truncated": truncated, "unfinished": unfinished, "with_gaps": with_gaps}))
    }

    /// `after`, for each host by its own names.
    fn starts(&self) -> Result<HashMap<Host, Map<String, Value>>> {
        let (cards, mut starts) = (self.context.cards(), HashMap::<Host, Map<_, _>>::new());
        let names = |card: &Arc<Card>| {
            [card.address(), self.context.address(&card.name, &card.host)].map(|name| (name, card.clone()))
        };
        let known: HashMap<String, Arc<Card>> =
            cards.iter().filter(|_| self.arguments["after"].is_object()).flat_map(names).collect();
        for (name, cursor) in self.arguments["after"].as_object().into_iter().flatten() {
            let card =
                known.get(name).ok_or_else(|| not_found(name, known.keys().map(String::as_str), "farm_status"))?;
            starts.entry(card.host.clone()).or_default().insert(card.name.clone(), cursor.clone());
        }
        Ok(starts)
    }

    fn add(&self, waited: &mut Waited, host: &str, mut data: Value) {
        waited.matches.extend(self.matches(&mut data, host));
        waited.cursors.extend(self.by_address(&mut data["cursors"], host));
        for (code, names) in data["missing"].as_object_mut().into_iter().flatten() {
            waited.missing.entry(code.clone()).or_default().extend(self.addresses(names, host));
        }
    }

    pub(super) async fn wait(self) -> Result<Reply> {
        let (spread, starts, context) = (self.spread()?, &self.starts()?, &self.context);
        let (wants_all, stop, this) = (self.arguments["mode"] == "all", &context.call.cancel.child_token(), &self);
        let on_host = |(host, cards): (Host, Vec<Arc<Card>>)| async move {
            let mut arguments = this.arguments_for(&cards);
            arguments["after"] = json!(starts.get(&host));
            let outcome = ask(context, &context.caller, &host, (this.tool.name, arguments), stop).await;
            (host, cards, outcome)
        };
        let mut waits: FuturesUnordered<_> = spread.into_iter().map(on_host).collect();
        let (mut waited, mut has_nothing) = (Waited::default(), None);
        while let Some((host, cards, outcome)) = waits.next().await {
            match outcome {
                Ok(data) => {
                    self.add(&mut waited, &host, data);
                    (!wants_all).then(|| stop.cancel());
                }
                Err(error) if is_silence(&error) => {
                    let parts = cards
                        .iter()
                        .flat_map(|card| card.members.iter().chain((card.kind != "board").then_some(&**card)));
                    let names: std::collections::BTreeSet<&str> = parts.map(|card| &*card.name).collect();
                    self.add(
                        &mut waited,
                        &host,
                        json!({"cursors": starts.get(&host), "missing": {"device_offline": names}}),
                    );
                    waited.unanswered.push(host);
                    waited.fault = waited.fault.or((!names.is_empty()).then_some(error));
                }
                Err(mut error) if error.details.contains_key("cursors") => {
                    self.add(&mut waited, &host, std::mem::take(&mut error.details).into());
                    waited.fault = waited.fault.filter(|fault| fault.code != Code::Timeout).or(Some(error));
                }
                Err(error) if error.code == Code::DeviceNotFound => has_nothing = Some(error),
                Err(error) => return Err(error),
            }
        }
        let Waited { matches, missing, cursors, unanswered, fault } = waited;
        let is_done = !matches.is_empty() && (!wants_all || fault.is_none());
        let count = format!("{} matched on all hosts together. Read those in `missing`.", matches.len());
        let data = json!({"matches": matches, "missing": missing, "cursors": cursors, "unanswered": unanswered});
        let mut error = match fault.or(has_nothing) {
            Some(fault) if !is_done && fault.code == Code::Timeout => Code::Timeout.because(count),
            Some(fault) if !is_done => fault,
            _ => return Reply::with(data),
        };
        error.details.extend(data.as_object().cloned().unwrap_or_default());
        Err(error)
    }
}
