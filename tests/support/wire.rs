//! A real program at the far end of a board's line, with whatever a bad line does in between.

use super::{Board, Owned};
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Copies through `change` until this is dropped.
pub struct Pump(Arc<AtomicBool>);

impl Pump {
    pub fn start(from: &File, to: &File, mut change: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static) -> Self {
        let (mut from, mut to, stop) =
            (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::new(AtomicBool::new(false)));
        let pump = Self(stop.clone());
        std::thread::spawn(move || {
            let (mut buffer, beat) = ([0; 4096], Duration::from_millis(20).try_into().unwrap());
            while !stop.load(Relaxed) {
                if poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&beat)) == Ok(1) {
                    let count = from.read(&mut buffer)?;
                    to.write_all(&change(&buffer[..count]))?;
                }
            }
            std::io::Result::Ok(())
        });
        pump
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A program in a terminal of its own, which the test holds the other end of.
pub struct Terminal {
    pub process: Owned,
    pub end: Board,
}

impl Terminal {
    pub fn run(link: &Path, command: &Command) -> Self {
        let (end, mut leader) = (Board::plug_cooked(link), Command::new("setsid"));
        leader.arg("--ctty").arg(command.get_program()).args(command.get_args()).current_dir(link.parent().unwrap());
        leader
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let port = || end.port.try_clone().unwrap();
        Self { process: Owned(leader.stdin(port()).stdout(port()).stderr(port()).spawn().unwrap()), end }
    }
}

/// A real shell as a board.
pub struct Shell {
    _pumps: [Pump; 2],
    _terminal: Terminal,
}

impl Shell {
    /// `inward` changes what the shell gets, and `outward` what it prints.
    pub fn behind(
        board: &Board,
        program: &str,
        inward: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static,
        outward: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static,
    ) -> Self {
        let words: Vec<&str> = program.split(' ').collect();
        let mut command = Command::new("env");
        command.args(["PS1=root@dut:~# ", "HISTFILE=", "LANG=C.UTF-8"]).args(words);
        let terminal = Terminal::run(&board.link.with_extension("shell"), &command);
        let far = &terminal.end.master;
        Self {
            _pumps: [Pump::start(&board.master, far, inward), Pump::start(far, &board.master, outward)],
            _terminal: terminal,
        }
    }

    pub fn on(board: &Board, program: &str) -> Self {
        Self::behind(board, program, <[u8]>::to_vec, <[u8]>::to_vec)
    }
}

/// An HTTP server that answers with `statuses` in turn, and then with 200. It gives each request's line and body.
pub fn web_server(statuses: &'static [u16]) -> (String, std::sync::mpsc::Receiver<(String, String)>) {
    use std::io::BufRead;
    let (server, (sender, requests)) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let url = format!("http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for (stream, status) in server.incoming().flatten().zip(statuses.iter().chain(std::iter::repeat(&200))) {
            let mut reader = std::io::BufReader::new(&stream);
            let head: Vec<String> =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
            let _ = sender.send((head[0].clone(), std::io::read_to_string(reader.take(length)).unwrap()));
            let _ = write!(&stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        }
    });
    (url, requests)
}
