//! The memory that one request holds: its body, what is parsed from that, and what it loads from the store.
//!
//! The work on a request grows with that memory. So a request that holds much moves to a thread of its own, where it
//! delays no other request's stream.

use std::any::Any;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::{Allowance, Share, Spare};
use crate::model::Error;
use crate::sync::lock;

/// One request's share of the memory. It is given back when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Mutex<Share>>);

/// The process or the tenant has no memory to spare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NoMemory {
    limit: usize,
}

/// Bytes that keep their budget charged until they are dropped.
struct ChargedBytes {
    bytes: Bytes,
    _budget: Budget,
}

tokio::task_local! {
    static CURRENT: Budget;
}

/// Charges the running request for data that it has loaded or is about to parse. Outside a request this does nothing.
///
/// A request is charged at most half of the limit, so that even the largest history can be read when there is room.
pub(crate) async fn charge(bytes: usize) -> Result<(), NoMemory> {
    let Ok(budget) = CURRENT.try_with(Budget::clone) else { return Ok(()) };
    budget.charge_capped(bytes)?;
    if budget.is_heavy() {
        // Lets `Budget::run` move the request before the work starts.
        tokio::task::yield_now().await;
    }
    Ok(())
}

/// Like [`charge`], for code that cannot yield. The request stays on its thread.
pub(crate) fn charge_at_once(bytes: usize) -> Result<(), NoMemory> {
    CURRENT.try_with(|budget| budget.charge_capped(bytes)).unwrap_or(Ok(()))
}

/// Keeps the running request's charge for as long as these bytes exist, since a slow client may take long to read them.
pub(crate) fn keep_charged(bytes: Bytes) -> Bytes {
    match CURRENT.try_with(Budget::clone) {
        Ok(budget) if bytes.len() > SOCKET_BUFFER_BYTES => Bytes::from_owner(ChargedBytes { bytes, _budget: budget }),
        _ => bytes,
    }
}

impl Budget {
    pub(crate) fn new(allowance: &Allowance) -> Self {
        Self(Arc::new(Mutex::new(allowance.empty_share())))
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<(), NoMemory> {
        let mut share = lock(&self.0);
        if share.grow(bytes) { Ok(()) } else { Err(NoMemory { limit: share.limit() }) }
    }

    /// Keeps a value that holds this budget, until a request needs the memory.
    pub(crate) fn keep_while_spare<T: Any + Send + Sync>(&self, value: T) -> Spare<T> {
        lock(&self.0).keep_while_spare(value)
    }

    /// Charges for bytes that are on their way to a client, until they have been sent.
    pub(crate) fn charge_until_sent(self, bytes: Bytes) -> Result<Bytes, NoMemory> {
        self.charge_capped(bytes.len())?;
        Ok(Bytes::from_owner(ChargedBytes { bytes, _budget: self }))
    }

    /// Runs a request's work under this budget. Dropping the result stops the work, on whichever thread it runs.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let mut work = Box::pin(CURRENT.scope(self.clone(), work));
        let while_light =
            poll_fn(|context| if self.is_heavy() { Poll::Ready(None) } else { work.as_mut().poll(context).map(Some) });
        match while_light.await {
            Some(output) => Ok(output),
            None => on_own_thread(work).await,
        }
    }

    fn is_heavy(&self) -> bool {
        lock(&self.0).amount() >= HEAVY_BYTES
    }

    fn charge_capped(&self, bytes: usize) -> Result<(), NoMemory> {
        let below_cap = {
            let share = lock(&self.0);
            (share.limit() / 2).saturating_sub(share.amount())
        };
        self.charge(bytes.min(below_cap))
    }
}

/// The limit on memory also limits these threads. They stay out of tokio's pool, since their work waits for that pool.
async fn on_own_thread<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Result<T, Error> {
    let (mut sender, output) = oneshot::channel();
    let until_dropped = async move {
        tokio::select! {
            output = work => drop(sender.send(output)),
            () = sender.closed() => {}
        }
    };
    let runtime = Handle::current();
    let thread = std::thread::Builder::new().name("large request".to_owned()).stack_size(8 << 20);
    thread.spawn(move || runtime.block_on(until_dropped)).map_err(Error::internal)?;
    output.await.map_err(Error::internal)
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<NoMemory> for Error {
    fn from(NoMemory { limit }: NoMemory) -> Self {
        Self::overloaded("all_bodies_size", limit)
    }
}

/// About 10 ms of work.
const HEAVY_BYTES: usize = 6 << 20;
const SOCKET_BUFFER_BYTES: usize = 64 << 10;
