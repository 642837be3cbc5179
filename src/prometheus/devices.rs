//! The series that each device has.

use super::page::Page;
use dutbroker_actors::device::Status;
use dutbroker_actors::directory::Handle;
use dutbroker_actors::registry::Farm;
use jiff::Timestamp;

/// Alerts are about these, so their series are there before the first one.
const ALERTING: [&str; 2] = ["kernel_panic", "boot_loop"];

fn named<'a, T>(devices: &'a [Handle], pick: impl Fn(&'a Handle) -> Option<T>) -> Vec<(&'a str, T)> {
    devices.iter().filter_map(|handle| Some((handle.device().name.as_str(), pick(handle)?))).collect()
}

pub fn logs(page: &mut Page, farm: &Farm, devices: &[Handle]) {
    let mut logs = named(devices, |handle| Some(&handle.device().journal));
    logs.push((&farm.journal.name, &farm.journal));
    page.gauge("audit_failing", "1 while a log cannot be written")
        .each(&logs, |log| Some(u8::from(log.audit_problem().is_some())));
    page.gauge("audit_backlog_bytes", "Events that have not reached a log's file")
        .each(&logs, |log| Some(log.backlog()));
    page.gauge("audit_lag_seconds", "How long those have been waiting")
        .each(&logs, |log| Some(log.lag().as_secs_f32()));
    page.counter("audit_gaps_total", "Stretches that are missing from a log").each(&logs, |log| Some(log.gaps()));
}

pub fn common(page: &mut Page, farm: &Farm, devices: &[Handle]) {
    let mut up = page.gauge("device_up", "1 while a device is connected");
    for handle in devices {
        let device = handle.device();
        up.add(&[("device", &device.name), ("kind", handle.kind())], u8::from(device.status() == Status::Connected));
    }
    page.gauge("device_state", "1 for the state that a device is in")
        .split(&named(devices, Some), "state", |handle| [(handle.state(), 1)]);

    let all = named(devices, |handle| Some(handle.device()));
    page.counter("received_bytes_total", "Bytes received").each(&all, |device| Some(device.counters.rx_bytes.get()));
    page.counter("sent_bytes_total", "Bytes sent").each(&all, |device| Some(device.counters.tx_bytes.get()));
    let now = Timestamp::now();
    page.gauge("last_received_timestamp_seconds", "When the last byte came, since 1970")
        .each(&all, |device| Some((now - device.journal.silence()?).as_millisecond() as f64 / 1000.0));
    page.counter("reconnects_total", "Times that a device was connected again")
        .each(&all, |device| Some(device.counters.connections.get().saturating_sub(1)));
    page.counter("crashes_total", "Incidents that were fatal").each(&all, |device| Some(device.counters.crashes.get()));
    page.counter("incidents_total", "Crashes, warnings and reboots, by kind").split(&all, "kind", |device| {
        let mut counts = device.incident_counts();
        ALERTING.into_iter().for_each(|kind| _ = counts.entry(kind.into()).or_default());
        counts
    });
    page.gauge("write_queue_depth", "Writes that are queued or started")
        .each(&all, |device| Some(device.writes.depth()));
    page.counter("writes_total", "Writes that are over, by outcome").split(&all, "outcome", |device| {
        let counted = &device.counters;
        [
            ("committed", &counted.writes_committed),
            ("failed", &counted.writes_failed),
            ("ambiguous", &counted.writes_ambiguous),
        ]
        .map(|(outcome, count)| (outcome, count.get()))
    });
    page.counter("waits_total", "Waits that are over, by outcome").split(&all, "outcome", |device| {
        let counted = &device.counters;
        [("matched", &counted.waits_matched), ("timeout", &counted.waits_timed_out), ("failed", &counted.waits_failed)]
            .map(|(outcome, count)| (outcome, count.get()))
    });

    page.gauge("device_leased", "1 while a device is leased")
        .each(&all, |device| Some(u8::from(farm.leases.holder(&device.name).is_some())));
    let usage = named(devices, |handle| Some(farm.leases.usage(&handle.device().name)));
    page.counter("leases_total", "Leases granted").each(&usage, |usage| Some(usage.leases));
    page.counter("lease_wait_seconds_total", "Time that those were queued for")
        .each(&usage, |usage| Some(usage.waited.as_secs_f64()));
}

pub fn uarts(page: &mut Page, devices: &[Handle]) {
    let uarts = named(devices, |handle| match handle {
        Handle::Uart(uart) => Some((uart.boots(), uart.line_errors())),
        _ => None,
    });
    page.counter("boots_total", "Boots heard on a console").each(&uarts, |((count, _), _)| Some(*count));
    page.gauge("boot_duration_seconds", "From the first banner of the last whole boot to its prompt")
        .each(&uarts, |((_, time), _)| time.map(|time| time.as_secs_f32()));
    page.counter("line_errors_total", "Errors that a port's driver has counted").split(
        &uarts,
        "kind",
        |(_, errors)| {
            let kinds = errors.as_ref().map(|errors| {
                [
                    ("overrun", errors.overrun),
                    ("buffer_overrun", errors.buffer_overrun),
                    ("framing", errors.framing),
                    ("parity", errors.parity),
                ]
            });
            kinds.into_iter().flatten()
        },
    );
}

pub fn phones(page: &mut Page, devices: &[Handle]) {
    let phones = named(devices, |handle| match handle {
        Handle::Phone(phone) => Some((phone.battery(), &phone.device.counters)),
        _ => None,
    });
    page.gauge("phone_battery_ratio", "Charge, from 0 to 1").each(&phones, |(battery, _)| Some((*battery)?.charge));
    page.gauge("phone_temperature_celsius", "Of the battery").each(&phones, |(battery, _)| (*battery)?.celsius);
    page.counter("phone_captures_total", "Screens captured").each(&phones, |(_, counted)| Some(counted.captures.get()));
    page.counter("phone_capture_seconds_total", "Time that those took")
        .each(&phones, |(_, counted)| Some(counted.capture_us.get() as f64 / 1e6));
}
