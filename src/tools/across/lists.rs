//! Every host's devices in one list. Those of a host that does not answer are shown as unreachable.

use super::{Answers, Farmwide, Spread, is_silence, items};
use crate::cluster::Card;
use crate::tools::Reply;
use crate::tools::farm_status::{groups, is_past};
use dutbroker_actors::{Code, Result};
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn out_of_reach<'a>(spread: &'a Spread, answers: &Answers) -> Vec<&'a Card> {
    let silent = answers.faults.iter().filter(|(_, error)| is_silence(error));
    silent.flat_map(|(host, _)| &spread[host]).map(|card| &**card).collect()
}

fn unreachable(card: &Card) -> Value {
    json!({"name": card.name, "kind": card.kind, "host": card.host, "status": "unreachable", "state": "unknown", "labels": card.labels})
}

fn sort(entries: &mut [Value]) {
    entries.sort_by_cached_key(|entry| ["name", "host"].map(|key| entry[key].as_str().map(String::from)));
}

impl Farmwide {
    /// `key` is where the tool's answer has its list, and `kind` what is in it.
    pub(super) async fn list(self, key: &str, kind: &str) -> Result<Reply> {
        let spread = self.spread()?;
        let mut answers = self.scatter(&spread).await?;
        // A host without adb has no phones, which is no fault of the list.
        answers.faults.retain(|_, error| error.code != Code::PlatformUnavailable);
        let absent = out_of_reach(&spread, &answers).into_iter().filter(|card| card.kind == kind);
        let mut entries: Vec<Value> = absent.map(unreachable).collect();
        if kind == "phone" {
            entries
                .iter_mut()
                .for_each(|phone| (phone["online"], phone["worker_status"]) = (false.into(), phone["status"].clone()));
        }
        for (host, data) in &mut answers.data {
            for mut entry in items(&mut data[key]) {
                entry["host"] = json!(host);
                if kind == "task" && *host != self.context.settings.host {
                    entry["name"] = format!("{}@{host}", entry["name"].as_str().unwrap_or_default()).into();
                }
                entries.push(entry);
            }
        }
        sort(&mut entries);
        answers.reply(Value::from_iter([(key, entries)]))
    }

    pub(super) async fn status(self) -> Result<Reply> {
        let (spread, limit) = (self.spread()?, self.number("limit").unwrap_or_default() as usize);
        let mut answers = self.scatter(&spread).await?;
        let absent = out_of_reach(&spread, &answers);
        let ahead = absent.iter().filter(|card| !is_past(&card.name, &card.host, self.arguments["after"].as_str()));
        let mut page: Vec<Value> = ahead.map(|card| unreachable(card)).collect();
        let mut states =
            BTreeMap::from_iter((!absent.is_empty()).then(|| ("unreachable".to_owned(), absent.len() as u64)));
        for (_, data) in &mut answers.data {
            page.extend(items(&mut data["devices"]));
            for (state, count) in data["states"].as_object().into_iter().flatten() {
                *states.entry(state.clone()).or_default() += count.as_u64().unwrap_or(0);
            }
        }
        let has_more = page.len() > limit || answers.data.iter().any(|(_, data)| !data["next"].is_null());
        sort(&mut page);
        page.truncate(limit);
        let text = |entry: &Value, key: &str| entry[key].as_str().unwrap_or_default().to_owned();
        let next =
            page.last().filter(|_| has_more).map(|last| format!("{}@{}", text(last, "name"), text(last, "host")));
        let sum = |key: &str| answers.data.iter().filter_map(|(_, data)| data[key].as_u64()).sum::<u64>();
        let mut data = json!({
            "total": sum("total") + absent.len() as u64,
            "connected": sum("connected"),
            "leased": sum("leased"),
            "states": states,
            "groups": groups(spread.values().flatten().map(|card| &card.labels)),
            "hosts": spread.iter().map(|(host, cards)| (&**host, cards.len())).collect::<Value>(),
            "devices": null,
            "next": next,
        });
        data["devices"] = page.into();
        answers.reply(data)
    }
}
