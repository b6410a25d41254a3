//! The run of a backend whose answer takes one request.

use async_trait::async_trait;
use serde_json::Value;

use super::framing::Decoder;
use super::reader::Reader;
use crate::model::Notice;
use crate::vendors::{Fault, Run, Step};

/// One HTTP request to a vendor, whose reply holds the whole answer.
#[async_trait]
pub(in crate::vendors) trait Call: Send + Sync + Sized {
    type Decoder: Decoder;

    fn notices(&self) -> Vec<Notice> {
        Vec::new()
    }

    fn preview(&self) -> Value;

    async fn send(self) -> Result<Reader<Self::Decoder>, Fault>;

    fn into_run<'a>(self) -> Box<dyn Run + 'a>
    where
        Self: 'a,
    {
        Box::new(OneCall { unsent: Some(self), reader: None })
    }
}

/// Sends a [`Call`] when the first steps are asked for, and then reads its reply.
struct OneCall<C: Call> {
    unsent: Option<C>,
    reader: Option<Reader<C::Decoder>>,
}

#[async_trait]
impl<C: Call> Run for OneCall<C> {
    fn notices(&self) -> Vec<Notice> {
        self.unsent.as_ref().map(Call::notices).unwrap_or_default()
    }

    fn preview(&self) -> Value {
        self.unsent.as_ref().map(Call::preview).unwrap_or_default()
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(call) = self.unsent.take() {
            self.reader = Some(call.send().await?);
        }
        self.reader.as_mut().ok_or_else(Fault::cut_short)?.next(steps).await
    }
}
