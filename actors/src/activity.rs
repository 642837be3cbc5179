//! The calls that are running on a device now. Its log has a call only once that is over.

use crate::call::Call;
use crate::device::Device;
use crate::events::Origin;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use std::sync::Arc;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Running {
    pub call: Arc<Call>,
    since: Timestamp,
}

impl Serialize for Running {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shown<'a> {
            tool: &'a str,
            #[serde(flatten)]
            origin: &'a Origin,
            since: Timestamp,
        }
        Shown { tool: self.call.tool, origin: &self.call.origin, since: self.since }.serialize(serializer)
    }
}

pub type Activity = watch::Sender<Vec<Running>>;

/// The call is listed until this is dropped.
pub struct Listed(Arc<Device>, Arc<Call>);

impl Device {
    pub fn list_call(self: &Arc<Self>, call: &Arc<Call>) -> Listed {
        self.activity.send_modify(|calls| calls.push(Running { call: call.clone(), since: Timestamp::now() }));
        Listed(self.clone(), call.clone())
    }

    pub fn running_calls(&self) -> watch::Receiver<Vec<Running>> {
        self.activity.subscribe()
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.activity.send_modify(|calls| calls.retain(|running| !Arc::ptr_eq(&running.call, &self.1)));
    }
}
