//! Lends a port to another program, such as a flasher, and takes it back.

use super::Uart;
use super::actor::Lend;
use crate::call::Call;
use crate::error::{Code, Result};
use crate::os::processes_with_open;
use crate::writes::Intent;
use serde_json::json;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

/// How long the borrower's programs may keep the port once the borrower has gone.
const STRAGGLERS: Duration = Duration::from_secs(3600);

/// Ends the loan however its future ends.
struct Loan<'a>(&'a Uart);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.post.tell(Lend(None));
    }
}

impl Uart {
    /// Closes the port once the writes ahead are done, sends its path as the call's update, and returns when the call is cancelled.
    pub async fn lend(&self, call: &Arc<Call>) -> Result<()> {
        let not_local = || {
            Code::Unsupported.because("Only an open port of this host can be lent. Use its RFC 2217 export instead.")
        };
        let ticket = self.device.admit(call, Intent { timeout: Some(Duration::from_secs(60)), ..Intent::default() })?;
        let node = self.session.lock().place.node.clone().ok_or_else(not_local)?;
        let (holders, borrower) = (holders(&node).await, call.origin.principal.clone());
        let _loan = self
            .drive(ticket, async move |link, ticket| {
                ticket.start("lend".into(), false).await?;
                link.uart.post.tell(Lend(Some(borrower)));
                Ok(())
            })
            .await
            .map(|()| Loan(self))?;
        self.settled().await?;
        if let Some(updates) = &call.updates {
            let _ = updates.send(json!({"path": node})).await;
        }
        call.cancel.cancelled().await;
        // If the borrower was killed, its flasher may be at work still.
        let left = async {
            while !self::holders(&node).await.iter().all(|pid| holders.contains(pid)) && self.is_wanted() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        let _ = timeout(STRAGGLERS, left).await;
        Ok(())
    }
}

async fn holders(node: &std::path::Path) -> Vec<u32> {
    let node = PathBuf::from(node);
    spawn_blocking(move || processes_with_open(&node)).await.unwrap_or_default()
}
