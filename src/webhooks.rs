//! Tells other systems of incidents and finished tasks. Nothing waits for them.

use crate::config::Settings;
use crate::gate::Gate;
use dutbroker_actors::web::client_for;
use metrics::counter;
use reqwest::{StatusCode, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::sync::broadcast::error::RecvError;

/// For each webhook, counting those that wait for another try.
const MOST_PENDING: usize = 256;
const PAUSES_S: [u64; 6] = [0, 1, 4, 15, 60, 240];

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Incident,
    Task,
}

pub struct Webhook {
    url: Url,
    topics: Vec<Topic>,
    places: Arc<Semaphore>,
}

impl Webhook {
    pub fn new(url: Url, topics: Vec<Topic>) -> Self {
        Self { url, topics, places: Arc::new(Semaphore::new(MOST_PENDING)) }
    }
}

fn count(outcome: &'static str, number: u64) {
    counter!("dutbroker_webhooks_total", "outcome" => outcome).increment(number);
}

async fn deliver(url: &Url, body: &Value) -> Result<(), String> {
    let (client, mut why) = (client_for(url)?, String::new());
    for pause in PAUSES_S {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        why = match client.post(url.clone()).json(body).send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => return Ok(()),
            Ok(status) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => status.to_string(),
            Ok(status) => return Err(status.to_string()),
            Err(error) => error.without_url().to_string(),
        };
    }
    Err(why)
}

/// `text` is a line for a chat. A delivery may be repeated, so each has an `id`.
pub fn announce(settings: &Settings, topic: Topic, text: String, mut body: Value) {
    // Slack and its kin would read `<!channel>` in a device's line as markup.
    let text = quick_xml::escape::partial_escape(text).into_owned();
    (body["id"], body["event"], body["text"]) = (dutbroker_actors::random_id(8).into(), json!(topic), text.into());
    for webhook in settings.webhooks.iter().filter(|webhook| webhook.topics.contains(&topic)) {
        let (Ok(place), url, body) = (webhook.places.clone().try_acquire_owned(), webhook.url.clone(), body.clone())
        else {
            count("dropped", 1);
            continue;
        };
        tokio::spawn(async move {
            let outcome = deliver(&url, &body)
                .await
                .inspect_err(|why| tracing::warn!("A webhook at {} failed: {why}", url.host_str().unwrap_or_default()));
            count(if outcome.is_ok() { "delivered" } else { "failed" }, 1);
            drop(place);
        });
    }
}

pub fn relay_incidents(gate: Arc<Gate>) {
    let mut alarms = gate.farm.alarms.subscribe();
    tokio::spawn(async move {
        loop {
            match alarms.recv().await {
                Ok((device, time, incident)) => {
                    let (text, mut body) = (format!("{device}: {}: {}", incident.kind, incident.line), json!(incident));
                    (body["device"], body["time"]) = (device.into(), json!(time));
                    announce(&gate.settings(), Topic::Incident, text, body);
                }
                Err(RecvError::Lagged(missed)) if !gate.settings().webhooks.is_empty() => count("dropped", missed),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    });
}
