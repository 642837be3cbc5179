//! Files to and from a board.

use super::{Access, Arguments, Context, Definition, LONGEST_WAIT_MS, Reply, Target};
use crate::config::Toolset;
use crate::files::Files;
use dutbroker_actors::Result;
use dutbroker_actors::xmodem::{LARGEST_FILE, Protocol, Receiver, Sender};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::time::Duration;

const CRC: crc::Crc<u32, crc::Table<16>> = crc::Crc::<u32, crc::Table<16>>::new(&crc::CRC_32_ISO_HDLC);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Upload,
    Download,
}

#[derive(Deserialize, JsonSchema)]
pub struct Transfer {
    /// upload: to the board
    direction: Direction,
    #[serde(default)]
    protocol: Protocol,
    /// In the broker's files folder
    file: String,
    /// Typed first, e.g. loady
    #[schemars(length(min = 1, max = 4096))]
    command: Option<String>,
    #[schemars(range(min = 1, max = LONGEST_WAIT_MS))]
    timeout_ms: Option<u64>,
}

#[derive(Serialize)]
struct Summary {
    file: String,
    bytes: usize,
    /// CRC-32, as U-Boot prints it.
    checksum: String,
    sha256: String,
}

async fn summarise(file: &str, content: Vec<u8>) -> Result<(Summary, Vec<u8>)> {
    let file = file.to_owned();
    crate::files::off_thread(move || {
        let (checksum, sha256) = (format!("{:08x}", CRC.checksum(&content)), hex::encode(Sha256::digest(&content)));
        Ok((Summary { file, bytes: content.len(), checksum, sha256 }, content))
    })
    .await
}

impl Arguments for Transfer {
    const TOOL: Definition = Definition {
        name: "serial_transfer",
        toolsets: &[Toolset::Serial],
        target: Target::Uart,
        access: Access::Change,
        description: "Move a file by XMODEM or YMODEM. Returns its size, `checksum` (CRC-32) and sha256.",
    };

    async fn run(self, context: Context) -> Result<Reply> {
        let (uart, call, files) = (context.uart(), &context.call, Files::new(&context.settings.files_dir));
        let timeout = |bytes| {
            let default = (Duration::from_secs(60) + 3 * uart.line().wire_time(bytes))
                .min(Duration::from_millis(LONGEST_WAIT_MS));
            self.timeout_ms.map_or(default, Duration::from_millis)
        };
        let summary = match self.direction {
            Direction::Upload => {
                let (summary, content) = summarise(&self.file, files.read(&self.file, LARGEST_FILE).await?).await?;
                let sender = Sender::new(self.protocol, self.file.rsplit('/').next().unwrap_or_default(), content);
                let what = json!({"upload": summary, "protocol": self.protocol}).to_string();
                uart.transfer(call, sender, self.command, what, timeout(summary.bytes)).await?;
                summary
            }
            Direction::Download => {
                files.check_free(&self.file).await?;
                let what = json!({"download": self.file, "protocol": self.protocol}).to_string();
                let receiver = uart
                    .transfer(call, Receiver::new(self.protocol), self.command, what, timeout(LARGEST_FILE))
                    .await?;
                let (summary, content) = summarise(&self.file, receiver.file).await?;
                files.create(&self.file, content).await?;
                summary
            }
        };
        let mut reply = Reply::with(summary)?;
        reply.data["cursor"] = context.device().journal.head().into();
        Ok(reply)
    }
}
