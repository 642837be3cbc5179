//! From the config's device entries to what the registry runs.

use super::{Invalid, Source, file, overrides};
use dutbroker_actors::audit::AuditSettings;
use dutbroker_actors::console::Rules;
use dutbroker_actors::directory::is_valid_name;
use dutbroker_actors::phone::{AdbSettings, PhoneSpec};
use dutbroker_actors::registry::FarmSpec;
use dutbroker_actors::transport::{Target, UsbSelector, is_address};
use dutbroker_actors::uart::{Allowed, Line, LineRequest, Login, Pacing, UartSpec};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use toml::Spanned;

const DEFAULT_ALLOW: [&str; 2] = ["/dev/ttyUSB*", "/dev/ttyACM*"];

impl Source {
    pub(super) fn farm(&self) -> Result<FarmSpec, Invalid> {
        let (uarts, phones) = (&self.file.uart, &self.file.phone);
        self.check_names(
            uarts
                .iter()
                .map(|uart| &uart.name)
                .chain(phones.iter().map(|phone| &phone.name))
                .chain(self.file.board.iter().map(|board| &board.name)),
        )?;
        let mut places = HashSet::new();
        let mut once = |name: &Spanned<String>, place: String| match places.insert(place) {
            true => Ok(()),
            false => {
                Err(self.error(name, format!("{} is the same device as an earlier entry; remove one", name.get_ref())))
            }
        };
        let (rules, adb) = (self.rules()?, self.adb()?);
        let mut specs = uarts.iter().map(|uart| self.uart(uart, &rules, &adb)).collect::<Result<Vec<_>, _>>()?;
        uarts
            .iter()
            .zip(&specs)
            .filter(|(_, spec)| !matches!(spec.target, Target::Adb { .. } | Target::Replay { .. }))
            .try_for_each(|(uart, spec)| once(&uart.name, format!("{:?}", spec.target)))?;
        phones.iter().try_for_each(|phone| once(&phone.name, phone.serial.to_string()))?;
        let phones = phones.iter().map(|phone| self.phone(phone)).collect::<Result<_, _>>()?;
        Ok(FarmSpec {
            boards: self.boards(&mut specs, &rules)?,
            uarts: specs,
            phones,
            allowed: self.allowed()?,
            rules,
            adb,
            for_phones: self.for_phones()?,
            audit: self.audit(),
        })
    }

    pub(super) fn check_names<'a>(&self, names: impl Iterator<Item = &'a Spanned<String>>) -> Result<(), Invalid> {
        let mut seen = HashSet::new();
        for name in names {
            if !is_valid_name(name.get_ref()) {
                let rule = "use up to 63 lower-case letters, digits, `.`, `_` and `-`, starting with a letter or digit";
                return Err(self.error(name, format!("{:?} is not a valid name; {rule}", name.get_ref())));
            } else if !seen.insert(name.get_ref()) {
                return Err(self.error(name, format!("the name {name} is used twice; rename one")));
            }
        }
        Ok(())
    }

    fn rules(&self) -> Result<Arc<Rules>, Invalid> {
        let file = &self.file;
        if let Some(rule) = file.incident.iter().find(|rule| !is_valid_name(&rule.get_ref().kind)) {
            return Err(self.error(rule, "an incident's `kind` is a name, such as \"sensor_fault\""));
        } else if let Some(sequence) =
            file.sequence.iter().find(|sequence| !(1..=32).contains(&sequence.get_ref().steps.len()))
        {
            return Err(self.error(sequence, "a sequence has from 1 to 32 steps"));
        }
        let incidents = file.incident.iter().map(|rule| rule.get_ref().clone()).collect();
        let sequences = file.sequence.iter().map(|sequence| sequence.get_ref().clone()).collect();
        Rules::new(file.profile.clone(), incidents, sequences)
            .map_err(|why| Invalid(format!("the config's patterns cannot be used together: {why}")))
    }

    fn target(&self, uart: &file::Uart, adb: &AdbSettings) -> Result<Target, Invalid> {
        match (&uart.path, &uart.usb, &uart.url) {
            (Some(path), None, None) => Ok(Target::Path(self.locate(path))),
            (None, Some(usb), None) if *usb.get_ref() == UsbSelector::default() => {
                Err(self.error(usb, "`usb` needs a serial, a position, or a vid and pid"))
            }
            (None, Some(usb), None) => Ok(Target::Usb(usb.get_ref().clone())),
            (None, None, Some(url)) => {
                Target::from_url(url.get_ref().trim(), &adb.server, |path| self.locate(path.as_ref())).ok_or_else(
                    || {
                        self.error(
                    url,
                    "`url` must be tcp://HOST:PORT, rfc2217://HOST:PORT, adb://SERIAL or replay://PATH[?speed=N]",
                )
                    },
                )
            }
            _ => Err(self.error(&uart.name, format!("{} needs exactly one of `path`, `usb` and `url`", uart.name))),
        }
    }

    fn uart(&self, uart: &file::Uart, rules: &Arc<Rules>, adb: &AdbSettings) -> Result<UartSpec, Invalid> {
        let login = uart.login.as_ref().map(|login| {
            let password = login.password_file.as_ref().map(|path| self.secret(path)).transpose()?;
            Ok(Login { user: login.user.clone(), password })
        });
        let profile = uart
            .profile
            .as_ref()
            .map(|name| rules.profile(name.get_ref()).map_err(|error| self.error(name, error.message)));
        let reset = uart
            .reset
            .as_ref()
            .map(|name| rules.sequence(name.get_ref()).map_err(|error| self.error(name, error.message)));
        let [after_character, after_line] =
            [uart.char_delay_ms, uart.line_delay_ms].map(|ms| Duration::from_millis(ms.into()));
        Ok(UartSpec {
            name: uart.name.to_string(),
            target: self.target(uart, adb)?,
            line: self.line(uart)?,
            labels: uart.labels.clone(),
            login: login.transpose()?,
            pacing: Pacing { after_character, after_line, max_line: uart.max_line.map(|most| most.get() as usize) },
            rules: rules.clone(),
            profile: profile.transpose()?.cloned(),
            reset: reset.transpose()?.map(|sequence| sequence.steps.clone()),
            configured: true,
        })
    }

    fn line(&self, uart: &file::Uart) -> Result<Line, Invalid> {
        let defaults = Line::default();
        let mut line =
            Line { parity: uart.parity.unwrap_or_default(), rtscts: uart.rtscts.unwrap_or(false), ..defaults };
        // One at a time, so that the error has the line of its own key.
        let none = LineRequest::default();
        let requests = [
            uart.baud_rate
                .as_ref()
                .map(|at| Spanned::new(at.span(), LineRequest { baud_rate: Some(*at.get_ref()), ..none })),
            uart.data_bits
                .as_ref()
                .map(|at| Spanned::new(at.span(), LineRequest { data_bits: Some(*at.get_ref()), ..none })),
            uart.stop_bits
                .as_ref()
                .map(|at| Spanned::new(at.span(), LineRequest { stop_bits: Some(*at.get_ref()), ..none })),
        ];
        for request in requests.iter().flatten() {
            line = request.get_ref().over(line).map_err(|error| self.error(request, error.message))?;
        }
        Ok(line)
    }

    fn phone(&self, phone: &file::Phone) -> Result<PhoneSpec, Invalid> {
        let serial = phone.serial.get_ref().trim();
        if serial.is_empty() {
            return Err(self.error(&phone.serial, "`serial` is empty; copy it from `adb devices`"));
        }
        Ok(PhoneSpec {
            name: phone.name.to_string(),
            serial: serial.into(),
            labels: phone.labels.clone(),
            logcat: phone.logcat,
            configured: true,
        })
    }

    fn allowed(&self) -> Result<Allowed, Invalid> {
        let defaults = DEFAULT_ALLOW.map(|pattern| Spanned::new(0..0, pattern.to_owned()));
        let mut allowed = Allowed::default();
        for pattern in self.file.serial.allow.as_deref().unwrap_or(&defaults) {
            allowed
                .add(pattern.get_ref())
                .map_err(|why| self.error(pattern, format!("`{pattern}` is no pattern: {why}")))?;
        }
        Ok(allowed)
    }

    fn adb(&self) -> Result<AdbSettings, Invalid> {
        let adb = &self.file.adb;
        let server = match &adb.server {
            Some(server) if is_address(server.get_ref()) => server.to_string(),
            Some(server) => {
                return Err(self.error(server, "`server` must be a host and port, such as \"127.0.0.1:5037\""));
            }
            None => format!("127.0.0.1:{}", overrides::number("ANDROID_ADB_SERVER_PORT", 1..=65535)?.unwrap_or(5037)),
        };
        Ok(AdbSettings { enabled: adb.enabled.unwrap_or(true), server, autostart: adb.autostart.unwrap_or(true) })
    }

    fn audit(&self) -> AuditSettings {
        let audit = &self.file.audit;
        AuditSettings {
            policy: audit.policy,
            compress: audit.compress.unwrap_or(true),
            segment_bytes: audit.segment_kib.map_or(16 << 20, |kib| u64::from(kib.get()) << 10),
            retention_age: audit.retention_days.map(|days| Duration::from_secs(u64::from(days.get()) * 24 * 3600)),
            retention_bytes: audit.retention_mib.map(|mib| u64::from(mib.get()) << 20),
            min_free_bytes: audit.min_free_mib.map(|mib| u64::from(mib) << 20),
        }
    }
}
