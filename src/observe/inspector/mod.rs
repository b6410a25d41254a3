//! Keeps what passed through the latest requests, for the page at `/inspect`. While it is off, a note costs one look-up.

mod dialogue;
mod notes;
mod recorder;
mod recording;
mod search;
mod secrets;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub(crate) use self::notes::Direction;
pub(crate) use self::recorder::Recorder;
use self::recording::Recording;
use self::search::Query;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Inspector(Mutex<List>);

struct List {
    /// Newest first.
    slots: VecDeque<Arc<Slot>>,
    /// Changes with each erasure and restart, so that an open page drops its own copy too.
    generation: u32,
}

/// Emptied when its recording leaves the list, so that a request which still runs adds nothing more.
type Slot = Mutex<Option<Recording>>;

impl Inspector {
    /// Forgets every recording, for an erasure. Recordings are not indexed by end user.
    pub(crate) fn clear(&self) {
        let list = std::mem::take(&mut *lock(&self.0));
        for slot in list.slots {
            lock(&slot).take();
        }
    }

    /// Lists the rows of the requests that have the text `search`. The row of the `chosen` id comes in any case.
    pub(crate) fn overview(&self, search: &str, chosen: &str) -> Value {
        // Read first, so that no row is older than the generation that comes with it.
        let generation = lock(&self.0).generation;
        let query = Query::new(search);
        let row = |slot: &Arc<Slot>| lock(slot).as_mut()?.row_matching(query.as_ref());
        let turns: Vec<Value> = self.slots().iter().filter_map(row).collect();
        json!({"generation": generation, "turns": turns, "chosen": self.read(chosen, Recording::row)})
    }

    /// Returns the whole recording of the latest request that has this id.
    pub(crate) fn turn(&self, id: &str) -> Option<Value> {
        self.read(id, Recording::details)
    }

    fn read(&self, id: &str, view: fn(&Recording) -> Value) -> Option<Value> {
        self.slots().iter().find_map(|slot| lock(slot).as_ref().filter(|recording| recording.has_id(id)).map(view))
    }

    fn slots(&self) -> Vec<Arc<Slot>> {
        lock(&self.0).slots.iter().cloned().collect()
    }

    fn add(&self, slot: Arc<Slot>) {
        let slots = &mut lock(&self.0).slots;
        slots.push_front(slot);
        if let Some(oldest) = slots.get(MAX_RECORDINGS) {
            lock(oldest).take();
        }
        slots.truncate(MAX_RECORDINGS);
    }
}

impl Default for List {
    fn default() -> Self {
        Self { slots: VecDeque::new(), generation: rand::random() }
    }
}

const MAX_RECORDINGS: usize = 50;
