//! `/metrics`. Calls are counted as they happen. All else is read at each scrape, so a removed device leaves no series.

mod devices;
mod page;

use crate::gate::Gate;
use metrics::{counter, describe_counter, describe_histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use page::Page;
use std::time::Duration;

const BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

pub struct Prometheus(PrometheusHandle);

impl Prometheus {
    pub fn install() -> anyhow::Result<Self> {
        let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        describe_counter!("dutbroker_calls_total", "Tool calls, by tool and by error code or ok");
        describe_histogram!("dutbroker_call_duration_seconds", "How long tool calls took");
        describe_counter!("dutbroker_cluster_checkpoint_failures_total", "Checkpoints that NATS did not take");
        describe_counter!("dutbroker_webhooks_total", "Webhook messages, by outcome");
        describe_counter!("dutbroker_ocr_reads_total", "Screens read by OCR");
        describe_counter!("dutbroker_actor_restarts_total", "Actors rebuilt after a panic");
        describe_counter!("dutbroker_audit_sync_failures_total", "Rounds in which the audit was not synced or signed");
        counter!("dutbroker_calls_total", "tool" => "none", "code" => "unauthorized").increment(0);
        let upkeep = handle.clone();
        // Samples pile up until this runs.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                upkeep.run_upkeep();
            }
        });
        Ok(Self(handle))
    }

    pub fn render(&self, gate: &Gate) -> String {
        let farm = &gate.farm;
        let (mut page, devices) = (Page(self.0.render()), farm.directory.all());
        page.gauge("build_info", "The broker's version").add(&[("version", env!("CARGO_PKG_VERSION"))], 1);
        page.gauge("lease_requests_waiting", "Requests that are queued for a lease").add(&[], farm.leases.waiting());
        if let Ok((free, reserve)) = farm.store.space() {
            page.gauge("audit_disk_free_bytes", "Free space on the disk of state_dir").add(&[], free);
            page.gauge("audit_disk_reserve_bytes", "The free space at which recording stops").add(&[], reserve);
        }
        page.counter("audit_written_bytes_total", "Bytes of records written").add(&[], farm.store.written.get());
        if let Some(cluster) = &gate.cluster {
            page.gauge("cluster_connected", "1 while NATS is connected").add(&[], u8::from(cluster.is_connected()));
            let silent = cluster.members.hosts().iter().filter(|host| !cluster.reaches(host)).count();
            page.gauge("cluster_hosts_unreachable", "Other hosts that do not answer").add(&[], silent);
        }
        process(&mut page);
        devices::logs(&mut page, farm, &devices);
        devices::common(&mut page, farm, &devices);
        devices::uarts(&mut page, &devices);
        devices::phones(&mut page, &devices);
        page.0
    }
}

fn process(page: &mut Page) {
    let process = metrics_process::collector::collect();
    if let Some(seconds) = process.cpu_seconds_total {
        page.counter("process_cpu_seconds_total", "CPU time of the broker").add(&[], seconds);
    }
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory of the broker", process.resident_memory_bytes),
        ("process_open_fds", "Open file descriptors", process.open_fds),
        ("process_max_fds", "The limit on file descriptors", process.max_fds),
        ("process_threads", "Threads of the broker", process.threads),
        ("process_start_time_seconds", "When the broker started, since 1970", process.start_time_seconds),
    ] {
        value.inspect(|value| page.gauge(name, help).add(&[], value));
    }
}
