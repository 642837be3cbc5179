//! A phone's charge and temperature. It is asked when it connects, and then only while someone wants to know.

use super::Phone;
use crate::device::Status;
use std::sync::Arc;
use std::time::{Duration, Instant};

const ASK_EVERY: Duration = Duration::from_secs(30);
const STALE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Battery {
    /// From 0 to 1.
    pub charge: f64,
    pub celsius: Option<f64>,
}

#[derive(Default)]
pub(super) struct Gauge {
    asked: Option<Instant>,
    read: Option<(Instant, Battery)>,
}

impl Battery {
    /// Of `dumpsys battery`, whose temperature is in tenths of a degree.
    pub fn parse(dump: &str) -> Option<Self> {
        let field =
            |name: &str| dump.lines().find_map(|line| line.trim().strip_prefix(name)?.trim().parse::<i32>().ok());
        let charge = f64::from(field("level:")?) / f64::from(field("scale:").unwrap_or(100));
        let celsius = field("temperature:").map(|tenths| f64::from(tenths) / 10.0);
        ((0.0..=1.0).contains(&charge) && !dump.contains("  present: false")).then_some(Self { charge, celsius })
    }
}

impl Phone {
    pub(super) async fn read_battery(&self) {
        self.battery.lock().asked = Some(Instant::now());
        let battery = self.shell("dumpsys battery", 256 << 10).await.ok().and_then(|dump| Battery::parse(&dump.text()));
        self.battery.lock().read = battery.map(|battery| (Instant::now(), battery));
    }

    /// The last reading, if it is recent. It waits for no new one.
    pub fn battery(self: &Arc<Self>) -> Option<Battery> {
        let mut gauge = self.battery.lock();
        if self.device.status() != Status::Connected {
            return None;
        } else if gauge.asked.take_if(|asked| asked.elapsed() > ASK_EVERY).is_some() {
            let phone = self.clone();
            tokio::spawn(async move { phone.read_battery().await });
        }
        gauge.read.filter(|(read, _)| read.elapsed() < STALE).map(|(_, battery)| battery)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn charge_is_level_over_scale_and_an_absent_battery_has_none() {
        let dump = "Current Battery Service state:\r\n  Capacity level: 3\r\n  present: true\r\n  level: 51\r\n  scale: 255\r\n  temperature: -15\r\n";
        assert_eq!(Battery::parse(dump), Some(Battery { charge: 0.2, celsius: Some(-1.5) }));
        assert_eq!(Battery::parse(&dump.replace("true", "false")), None);
        assert_eq!(Battery::parse(&dump.replace("255", "0")), None);
    }
}
