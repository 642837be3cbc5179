//! Ports exported by RFC 2217, so that labgrid, pyserial and esptool go through the gate and the audit unchanged.

mod session;

use crate::gate::Gate;
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

const MOST_CLIENTS: usize = 16;

/// The listeners, by address, each with the name of its port.
#[derive(Default)]
pub struct Exports(HashMap<SocketAddr, (String, AbortOnDropHandle<()>)>);

impl Exports {
    /// An export that is unchanged keeps its clients.
    pub async fn follow(&mut self, gate: &Arc<Gate>) -> Result<()> {
        let wanted = gate.settings().exports.clone();
        for (_, (_, listener)) in
            self.0.extract_if(|address, (port, _)| !wanted.contains(&(*address, port.clone()))).collect::<Vec<_>>()
        {
            listener.abort();
            let _ = listener.await;
        }
        for (address, port) in wanted {
            if let std::collections::hash_map::Entry::Vacant(free) = self.0.entry(address) {
                let listener = TcpListener::bind(address)
                    .await
                    .with_context(|| format!("{port} cannot be exported on {address}"))?;
                tracing::info!("{port} is exported as rfc2217://{}.", listener.local_addr()?);
                free.insert((port.clone(), AbortOnDropHandle::new(tokio::spawn(listen(gate.clone(), port, listener)))));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

async fn listen(gate: Arc<Gate>, port: String, listener: TcpListener) {
    let mut sessions = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while sessions.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if sessions.len() < MOST_CLIENTS => {
                drop(sessions.spawn(session::serve(gate.clone(), port.clone(), socket)))
            }
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
