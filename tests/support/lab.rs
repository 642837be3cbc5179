//! A broker in a folder of its own.

use super::{Answer, Board, Owned, Stdio, Value, json, said, until};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::Signal;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};
use tempfile::TempDir;

pub struct Lab {
    broker: Option<Owned>,
    folder: TempDir,
    pub url: String,
    http: Client,
}

impl Lab {
    /// Nothing runs yet.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("faults")).unwrap();
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(2 * super::PATIENCE).build().unwrap();
        Self { broker: None, folder, url: String::new(), http }
    }

    /// A writable broker whose one board is `dut`. `extra` is TOML, and may go on with that board's entry.
    pub fn with_board(extra: &str) -> (Self, Board) {
        let (lab, [board]) = Self::with_boards(["dut"], extra);
        (lab, board)
    }

    pub fn with_boards<const N: usize>(names: [&str; N], extra: &str) -> (Self, [Board; N]) {
        let mut lab = Self::new();
        let boards = names.map(|name| lab.plug(name));
        lab.configure(&format!("allow_write = true\n{}{extra}", names.map(Self::entry).concat()));
        lab.start();
        (lab, boards)
    }

    pub fn entry(name: &str) -> String {
        format!("[[uart]]\nname = \"{name}\"\npath = \"{name}.tty\"\n")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn plug(&self, name: &str) -> Board {
        Board::plug(&self.path(&format!("{name}.tty")))
    }

    /// Adds what keeps a test to itself, unless `config` sets it: its own state and port, no adb, and none of the host's ports.
    pub fn configure(&self, config: &str) {
        let own = [("http", "listen = \"127.0.0.1:0\""), ("adb", "enabled = false"), ("serial", "allow = []")];
        let absent = own.iter().filter(|(table, _)| !config.contains(&format!("[{table}]")));
        let tables: String = absent.map(|(table, keys)| format!("[{table}]\n{keys}\n")).collect();
        self.write("config.toml", format!("state_dir = \"state\"\n{config}\n{tables}"));
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dutbroker"));
        command.env_clear().env("HOME", self.folder.path()).env("DUTBROKER_FAULTS", self.path("faults"));
        command.env("DUTBROKER_CONFIG", self.path("config.toml")).args(words).stdin(std::process::Stdio::null());
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        self.command(words).output().unwrap()
    }

    /// What a command that must succeed printed.
    #[track_caller]
    pub fn stdout(&self, words: &[&str]) -> Vec<u8> {
        let output = self.run(words);
        assert!(output.status.success(), "{words:?}: {}", said(&output));
        output.stdout
    }

    pub fn start(&mut self) {
        self.launch(self.command(&["serve"]));
    }

    /// The demo, which the rest of the harness then treats as any broker.
    pub fn demo() -> Self {
        let mut lab = Self::new();
        lab.write("config.toml", "state_dir = \"state\"");
        lab.launch(lab.command(&["demo", "--port", "0", "--state-dir", lab.path("state").to_str().unwrap()]));
        lab
    }

    /// Returns once it listens.
    pub fn launch(&mut self, mut command: Command) {
        let log = File::create(self.path("log")).unwrap();
        let mut broker = Owned(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        until("the broker listens", || {
            assert!(broker.0.try_wait().unwrap().is_none(), "{}", self.log());
            self.log().contains("http://") && self.log().ends_with('\n')
        });
        let port: String =
            self.log().split_once("http://127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
        (self.url, self.broker) = (format!("http://127.0.0.1:{port}"), Some(broker));
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.broker.as_ref().unwrap().0.id()
    }

    #[track_caller]
    pub fn stop(&mut self) {
        let mut broker = self.broker.take().unwrap();
        broker.signal(Signal::TERM);
        assert_eq!(broker.exit_code(), Some(0), "{}", self.log());
    }

    pub fn kill(&mut self) {
        self.broker = None;
    }

    /// Returns the broker's verdict.
    pub fn reload(&self) -> String {
        let verdicts =
            || self.log().lines().filter(|line| line.contains("reloaded")).map(String::from).collect::<Vec<_>>();
        let before = verdicts().len();
        self.broker.as_ref().unwrap().signal(Signal::HUP);
        until("the config is reloaded", || verdicts().len() > before);
        verdicts().pop().unwrap()
    }

    /// `what` is `panic`, `fail`, `stall`, or nothing to end the fault.
    pub fn fault(&self, point: &str, what: &str) {
        self.write("fault", what);
        fs::rename(self.path("fault"), self.path("faults").join(point)).unwrap();
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.path("state/token")).unwrap().trim().into()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub fn metrics(&self) -> String {
        self.request(Method::GET, "/metrics").send().unwrap().text().unwrap()
    }

    pub fn call_as(&self, token: &str, tool: &str, arguments: Value) -> Value {
        self.request(Method::POST, &format!("/api/tools/{tool}"))
            .bearer_auth(token)
            .json(&arguments)
            .send()
            .unwrap()
            .json()
            .unwrap()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        self.call_as(&self.token(), tool, arguments)
    }

    #[track_caller]
    pub fn data(&self, tool: &str, arguments: Value) -> Value {
        self.call(tool, arguments).data()
    }

    pub fn stdio(&self, flags: &[&str]) -> Stdio {
        Stdio::start(self.command(&[&["mcp"], flags].concat()))
    }

    pub fn port(&self, name: &str) -> Value {
        let ports = self.data("serial_list_ports", json!({}))["ports"].take();
        ports.as_array().unwrap().iter().find(|port| port["name"] == name).cloned().unwrap_or_default()
    }

    pub fn await_status(&self, name: &str, status: &str) {
        until(&format!("{name} is {status}"), || self.port(name)["status"] == status);
    }

    pub fn now(&self, port: &str) -> Value {
        self.port(port)["cursor"].take()
    }

    /// Has `board` print `bytes`, and returns once the broker has them.
    pub fn hear(&self, board: &Board, bytes: impl AsRef<[u8]>) {
        let name = board.link.file_stem().unwrap().to_str().unwrap();
        let (mut cursor, mut missing) = (self.now(name), bytes.as_ref().len());
        board.print(bytes);
        while missing > 0 {
            let mut page = self
                .data("serial_read", json!({"port": name, "after_seq": cursor, "format": "hex", "wait_ms": 60_000}));
            assert!(!page["hex"].str().is_empty(), "{missing} bytes never came");
            (cursor, missing) = (page["cursor"].take(), missing.saturating_sub(page["hex"].str().len() / 2));
        }
        // Its state is told only once the last chunk has been examined.
        self.port(name);
    }

    /// The records that have reached a device's audit files.
    pub fn records(&self, device: &str) -> Vec<Value> {
        let lines = self.run(&["audit", "export", device, "--format", "jsonl"]).stdout;
        serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect()
    }

    /// The events of a UART, from the running broker.
    pub fn events(&self, port: &str, kind: &str) -> Vec<Value> {
        let (mut cursor, mut events) = (json!(0), Vec::new());
        loop {
            let mut page = self.data(
                "serial_read",
                json!({"port": port, "after_seq": cursor, "format": "events", "limit": 2000, "max_bytes": 1 << 20}),
            );
            events.extend(page["events"].as_array().unwrap().iter().filter(|event| event["kind"] == kind).cloned());
            cursor = page["cursor"].take();
            if page["more"] == false {
                return events;
            }
        }
    }

    /// Makes a call that waits on `port`, and runs `meanwhile` once that wait is pending.
    pub fn while_waiting(&self, port: &str, tool: &str, arguments: Value, meanwhile: impl FnOnce()) -> Value {
        let waits = || self.events(port, "expect").iter().filter(|event| event["phase"] == "started").count();
        let before = waits();
        self.during(tool, arguments, || {
            until("the wait is pending", || waits() > before);
            meanwhile();
        })
    }

    /// Makes a call, and runs `meanwhile` beside it.
    pub fn during(&self, tool: &str, arguments: Value, meanwhile: impl FnOnce()) -> Value {
        std::thread::scope(|scope| {
            let call = scope.spawn(|| self.call(tool, arguments));
            meanwhile();
            call.join().unwrap()
        })
    }

    pub fn segments(&self, device: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.path("state/audit").join(device)).unwrap().map(|entry| entry.unwrap().path());
        let mut segments: Vec<PathBuf> = files.filter(|path| path.to_str().unwrap().contains(".jsonl")).collect();
        segments.sort();
        segments
    }

    /// The report on logs that must be intact.
    #[track_caller]
    pub fn verified(&self) -> String {
        String::from_utf8(self.stdout(&["audit", "verify"])).unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}
