//! The part of an adb server that the broker uses, with the simulated phone behind it.

use super::phone::{Phone, SERIAL, Stop};
use parking_lot::Mutex;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

const GLANCE: Duration = Duration::from_millis(20);

pub fn serve(listener: TcpListener) {
    let phone = Arc::new(Mutex::new(Phone::default()));
    for stream in listener.incoming().flatten() {
        let phone = phone.clone();
        std::thread::spawn(move || converse(stream, &phone));
    }
}

fn request(stream: &mut TcpStream) -> io::Result<String> {
    let mut digits = [0; 4];
    stream.read_exact(&mut digits)?;
    let length = u64::from_str_radix(&String::from_utf8_lossy(&digits), 16).map_err(io::Error::other)?;
    io::read_to_string(stream.take(length))
}

fn refuse(stream: &mut TcpStream, reason: &str) -> io::Result<()> {
    stream.write_all(&[&b"FAIL"[..], &framed(reason)].concat())
}

fn framed(text: &str) -> Vec<u8> {
    format!("{:04x}{text}", text.len()).into()
}

fn packet(mut stream: &TcpStream, channel: u8, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[&[channel][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())
}

/// Calls `step` often, until it says to stop or the client hangs up.
fn while_open(mut stream: &TcpStream, mut step: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    stream.set_read_timeout(Some(GLANCE))?;
    while step()? && !matches!(stream.read(&mut [0]), Ok(0)) {}
    Ok(())
}

/// The phone leaves the list for a moment when it reboots.
fn track(mut stream: &TcpStream, phone: &Mutex<Phone>) -> io::Result<()> {
    let (listed, mut boot) =
        (framed(&format!("{SERIAL} device product:demo model:Simulated_Phone transport_id:1\n")), None);
    stream.write_all(b"OKAY")?;
    while_open(stream, || {
        let now = phone.lock().boots;
        match boot.replace(now) {
            None => stream.write_all(&listed)?,
            Some(before) if before != now => stream.write_all(&[framed(""), listed.clone()].concat())?,
            Some(_) => {}
        }
        Ok(true)
    })
}

/// The `sync:` service, for one file.
fn receive_file(mut stream: &TcpStream, phone: &Mutex<Phone>) -> io::Result<()> {
    let (mut target, mut content, mut head) = (Vec::new(), Vec::new(), [[0; 4]; 2]);
    while stream.read_exact(head.as_flattened_mut()).map(|()| head[0] != *b"DONE")? {
        stream.take(u32::from_le_bytes(head[1]).into()).read_to_end(if head[0] == *b"SEND" {
            &mut target
        } else {
            &mut content
        })?;
    }
    phone.lock().files.insert(String::from_utf8_lossy(&target).split(',').take(1).collect(), content);
    stream.write_all(b"OKAY\0\0\0\0")
}

fn shell(stream: &TcpStream, command: &str, phone: &Mutex<Phone>) -> io::Result<()> {
    let (boot, mut sent) = (phone.lock().boots, 0);
    if command.contains("app_process / com.wetest.uia2.Main") && command.starts_with("CLASSPATH=") {
        phone.lock().agent_running = true;
        let ended = while_open(stream, || Ok(phone.lock().agent_running));
        phone.lock().agent_running = false;
        return ended;
    } else if command.starts_with("logcat") && !command.contains(" -t ") {
        return while_open(stream, || {
            let fresh = Some(phone.lock()).filter(|phone| phone.boots == boot).map(|phone| phone.log[sent..].to_vec());
            let Some(fresh) = fresh else { return Ok(false) };
            sent += fresh.len();
            if fresh.is_empty() { Ok(true) } else { packet(stream, 1, fresh.concat().as_bytes()).map(|()| true) }
        });
    }
    let outcome = phone.lock().execute(command);
    let (channel, bytes, code) = match outcome {
        Ok(bytes) => (1, bytes, 0),
        Err(Stop::Failed(message)) => (2, message.into_bytes(), 1),
        Err(Stop::Exited(code)) => (1, Vec::new(), code),
        Err(Stop::LinkDropped) => return Ok(()),
    };
    bytes.chunks(256 << 10).try_for_each(|piece| packet(stream, channel, piece))?;
    packet(stream, 3, &[code])
}

fn converse(mut stream: TcpStream, phone: &Mutex<Phone>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match request(&mut stream)?.as_str() {
        "host:track-devices-l" => return track(&stream, phone),
        service if service.strip_prefix("host:transport:") == Some(SERIAL) => stream.write_all(b"OKAY")?,
        _ => return refuse(&mut stream, "unknown host service or device"),
    }
    let service = request(&mut stream)?;
    let agent_running = phone.lock().agent_running;
    match service.split_once(':').unwrap_or_default() {
        ("shell,v2,raw" | "shell,v2,pty", command) => {
            stream.write_all(b"OKAY").and_then(|()| shell(&stream, command, phone))
        }
        ("sync", _) => stream.write_all(b"OKAY").and_then(|()| receive_file(&stream, phone)),
        ("tcp", "9008") if agent_running => {
            stream.write_all(b"OKAY").and_then(|()| super::agent::exchange(&stream, phone))
        }
        _ => refuse(&mut stream, "closed"),
    }
}
