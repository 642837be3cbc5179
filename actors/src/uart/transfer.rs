//! `serial_transfer`: runs one end of XMODEM or YMODEM over the port, and holds its queue meanwhile.

use super::Uart;
use super::dialogue::Dialogue;
use crate::call::Call;
use crate::console::{Console, Transfer};
use crate::error::{Code, Result};
use crate::events::TextStream;
use crate::text::Text;
use crate::xmodem::{ABORT, Machine};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

const REPORT_EVERY: Duration = Duration::from_millis(100);

fn is_back_at_prompt(console: &mut Console) -> bool {
    let recent = crate::text::clean(console.recent(512));
    console
        .last_prompt()
        .is_some_and(|(_, prompt)| recent.as_bytes().strip_suffix(prompt).is_some_and(|before| before.ends_with(b"\n")))
}

/// Tells the far end to give up, unless the transfer has ended well.
struct Abort<'a>(&'a Dialogue<'a>);

impl Drop for Abort<'_> {
    fn drop(&mut self) {
        if self.0.ticket.status().bytes_written > 0 && !self.0.look(is_back_at_prompt) {
            self.0.link.transmit_at_once(self.0.ticket, &ABORT);
        }
    }
}

impl Uart {
    /// `command` starts the board's end. `what` describes the transfer for the audit.
    pub async fn transfer<M: Machine + Send + 'static>(
        &self,
        call: &Arc<Call>,
        mut machine: M,
        command: Option<String>,
        what: String,
        timeout: Duration,
    ) -> Result<M> {
        self.converse(call, what, timeout, 0, async move |dialogue| {
            let start = match command {
                Some(command) => {
                    dialogue.enter(&*dialogue.ready_for(&command).await?, command.trim(), true).await?.cursor
                }
                // A receiver that was started before this call may be slow to ask again.
                None if machine.progress().1.is_some() => {
                    dialogue.uart.device.journal.bytes_before(dialogue.start, 2).await?
                }
                None => dialogue.start,
            };
            let way = if machine.progress().1.is_some() { Transfer::ToBoard } else { Transfer::FromBoard };
            dialogue.look(|console| console.transfer = Some(way));
            let abort = Abort(dialogue);
            exchange(dialogue, &mut machine, start)
                .await
                .map_err(|error| error.with("transferred", machine.progress().0))?;
            std::mem::forget(abort);
            Ok(machine)
        })
        .await
    }
}

async fn exchange(dialogue: &Dialogue<'_>, machine: &mut impl Machine, start: u64) -> Result<()> {
    let journal = &dialogue.uart.device.journal;
    let (mut stream, mut reported) = (TextStream::raw(journal, start), Instant::now());
    while !machine.is_done() {
        let (mut heard, quiet) = (Text::default(), (Instant::now() + machine.patience()).min(dialogue.deadline));
        while heard.is_empty() && timeout_at(quiet, stream.follower.ready()).await.is_ok() {
            stream.extend(&mut heard).await?;
        }
        dialogue.listen(Duration::ZERO, |_| Some(())).await?;
        let has_ended = heard.is_empty() && machine.progress().0 == 0 && dialogue.ticket.status().is_over();
        if has_ended && dialogue.look(is_back_at_prompt) {
            return Err(
                Code::DeviceError.because("The board's command ended before the transfer began. Read `tail` for why.")
            );
        } else if Instant::now() >= dialogue.deadline {
            return Err(Code::Timeout
                .because("The transfer did not end in time. Start the board's end first, or pass `command`."));
        }
        let reaction = if heard.is_empty() { machine.silence() } else { machine.hear(&heard) };
        let reply = reaction.map_err(|why| Code::DeviceError.because(format!("The transfer failed: {why}.")))?;
        dialogue.link.transmit(dialogue.ticket, &dialogue.link.mask(reply.into(), false)).await?;
        if reported.elapsed() > REPORT_EVERY || machine.is_done() {
            let (progress, total) = machine.progress();
            dialogue.ticket.call().report_progress(progress, total);
            reported = Instant::now();
        }
    }
    Ok(())
}
