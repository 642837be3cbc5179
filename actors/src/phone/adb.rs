//! A client of the adb server's socket protocol. It starts no process on the host.

use crate::error::{Code, Error, Result};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const LARGEST_STDERR: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct AdbSettings {
    pub enabled: bool,
    /// `host:port`.
    pub server: String,
    /// Run `adb start-server` when no server answers on loopback.
    pub autostart: bool,
}

pub struct Connection<S = TcpStream>(pub(super) S);

#[derive(Default)]
pub struct Output {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub code: u8,
}

impl Output {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    /// What a command said as it failed, without a Java stack trace.
    pub fn complaint(&self) -> String {
        let said = String::from_utf8_lossy(if self.stderr.is_empty() { &self.stdout } else { &self.stderr });
        let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("at "));
        crate::error::excerpt(&lines.take(3).collect::<Vec<_>>().join(" ")).into()
    }

    pub fn succeeded(&self, command: &str) -> Result<()> {
        let failure = || format!("`{command}` failed with exit code {}: {}.", self.code, self.complaint());
        (self.code == 0).then_some(()).ok_or_else(|| Code::DeviceError.because(failure()))
    }

    /// For a command that runs for long.
    pub fn keep_last(&mut self, bytes: usize) {
        for stream in [&mut self.stdout, &mut self.stderr] {
            stream.drain(..stream.len().saturating_sub(bytes));
        }
    }
}

/// As one word for the phone's shell.
pub fn quote(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(&text.replace('\0', "")).unwrap_or_default().into()
}

fn dropped(error: io::Error) -> Error {
    Code::DeviceOffline.because(format!("The link to the phone dropped ({error}). Check its cable or network."))
}

impl Connection {
    pub async fn to_server(server: &str) -> Result<Self> {
        let connecting = tokio::time::timeout(CONNECT_DEADLINE, TcpStream::connect(server)).await;
        let stream =
            connecting.map_err(io::Error::from).flatten().and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        stream.map(Self).map_err(|error| {
            let message =
                format!("No adb server answers at {server} ({error}). Install adb and run `adb start-server`.");
            Code::PlatformUnavailable.because(message)
        })
    }

    /// Nothing reaches the phone until a service is requested.
    pub async fn to_phone(server: &str, serial: &str) -> Result<Self> {
        let mut connection = Self::to_server(server).await?;
        connection.request(&format!("host:transport:{serial}")).await?;
        Ok(connection)
    }

    /// For a service that is a stream from here on.
    pub fn into_socket(self) -> TcpStream {
        self.0
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub async fn request(&mut self, service: &str) -> Result<()> {
        let length =
            u16::try_from(service.len()).map_err(|_| Code::InvalidParam.because("The text is too long for adb."))?;
        self.0.write_all(format!("{length:04x}{service}").as_bytes()).await.map_err(dropped)?;
        match &self.array().await? {
            b"OKAY" => Ok(()),
            b"FAIL" => {
                let reason = self.message().await?;
                let reason = crate::error::excerpt(reason.lines().next().unwrap_or_default());
                Err(Code::DeviceOffline.because(format!("adb says: {reason}. See de_list_devices.")))
            }
            _ => Err(garbled()),
        }
    }

    async fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).await.map(|_| bytes).map_err(dropped)
    }

    /// Adds exactly `length` bytes to `bytes`.
    async fn read_into(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<()> {
        bytes.reserve(length);
        let mut part = (&mut self.0).take(length as u64);
        while part.limit() > 0 {
            if part.read_buf(bytes).await.map_err(dropped)? == 0 {
                return Err(dropped(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(())
    }

    /// Text that follows four hex digits of length.
    pub async fn message(&mut self) -> Result<String> {
        let (digits, mut bytes) = (self.array::<4>().await?, Vec::new());
        let length = str::from_utf8(&digits).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok());
        self.read_into(&mut bytes, length.ok_or_else(garbled)?).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// With version 2 of the shell protocol, which Android has had since 7.0.
    pub async fn start(&mut self, command: &str) -> Result<()> {
        self.request(&format!("shell,v2,raw:{command}")).await
    }

    /// Adds the next packet of a started command to `output`, and returns whether the command has ended.
    pub async fn more(&mut self, output: &mut Output, largest_output: usize) -> Result<bool> {
        let [stream, length @ ..] = self.array::<5>().await?;
        let length = u32::from_le_bytes(length) as usize;
        let (bytes, largest) = match (stream, length) {
            (1, _) => (&mut output.stdout, largest_output),
            (2, _) => (&mut output.stderr, LARGEST_STDERR),
            (3, 1) => return self.array().await.map(|[code]| output.code = code).map(|()| true),
            _ => return Err(garbled()),
        };
        if bytes.len() + length > largest {
            return Err(Code::DeviceError.because(format!("The phone sent more than {largest} bytes. Call again.")));
        }
        self.read_into(bytes, length).await.map(|()| false)
    }

    /// Runs `command` to its exit code.
    pub async fn shell(mut self, command: &str, largest_output: usize) -> Result<Output> {
        self.start(command).await?;
        self.finish(largest_output).await
    }

    /// Like `shell`, with a terminal, which takes stderr too.
    pub async fn in_terminal(mut self, command: &str, largest_output: usize) -> Result<Output> {
        self.request(&format!("shell,v2,pty:{command}")).await?;
        self.finish(largest_output).await
    }

    async fn finish(mut self, largest_output: usize) -> Result<Output> {
        let mut output = Output::default();
        while !self.more(&mut output, largest_output).await? {}
        Ok(output)
    }

    /// Writes a file on the phone.
    pub async fn push(mut self, path: &str, content: &[u8]) -> Result<()> {
        self.request("sync:").await?;
        // 0o100644: an ordinary file.
        let (target, now) = (format!("{path},33188"), jiff::Timestamp::now().as_second() as usize);
        let data = content.chunks(64 << 10).map(|piece| (b"DATA", piece.len(), piece));
        for (kind, number, bytes) in
            [(b"SEND", target.len(), target.as_bytes())].into_iter().chain(data).chain([(b"DONE", now, &[][..])])
        {
            self.0.write_all(&[kind, &(number as u32).to_le_bytes(), bytes].concat()).await.map_err(dropped)?;
        }
        let (verdict, length, mut reason) =
            (self.array::<4>().await?, u32::from_le_bytes(self.array().await?), Vec::new());
        if verdict == *b"OKAY" {
            return Ok(());
        }
        self.read_into(&mut reason, length.min(200) as usize).await?;
        let reason = String::from_utf8_lossy(&reason);
        Err(Code::DeviceError.because(format!("The phone did not take {path}: {reason}. Free some of its storage.")))
    }
}

fn garbled() -> Error {
    Code::DeviceError.because("The answer does not follow adb's protocol. Check that `adb.server` names an adb server.")
}
