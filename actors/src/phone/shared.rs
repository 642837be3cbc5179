//! Lets those who ask at the same time share one look at a phone. Nothing is kept once they have it.

use crate::error::Result;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use tokio::sync::OnceCell;

type Flight<T> = OnceCell<Result<Arc<T>>>;

pub struct Shared<T>(Mutex<(u64, Weak<Flight<T>>)>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shared<T> {
    /// Joins a look that is under way, unless it began in an earlier `era`: before the phone was last changed.
    pub async fn get(&self, era: u64, look: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let flight = {
            let mut current = self.0.lock();
            let flight =
                current.1.upgrade().filter(|flight| current.0 == era && !flight.initialized()).unwrap_or_default();
            *current = (era, Arc::downgrade(&flight));
            flight
        };
        flight.get_or_init(async || look.await.map(Arc::new)).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_look_is_shared_only_while_it_lasts_and_the_phone_is_unchanged() {
        let shared = Shared::default();
        let get = async |era, value| {
            let look = async {
                tokio::task::yield_now().await;
                Ok(value)
            };
            *shared.get(era, look).await.unwrap()
        };
        assert_eq!(tokio::join!(get(0, 'a'), get(0, 'b'), get(1, 'c')), ('a', 'a', 'c'));
        assert_eq!(get(1, 'd').await, 'd');
    }
}
