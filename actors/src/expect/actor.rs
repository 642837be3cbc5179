//! Runs one device's pending waits, beside the device's own actor so that a match costs no change of thread.

use crate::error::{Code, Result};
use crate::supervise::Post;
use crate::supervise::Work;
use actix::prelude::*;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MOST_WAITS: usize = 256;

pub struct Waits {
    pub post: Arc<Post<ExpectActor>>,
    places: Arc<Semaphore>,
}

impl Default for Waits {
    fn default() -> Self {
        Self { post: Post::vacant(), places: Arc::new(Semaphore::new(MOST_WAITS)) }
    }
}

impl Waits {
    /// Taken before any write that the wait belongs to, so that a refusal has no effect.
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            Code::RateLimited.because(format!("The device already has {MOST_WAITS} pending waits. Let some finish."))
        })
    }

    /// Gives the pending waits a moment to see that their device has closed, and to say so.
    pub async fn retire(&self) {
        let _ = tokio::time::timeout(Duration::from_millis(500), self.places.acquire_many(MOST_WAITS as u32)).await;
        self.post.retire();
    }

    pub async fn run<T: Send + 'static>(
        &self,
        _place: OwnedSemaphorePermit,
        wait: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.post.ask(Watch(Box::new(move |()| Box::pin(wait())))).await
    }
}

pub struct ExpectActor {
    pub device: String,
}

impl Actor for ExpectActor {
    type Context = Context<Self>;
}

struct Watch<T>(Work<(), T>);

impl<T: 'static> Message for Watch<T> {
    type Result = Result<T>;
}

impl<T: 'static> Handler<Watch<T>> for ExpectActor {
    type Result = ResponseActFuture<Self, Result<T>>;

    fn handle(&mut self, Watch(wait): Watch<T>, _: &mut Self::Context) -> Self::Result {
        let _ = crate::fault::point("expect", &self.device);
        Box::pin(wait(()).into_actor(self))
    }
}
