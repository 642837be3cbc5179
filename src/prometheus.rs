//! `/metrics`. Calls are counted as they happen. Devices are read at each scrape, so a removed one leaves no series.

use dutbroker_actors::device::Status;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::events::Journal;
use dutbroker_actors::registry::Farm;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::time::Duration;

const BUCKETS: [f64; 12] = [0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

pub struct Prometheus(PrometheusHandle);

impl Prometheus {
    pub fn install() -> anyhow::Result<Self> {
        let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        describe_counter!("dutbroker_calls_total", "Tool calls, by tool and by error code or ok");
        describe_histogram!("dutbroker_call_duration_seconds", "How long tool calls took");
        describe_counter!("dutbroker_webhooks_total", "Webhook messages, by outcome");
        describe_counter!("dutbroker_ocr_reads_total", "Screens read by OCR");
        describe_counter!("dutbroker_actor_restarts_total", "Actors rebuilt after a panic");
        describe_counter!(
            "dutbroker_audit_sync_failures_total",
            "Rounds in which the audit could not be synced or signed"
        );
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

    pub fn render(&self, farm: &Farm) -> String {
        let snapshot = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&snapshot, || {
            describe_snapshot();
            gauge!("dutbroker_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
            if let Ok((free, _)) = farm.store.space() {
                gauge!("dutbroker_audit_disk_free_bytes").set(free as f64);
            }
            record_audit(&farm.journal);
            farm.directory.all().iter().for_each(record_device);
        });
        self.0.render() + &snapshot.handle().render()
    }
}

fn describe_snapshot() {
    describe_gauge!("dutbroker_build_info", "The broker's version");
    describe_gauge!("dutbroker_audit_disk_free_bytes", "Free space on the disk of state_dir");
    describe_gauge!("dutbroker_audit_failing", "1 while a log cannot be written");
    describe_gauge!("dutbroker_audit_backlog_bytes", "Events that have not reached a log's file");
    describe_gauge!("dutbroker_device_up", "1 while a device is connected");
    describe_gauge!("dutbroker_write_queue_depth", "Writes that are queued or started");
    describe_counter!("dutbroker_received_bytes_total", "Bytes received from a device");
    describe_counter!("dutbroker_sent_bytes_total", "Bytes sent to a device");
    describe_counter!("dutbroker_connections_total", "Times that a device was connected");
    describe_counter!("dutbroker_writes_total", "Writes that are over, by outcome");
    describe_counter!("dutbroker_incidents_total", "Crashes, warnings and reboots, by kind");
    describe_counter!("dutbroker_line_errors_total", "Errors that a port's driver has counted since it was plugged in");
    describe_counter!("dutbroker_waits_total", "Waits that are over, by outcome");
}

fn record_audit(journal: &Journal) {
    gauge!("dutbroker_audit_failing", "device" => journal.name.clone())
        .set(u8::from(journal.audit_problem().is_some()));
    gauge!("dutbroker_audit_backlog_bytes", "device" => journal.name.clone()).set(journal.backlog() as f64);
}

fn record_device(handle: &Handle) {
    let (device, counters) = (handle.device(), &handle.device().counters);
    let name = || device.name.clone();
    record_audit(&device.journal);
    gauge!("dutbroker_device_up", "device" => name(), "kind" => handle.kind())
        .set(u8::from(device.status() == Status::Connected));
    gauge!("dutbroker_write_queue_depth", "device" => name()).set(device.writes.depth() as f64);
    for (metric, count) in [
        ("dutbroker_received_bytes_total", &counters.rx_bytes),
        ("dutbroker_sent_bytes_total", &counters.tx_bytes),
        ("dutbroker_connections_total", &counters.connections),
    ] {
        counter!(metric, "device" => name()).absolute(count.get());
    }
    for (metric, outcome, count) in [
        ("dutbroker_writes_total", "committed", &counters.writes_committed),
        ("dutbroker_writes_total", "failed", &counters.writes_failed),
        ("dutbroker_writes_total", "ambiguous", &counters.writes_ambiguous),
        ("dutbroker_waits_total", "matched", &counters.waits_matched),
        ("dutbroker_waits_total", "failed", &counters.waits_failed),
    ] {
        counter!(metric, "device" => name(), "outcome" => outcome).absolute(count.get());
    }
    for (kind, count) in device.incident_counts() {
        counter!("dutbroker_incidents_total", "device" => name(), "kind" => kind).absolute(count);
    }
    if let Handle::Uart(uart) = handle
        && let Some(errors) = uart.line_errors()
    {
        let kinds = [
            ("overrun", errors.overrun),
            ("buffer_overrun", errors.buffer_overrun),
            ("framing", errors.framing),
            ("parity", errors.parity),
        ];
        for (kind, count) in kinds {
            counter!("dutbroker_line_errors_total", "device" => name(), "kind" => kind).absolute(count.into());
        }
    }
}
