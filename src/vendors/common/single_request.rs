//! The run of a backend whose answer takes one request.

use async_trait::async_trait;
use serde_json::Value;

use super::framing::Decoder;
use super::reader::Reader;
use crate::model::Notice;
use crate::vendors::{Fault, Run, Step};

/// One HTTP request to a vendor, whose reply holds the whole answer.
#[async_trait]
pub(in crate::vendors) trait SingleRequest: Send + Sync + Sized {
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
        Box::new(SingleRequestRun { unsent: Some(self), reader: None })
    }
}

/// Sends a [`SingleRequest`] when the first steps are asked for, and then reads its reply.
struct SingleRequestRun<R: SingleRequest> {
    unsent: Option<R>,
    reader: Option<Reader<R::Decoder>>,
}

#[async_trait]
impl<R: SingleRequest> Run for SingleRequestRun<R> {
    fn notices(&self) -> Vec<Notice> {
        self.unsent.as_ref().map(SingleRequest::notices).unwrap_or_default()
    }

    fn preview(&self) -> Value {
        self.unsent.as_ref().map(SingleRequest::preview).unwrap_or_default()
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(request) = self.unsent.take() {
            self.reader = Some(request.send().await?);
        }
        self.reader.as_mut().ok_or_else(Fault::cut_short)?.next(steps).await
    }
}
