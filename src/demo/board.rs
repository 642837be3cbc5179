//! A simulated board: a bootloader, a boot log, a login and a shell in which one command makes the kernel panic.

use super::shell::{Machine, Shell, is_unfinished, printf};
use super::terminal::Terminal;
use std::io;
use std::time::{Duration, Instant};

pub const PASSWORD: &str = "demo-pass";
const BOOT_LOG: [&str; 7] = [
    "Booting Linux on physical CPU 0x0000000000 [0x410fd083]",
    "Linux version 6.6.0-demo (simulated) #1 SMP PREEMPT",
    "Memory: 1003520K/1048576K available",
    "mmc0: new high speed SDHC card at address 0001",
    "EXT4-fs (mmcblk0p2): mounted filesystem with ordered data mode",
    "eth0: Link is Up - 1Gbps/Full",
    "Run /sbin/init as init process",
];
const PANIC: [&str; 6] = [
    "sysrq: Trigger a crash",
    "Kernel panic - not syncing: sysrq triggered crash",
    "Call trace:",
    " panic+0x15c/0x334",
    " sysrq_handle_crash+0x1c/0x20",
    "Rebooting in 1 seconds..",
];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reset,
    Bootloader,
    Kernel,
    Login,
    Linux,
}

struct Board {
    terminal: Terminal,
    name: &'static str,
    stage: Stage,
    booted: Instant,
    dmesg: String,
}

pub fn run(terminal: Terminal, name: &'static str) -> io::Result<()> {
    let mut board = Board { terminal, name, stage: Stage::Reset, booted: Instant::now(), dmesg: String::new() };
    loop {
        match board.stage {
            Stage::Reset => board.count_down()?,
            Stage::Bootloader => board.shell("=> ")?,
            Stage::Kernel => board.boot()?,
            Stage::Login => board.log_in()?,
            Stage::Linux => board.shell(&format!("\x1b[1;32mroot@{name}\x1b[0m:~# "))?,
        }
    }
}

impl Board {
    fn count_down(&mut self) -> io::Result<()> {
        self.terminal.print(
            "\n\nU-Boot 2024.01-demo (simulated)\n\nDRAM:  1 GiB\nMMC:   mmc@0: 0\nHit any key to stop autoboot:  2 ",
        )?;
        self.stage = Stage::Kernel;
        for left in [1, 0] {
            if self.stage == Stage::Kernel && self.terminal.key(Some(Duration::from_secs(1)))?.is_some() {
                self.stage = Stage::Bootloader;
            }
            self.terminal.print(&format!("\x08\x08\x08 {left} "))?;
        }
        self.terminal.print("\n")
    }

    fn log(&mut self, message: &str) -> io::Result<()> {
        let line = format!("[{:12.6}] {message}\n", self.booted.elapsed().as_secs_f64());
        self.dmesg += &line;
        self.terminal.print(&line)
    }

    fn boot(&mut self) -> io::Result<()> {
        (self.stage, self.booted, self.dmesg) = (Stage::Login, Instant::now(), String::new());
        self.terminal.print("Starting kernel ...\n\n")?;
        for message in BOOT_LOG {
            self.log(message)?;
            self.terminal.pause(Duration::from_millis(30))?;
        }
        self.terminal.print("[\x1b[0;32m  OK  \x1b[0m] Reached target Multi-User System.\n\n")
    }

    fn log_in(&mut self) -> io::Result<()> {
        let Some(user) = self.terminal.line(&format!("{} login: ", self.name), true)?.filter(|user| !user.is_empty())
        else {
            return Ok(());
        };
        if self.terminal.line("Password: ", false)?.as_deref() != Some(PASSWORD) || user != "root" {
            return self.terminal.print("Login incorrect\n");
        }
        self.stage = Stage::Linux;
        self.terminal.print("This board is simulated. Try `help`.\n")
    }

    fn shell(&mut self, prompt: &str) -> io::Result<()> {
        let mut shell = Shell::default();
        while !shell.left {
            let mut script = self.terminal.line(prompt, true)?;
            while let Some(begun) = script.take_if(|script| is_unfinished(script) && script.len() < 1 << 20) {
                script = self.terminal.line("> ", true)?.map(|line| format!("{begun}\n{line}"));
            }
            let mut output = String::new();
            shell.run(self, &script.unwrap_or_default(), &mut output)?;
            self.terminal.print(&output)?;
        }
        Ok(())
    }

    /// Prints what is pending, ahead of something that takes time or ends the shell.
    fn flush(&mut self, output: &mut String) -> io::Result<()> {
        self.terminal.print(&std::mem::take(output))
    }

    fn leave(&mut self, stage: Stage, output: &mut String, last_words: &[&str]) -> io::Result<Option<u8>> {
        self.flush(output)?;
        last_words.iter().try_for_each(|message| self.log(message))?;
        std::thread::sleep(Duration::from_secs(u64::from(last_words == PANIC)));
        self.stage = stage;
        Ok(None)
    }
}

impl Machine for Board {
    fn execute(&mut self, words: &[&str], output: &mut String) -> io::Result<Option<u8>> {
        let (linux, name) = (self.stage == Stage::Linux, self.name);
        let (status, text) = match (linux, words) {
            (_, ["echo", "c", ">", "/proc/sysrq-trigger"]) | (true, ["crash"]) => {
                return self.leave(Stage::Reset, output, &PANIC);
            }
            (_, ["echo", words @ ..]) => (0, words.join(" ") + "\n"),
            (_, ["true"]) => (0, String::new()),
            (_, ["false"]) => (1, String::new()),
            (_, ["sleep", seconds]) => {
                self.flush(output)?;
                let length = Duration::try_from_secs_f32(seconds.parse().unwrap_or(0.0))
                    .unwrap_or_default()
                    .min(Duration::from_secs(3600));
                (if self.terminal.pause(length)? { 0 } else { 130 }, String::new())
            }
            (false, ["help"]) => (0, "boot  echo  false  help  reset  setenv  sleep  true  version\n".into()),
            (false, ["version"]) => (0, "U-Boot 2024.01-demo (simulated)\n".into()),
            (false, ["boot"]) => return self.leave(Stage::Kernel, output, &[]),
            (false, ["reset"]) => return self.leave(Stage::Reset, output, &[]),
            (false, words) => (1, format!("Unknown command '{}' - try 'help'\n", words[0])),
            (true, ["help"]) => {
                (0, "crash dmesg echo exit false hostname printf reboot seq sleep true uname uptime\n".into())
            }
            (true, ["printf", format]) => (0, printf(format)),
            (true, ["hostname"]) => (0, format!("{name}\n")),
            (true, ["uname", ..]) => (0, format!("Linux {name} 6.6.0-demo #1 SMP PREEMPT aarch64 GNU/Linux\n")),
            (true, ["uptime"]) => (0, format!("up {} seconds\n", self.booted.elapsed().as_secs())),
            (true, ["dmesg"]) => (0, self.dmesg.clone()),
            (true, ["seq", last]) => {
                (0, (1..=last.parse().unwrap_or(0).min(1_000_000)).map(|n| format!("{n}\n")).collect())
            }
            (true, ["exit" | "logout"]) => return self.leave(Stage::Login, output, &[]),
            (true, ["reboot"]) => return self.leave(Stage::Reset, output, &["reboot: Restarting system"]),
            (true, words) => (127, format!("-sh: {}: not found\n", words[0])),
        };
        *output += &text;
        Ok(Some(status))
    }
}
