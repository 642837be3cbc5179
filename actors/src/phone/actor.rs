//! Runs all that is asked of one phone, so that a fault or a hang there touches no other device.

use super::Phone;
use crate::error::Result;
use crate::supervise::Work;
use actix::prelude::*;
use std::sync::Arc;

pub struct PhoneActor {
    pub phone: Arc<Phone>,
}

impl Actor for PhoneActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Self::Context) {
        context.spawn(self.phone.clone().keep_link().into_actor(self));
    }
}

pub struct Operate<T>(pub Work<Arc<Phone>, T>);

impl<T: 'static> Message for Operate<T> {
    type Result = Result<T>;
}

impl<T: 'static> Handler<Operate<T>> for PhoneActor {
    type Result = ResponseActFuture<Self, Result<T>>;

    fn handle(&mut self, Operate(work): Operate<T>, _: &mut Self::Context) -> Self::Result {
        let _ = crate::fault::point("phone", &self.phone.device.name);
        Box::pin(work(self.phone.clone()).into_actor(self))
    }
}
