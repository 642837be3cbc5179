//! The simulated phone's answers to Android's commands.

use super::apps::{Action, Apps, COUNTER, LAUNCHER, SEARCH};
use super::hierarchy::hierarchy;
use super::paint::paint;
use std::collections::HashMap;

pub const SERIAL: &str = "DEMO0001";
const PACKAGES: [&str; 3] = [COUNTER, LAUNCHER, SEARCH];
const MOST_LOG_LINES: usize = 100_000;

pub enum Stop {
    Failed(String),
    Exited(u8),
    LinkDropped,
}

#[derive(Default)]
pub struct Phone {
    pub apps: Apps,
    pub clipboard: String,
    pub agent_running: bool,
    pub boots: u32,
    pub log: Vec<String>,
    pub files: HashMap<String, Vec<u8>>,
    asleep: bool,
}

impl Phone {
    /// Commands may be joined by `&&` or `;`, and led by a test of the display.
    pub fn execute(&mut self, line: &str) -> Result<Vec<u8>, Stop> {
        let (test, line) = line.split_once(" || exit 99; ").unwrap_or(("", line));
        if !test.split('"').skip(1).step_by(2).all(|part| self.display().contains(part)) {
            return Err(Stop::Exited(99));
        }
        let words = shlex::split(&line.replace(".apk; ", ".apk && ")).unwrap_or_default();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let outputs = words.split(|word| *word == "&&").map(|command| self.command(command));
        outputs.collect::<Result<Vec<_>, _>>().map(|outputs| outputs.concat())
    }

    fn command(&mut self, words: &[&str]) -> Result<Vec<u8>, Stop> {
        let mut printed = String::new();
        match *words {
            ["screencap"] => return Ok(self.capture()),
            ["dumpsys", "display"] => printed = self.display(),
            ["dumpsys", "battery"] => {
                printed = "  present: true\n  level: 87\n  scale: 100\n  temperature: 294\n".into()
            }
            ["dumpsys", "window"] => {
                printed = format!("  mCurrentFocus=Window{{1 u0 {}/.Main}}\n", self.apps.package())
            }
            ["input", "tap", x, y] => self.tap(x.parse().unwrap_or(0), y.parse().unwrap_or(0))?,
            ["input", "swipe", ..] => {}
            ["input", "keyevent", ref codes @ ..] => {
                codes.iter().filter_map(|code| code.parse().ok()).for_each(|code| self.press(code))
            }
            ["input", "text", text] if text.is_ascii() => self.apps.edit(|field| *field += &text.replace("%s", " ")),
            ["uiautomator", "dump", _] if self.agent_running => return Err(Stop::Exited(137)),
            ["uiautomator", "dump", "/dev/tty"] => printed = hierarchy(&self.apps),
            ["cat", "/proc/sys/kernel/random/boot_id"] => printed = self.boots.to_string(),
            ["rm", "-f", path] => drop(self.files.remove(path)),
            ["cmd", "package", "list", "packages"] => {
                printed = PACKAGES.map(|name| format!("package:{name}\n")).concat()
            }
            ["cmd", "package", "query-activities", ..] => {
                printed = PACKAGES.map(|name| format!("    {name}/.Main\n")).concat()
            }
            ["am", "start", .., component] => {
                PACKAGES.into_iter().filter(|name| component.starts_with(name)).for_each(|name| self.apps.open(name));
                self.log("I ActivityTaskManager", &format!("START {component}"));
            }
            ["am", "force-stop", package] => self.apps.stop(package),
            ["pm", "install", .., path] => {
                let has_manifest =
                    self.files.get(path).is_some_and(|apk| memchr::memmem::find(apk, b"AndroidManifest.xml").is_some());
                printed = if has_manifest { "Success\n" } else { "Failure [INSTALL_PARSE_FAILED_NOT_APK]\n" }.into();
            }
            ["logcat", .., "-t", _] => printed = self.log.concat(),
            _ => return Err(Stop::Failed(format!("the simulated phone has no `{}`\n", words.join(" ")))),
        }
        Ok(printed.into())
    }

    pub fn log(&mut self, level_and_tag: &str, message: &str) {
        if self.log.len() < MOST_LOG_LINES {
            let now = jiff::Timestamp::now().strftime("%m-%d %H:%M:%S%.3f");
            self.log.push(format!("{now}  4242  4242 {level_and_tag}: {message}\n"));
        }
    }

    pub fn tap(&mut self, x: u32, y: u32) -> Result<(), Stop> {
        match if self.asleep { None } else { self.apps.tap(x, y) } {
            Some(Action::LooseCable) => return Err(Stop::LinkDropped),
            Some(Action::Reboot) => *self = Self { boots: self.boots + 1, ..Self::default() },
            Some(Action::Crash) => {
                for line in [
                    "FATAL EXCEPTION: main",
                    "Process: demo.counter, PID: 4242",
                    "java.lang.ArithmeticException: divide by zero",
                ] {
                    self.log("E AndroidRuntime", line);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn press(&mut self, code: u64) {
        match code {
            3 | 4 => self.apps.open(LAUNCHER),
            26 => self.asleep = !self.asleep,
            66 => self.apps.submit(),
            67 => self.apps.edit(|field| _ = field.pop()),
            223 | 224 => self.asleep = code == 223,
            279 => self.apps.edit(|field| *field += &self.clipboard),
            _ => {}
        }
    }

    fn display(&self) -> String {
        let ((width, height), rotation, state) =
            (self.apps.size(), u8::from(self.apps.landscape), if self.asleep { "OFF" } else { "ON" });
        format!(
            "  mOverrideDisplayInfo=DisplayInfo{{\"Built-in Screen\", real {width} x {height}, rotation {rotation}, state {state}}}\n"
        )
    }

    fn capture(&self) -> Vec<u8> {
        let (width, height) = self.apps.size();
        let pixels = if self.asleep {
            image::RgbaImage::new(width, height)
        } else {
            paint((width, height), &self.apps.widgets())
        };
        [[width, height, 1, 0].map(u32::to_le_bytes).as_flattened(), pixels.as_raw()].concat()
    }
}
