//! The part of an adb server that the broker uses, with the simulated phone behind it.

use super::phone::{Outcome, Phone, SERIAL};
use parking_lot::Mutex;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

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

fn answer(stream: &mut TcpStream, verdict: &str, text: &str) -> io::Result<()> {
    stream.write_all(format!("{verdict}{:04x}{text}", text.len()).as_bytes())
}

fn converse(mut stream: TcpStream, phone: &Mutex<Phone>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match request(&mut stream)?.as_str() {
        "host:track-devices-l" => {
            answer(
                &mut stream,
                "OKAY",
                &format!("{SERIAL} device product:demo model:Simulated_Phone transport_id:1\n"),
            )?;
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        }
        service if service.strip_prefix("host:transport:") == Some(SERIAL) => stream.write_all(b"OKAY")?,
        _ => return answer(&mut stream, "FAIL", "unknown host service or device"),
    }
    let service = request(&mut stream)?;
    let Some(command) = service.strip_prefix("shell,v2,raw:") else { return answer(&mut stream, "FAIL", "closed") };
    stream.write_all(b"OKAY")?;
    let outcome = phone.lock().execute(command);
    let (channel, bytes, code) = match outcome {
        Outcome::Printed(bytes) => (1, bytes, 0),
        Outcome::Failed(message) => (2, message.into_bytes(), 1),
        Outcome::LinkDropped => return Ok(()),
    };
    for (channel, bytes) in bytes.chunks(256 << 10).map(|piece| (channel, piece)).chain([(3, &[code][..])]) {
        stream.write_all(&[&[channel][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat())?;
    }
    Ok(())
}
