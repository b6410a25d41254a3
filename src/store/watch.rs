//! Tells readers in this process when a history has changed, so that they need not poll for it.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::watch;

use super::Store;
use crate::model::TurnId;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<TurnId, watch::Sender<()>>>);

impl Store {
    /// Returns a channel that changes with each of this process's commits to a history.
    pub(crate) fn watch(&self, history: TurnId) -> watch::Receiver<()> {
        lock(&self.shared.watchers.0).entry(history).or_default().subscribe()
    }

    pub(crate) fn is_watched(&self, history: TurnId) -> bool {
        lock(&self.shared.watchers.0).get(&history).is_some_and(|sender| !sender.is_closed())
    }
}

impl Watchers {
    pub(super) fn notify(&self, history: TurnId) {
        if let Some(sender) = lock(&self.0).get(&history) {
            sender.send_replace(());
        }
    }

    /// Forgets the histories that nobody watches any more.
    pub(super) fn prune(&self) {
        lock(&self.0).retain(|_, sender| !sender.is_closed());
    }
}
