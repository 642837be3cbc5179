//! A lease across hosts is a lease on each of them, all with one handle.
//!
//! Hosts are asked in the order of their names, so two requests never wait for each other. What has been granted is held
//! briefly, and renewed, until all of it has been.

use super::{Answers, Farmwide, Host, Spread, ask, is_silence, items};
use crate::cluster::split;
use crate::gate::Caller;
use crate::tools::leases::too_few;
use crate::tools::{Context, Reply, SURVEY};
use dutbroker_actors::leases::{lease_id, new_handle};
use dutbroker_actors::{Code, Error, Result};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const PROVISIONAL_S: f64 = 30.0;
/// How often a request for any `count` devices looks again.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// What to ask of each host.
type Plan = BTreeMap<Host, Value>;

fn hosts_of(context: &Context, handle: &str) -> Vec<Host> {
    let hosts = split(handle.trim()).1.unwrap_or(&context.settings.host).split('+').take(1024);
    Vec::from_iter(hosts.map(Host::from).collect::<std::collections::BTreeSet<_>>())
}

/// No cancellation stops it, since it may be what gives devices back.
async fn on_each(context: &Context, hosts: &[Host], tool: &str, arguments: Value) -> Vec<(Host, Result<Value>)> {
    let (never, arguments) = (&CancellationToken::new(), &arguments);
    let on_host = |host: Host| async move {
        let outcome = ask(context, &context.caller, &host, (tool, arguments.clone()), never).await;
        (host, outcome)
    };
    join_all(hosts.iter().cloned().map(on_host)).await
}

/// Each as `name@host`.
pub async fn leased_devices(context: &Context, handle: &str) -> Result<HashSet<String>> {
    if context.cluster().is_none() {
        let lease = context.gate.farm.leases.get(&lease_id(handle))?;
        return Ok(lease.devices.iter().map(|name| format!("{name}@{}", context.settings.host)).collect());
    }
    let mut devices = HashSet::new();
    for (host, outcome) in on_each(context, &hosts_of(context, handle), SURVEY, json!({"lease": handle})).await {
        devices.extend(
            items(&mut outcome?["devices"]).iter().filter_map(|name| Some(format!("{}@{host}", name.as_str()?))),
        );
    }
    Ok(devices)
}

impl Farmwide {
    fn granted(&self, handle: &str, parts: Vec<(Host, Value)>) -> Result<Reply> {
        let expiry = parts.iter().filter_map(|(_, part)| part["expires_at"].as_str()?.parse::<Timestamp>().ok()).min();
        let devices: Vec<Value> =
            parts.into_iter().flat_map(|(host, mut part)| self.addresses(&mut part["devices"], &host)).collect();
        Reply::with(json!({"lease": handle, "devices": devices, "expires_at": expiry}))
    }

    /// A host that does not answer is asked again for ten minutes, since nobody else has the handle.
    async fn give_back(&self, handle: &str, hosts: &[Host]) {
        let (context, request) = (self.context.clone(), json!({"lease": handle}));
        let silent = |outcomes: Vec<(Host, Result<Value>)>| -> Vec<Host> {
            outcomes
                .into_iter()
                .filter(|(_, outcome)| outcome.as_ref().is_err_and(is_silence))
                .map(|(host, _)| host)
                .collect()
        };
        let mut hosts = silent(on_each(&context, hosts, "lease_release", request.clone()).await);
        tokio::spawn(async move {
            let end = Instant::now() + Duration::from_secs(600);
            while !hosts.is_empty() && Instant::now() < end {
                sleep(LOOK_EVERY).await;
                hosts = silent(on_each(&context, &hosts, "lease_release", request.clone()).await);
            }
        });
    }

    async fn renew(&self, handle: &str, hosts: &[Host], ttl_s: Option<f64>) -> Result<Vec<(Host, Value)>> {
        let outcomes = on_each(&self.context, hosts, self.tool.name, json!({"lease": handle, "ttl_s": ttl_s})).await;
        let is_over = |outcome: &&Result<Value>| outcome.as_ref().is_err_and(|error| error.code == Code::InvalidParam);
        if let Some(Err(over)) = outcomes.iter().map(|(_, outcome)| outcome).find(is_over) {
            self.give_back(handle, hosts).await;
            return Err(over.clone());
        }
        outcomes.into_iter().map(|(host, outcome)| Ok((host, outcome?))).collect()
    }

    /// All of `plan`, or nothing.
    async fn take(&self, plan: Plan, deadline: Instant) -> Result<Reply> {
        let (context, hosts, mut held) = (&self.context, Vec::from_iter(plan.keys().cloned()), 0);
        let handle = &format!("{}@{}", new_handle(), hosts.join("+"));
        let (mut caller, ttl_s) = (Caller::clone(&context.caller), self.number("ttl_s"));
        caller.lease_handle = Some(handle.clone());
        let (is_local, brief) =
            (hosts == [context.settings.host.clone()], ttl_s.unwrap_or(PROVISIONAL_S).clamp(1.0, PROVISIONAL_S));
        let taking = async {
            for (host, mut arguments) in plan {
                arguments["wait_s"] = deadline.saturating_duration_since(Instant::now()).as_secs_f64().into();
                arguments["ttl_s"] = if is_local { json!(ttl_s) } else { brief.into() };
                let (earlier, asked) =
                    (&hosts[..held], ask(context, &caller, &host, (self.tool.name, arguments), &context.call.cancel));
                let keeping = async {
                    loop {
                        sleep(Duration::from_secs_f64(brief / 3.0)).await;
                        let _ = self.renew(handle, earlier, Some(brief)).await;
                    }
                };
                let outcome = tokio::select! { outcome = asked => outcome, never = keeping => never };
                // A host whose answer was lost may have granted it.
                held += usize::from(outcome.as_ref().err().is_none_or(is_silence));
                if let (part, true) = (outcome?, is_local) {
                    return Ok(vec![(host, part)]);
                }
            }
            self.renew(handle, &hosts, ttl_s).await
        };
        match taking
            .await
            .and_then(|parts| if context.call.cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(parts) })
        {
            Ok(parts) => self.granted(handle, parts),
            Err(error) => {
                self.give_back(handle, &hosts[..held]).await;
                Err(error)
            }
        }
    }

    /// Shares `count` out by what is free now, this host first and then on as few as will do.
    async fn share(&self, spread: &Spread, count: usize) -> Result<Plan> {
        let survey = |cards| json!({"devices": self.arguments_for(cards)["devices"]});
        let asked = spread.iter().map(|(host, cards)| self.ask(host, SURVEY, survey(cards)));
        let mut hosts = Answers::of(join_all(asked).await)?.data;
        let number = |data: &Value, key: &str| data[key].as_u64().unwrap_or(0) as usize;
        let [usable, free] =
            ["usable", "free"].map(|key| hosts.iter().map(|(_, data)| number(data, key)).sum::<usize>());
        if usable < count {
            return Err(too_few(count, usable));
        } else if free < count {
            let message = format!(
                "{free} of {usable} are free and {count} are needed, so none was taken. Pass a longer wait_s to queue."
            );
            return Err(Code::DeviceBusy.because(message));
        }
        hosts
            .sort_by_key(|(host, data)| (*host != self.context.settings.host, std::cmp::Reverse(number(data, "free"))));
        let (mut plan, mut left) = (Plan::new(), count);
        for (host, data) in hosts {
            let (mut arguments, share) = (self.arguments_for(&spread[&host]), number(&data, "free").min(left));
            (arguments["count"], left) = (share.into(), left - share);
            plan.extend((share > 0).then_some((host, arguments)));
        }
        Ok(plan)
    }

    pub(super) async fn acquire(self) -> Result<Reply> {
        let (context, count, is_chosen) = (&self.context, self.number("count"), self.selector().is_given());

        match (self.arguments["lease"].as_str(), is_chosen || count.is_some()) {
            (Some(handle), false) => {
                return self
                    .granted(handle, self.renew(handle, &hosts_of(context, handle), self.number("ttl_s")).await?);
            }
            (None, true) => {}
            // This host says what is wrong with them.
            _ => {
                return self
                    .ask(&context.settings.host, self.tool.name, self.arguments.clone())
                    .await
                    .1
                    .and_then(Reply::with);
            }
        }
        let (spread, deadline) =
            (self.spread()?, Instant::now() + Duration::from_secs_f64(self.number("wait_s").unwrap_or(0.0)));
        let Some(count) = count.filter(|_| spread.len() > 1) else {
            return self
                .take(spread.iter().map(|(host, cards)| (host.clone(), self.arguments_for(cards))).collect(), deadline)
                .await;
        };
        loop {
            match async { self.take(self.share(&spread, count as usize).await?, Instant::now()).await }.await {
                Err(error) if error.code == Code::DeviceBusy && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            let pause = tokio::time::sleep_until(deadline.min(Instant::now() + LOOK_EVERY));
            context.call.cancel.run_until_cancelled(pause).await.ok_or_else(Error::cancelled)?;
        }
    }

    pub(super) async fn release(self) -> Result<Reply> {
        let hosts = hosts_of(&self.context, self.arguments["lease"].as_str().unwrap_or_default());
        let mut answers = Answers::of(on_each(&self.context, &hosts, self.tool.name, self.arguments.clone()).await)?;
        if let Some(silence) = answers.faults.values().next().filter(|_| answers.data.is_empty()) {
            return Err(silence.clone().and("The lease runs out by itself."));
        }
        let parts = answers.data.iter_mut().flat_map(|(host, part)| self.addresses(&mut part["devices"], host));
        let devices: Vec<Value> = parts.collect();
        answers.reply(json!({"devices": devices}))
    }
}
