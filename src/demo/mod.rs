//! A simulated lab. The broker reaches it as it does a real one: boards through ptys, the phone through adb's protocol.

mod adb;
mod agent;
mod apps;
mod board;
mod hierarchy;
mod paint;
mod phone;
mod shell;
mod terminal;

use anyhow::Result;
use dutbroker_actors::os::{path_while_open, replace_file};
use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use terminal::Terminal;

const BOARDS: [(&str, &str); 3] = [("board-1", "alpha"), ("board-2", "alpha"), ("board-3", "beta")];

const FARM: &str = r#"
[[board]]
name = "kit"
uarts = ["board-3"]
phone = "phone-1"

[[task]]
name = "smoke"
devices = ["board-*"]
run_by = ["owner"]
steps = [{ tool = "serial_reach" }, { tool = "serial_run", arguments = { command = "uname -a" } }]
"#;

pub struct Lab {
    pub config: PathBuf,
    _ports: Vec<File>,
}

impl Lab {
    /// Powers the devices on, and writes the config that describes them into `folder`.
    pub fn start(folder: &Path, http_port: u16) -> Result<Self> {
        let server = TcpListener::bind("127.0.0.1:0")?;
        let mut config = format!(
            "# Written by `dutbroker demo` at each start.\nstate_dir = \".\"\nallow_write = true\n\n\
             [http]\nlisten = \"127.0.0.1:{http_port}\"\n\n[serial]\nallow = []\n\n\
             [adb]\nserver = \"{}\"\nautostart = false\nagent_jar = \"simulated.jar\"\nlogcat = true\n\n\
             [[phone]]\nname = \"phone-1\"\nserial = \"{}\"\n",
            server.local_addr()?,
            phone::SERIAL,
        );
        std::thread::spawn(move || adb::serve(server));
        replace_file(&folder.join("board.secret"), board::PASSWORD.as_bytes())?;
        replace_file(&folder.join("simulated.jar"), b"The simulated phone runs no jar.\n")?;
        let mut ports = Vec::new();
        for (name, soc) in BOARDS {
            let (terminal, port) = Terminal::open()?;
            // A link to the pty's own path would lead to a stranger's terminal once the demo has ended.
            let link = folder.join(format!("{name}.tty"));
            let _ = fs::remove_file(&link);
            std::os::unix::fs::symlink(path_while_open(&port), link)?;
            ports.push(port);
            std::thread::spawn(move || board::run(terminal, name));
            config += &format!(
                "\n[[uart]]\nname = \"{name}\"\npath = \"{name}.tty\"\nlabels = {{ soc = \"{soc}\" }}\n\
                 login = {{ user = \"root\", password_file = \"board.secret\" }}\n"
            );
        }
        config += FARM;
        let path = folder.join("demo.toml");
        replace_file(&path, config.as_bytes())?;
        Ok(Self { config: path, _ports: ports })
    }
}
