//! Caches the context lengths that one vendor states for its targets. A vendor that does not answer states none.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::vendors::{Backend, Target};

/// The lock is held during a request to the vendor, so that many models and clients cause one.
#[derive(Default)]
pub(super) struct ContextLengths(Mutex<Latest>);

#[derive(Default)]
struct Latest {
    by_target: HashMap<String, u64>,
    next_request: Option<Instant>,
}

impl ContextLengths {
    /// Returns the length of one of the vendor's `targets`. While the vendor fails, its last answer stands.
    pub(super) async fn get(&self, backend: &dyn Backend, targets: &[&Target], wanted: &Target) -> Option<u64> {
        let mut latest = self.0.lock().await;
        if latest.next_request.is_none_or(|due| due <= Instant::now()) {
            let mut life = FAILURE_LIFE;
            if let Ok(Ok(lengths)) = timeout(WAIT, backend.context_lengths(targets)).await {
                let stated =
                    targets.iter().zip(lengths).filter_map(|(target, length)| Some((target.id.clone(), length?)));
                latest.by_target = stated.collect();
                life = LIFE;
            }
            latest.next_request = Some(Instant::now() + life);
        }
        latest.by_target.get(&wanted.id).copied()
    }
}

const LIFE: Duration = Duration::from_mins(5);
const FAILURE_LIFE: Duration = Duration::from_secs(30);
/// Short, since clients list the models while their user waits.
const WAIT: Duration = Duration::from_secs(2);
