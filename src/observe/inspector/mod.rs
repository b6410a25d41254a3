//! Keeps what passed through the latest turns, for the page at `/inspect`. While it is off, a note costs one look-up.

mod secrets;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Map, Value, json};

use self::secrets::Secrets;
use crate::model::{RequestId, Secret, now_millis};
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Inspector(Mutex<VecDeque<Arc<Mutex<Recording>>>>);

/// The way into one turn's recording. A turn that has dropped out of the latest keeps nothing alive.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Weak<Mutex<Recording>>);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    FromClient,
    ToVendor,
    FromVendor,
    ToClient,
    /// What the bridge decided, and why.
    Decision,
}

#[derive(Serialize)]
struct Recording {
    facts: Map<String, Value>,
    notes: Vec<Note>,
    /// How many notes had no room.
    omitted: usize,
    #[serde(skip)]
    room: [usize; 5],
    #[serde(skip)]
    started: Instant,
    /// `None` under `store: false`, when no content is kept.
    #[serde(skip)]
    secrets: Option<Secrets>,
}

#[derive(Serialize)]
struct Note {
    at_ms: f64,
    #[serde(rename = "lane")]
    direction: Direction,
    title: String,
    content: Option<String>,
}

tokio::task_local! {
    static CURRENT: Recorder;
}

impl Inspector {
    pub(crate) fn begin(&self, id: RequestId, keeps_content: bool, keys: &Arc<[Secret]>) -> Recorder {
        let facts = Map::from_iter([
            ("id".to_owned(), json!(id)),
            ("started_at".to_owned(), json!(now_millis())),
            ("keeps_content".to_owned(), json!(keeps_content)),
        ]);
        let (started, secrets) = (Instant::now(), keeps_content.then(|| Secrets(keys.clone())));
        let recording =
            Recording { facts, notes: Vec::new(), omitted: 0, room: [BYTES_PER_DIRECTION; 5], started, secrets };
        let (recording, mut turns) = (Arc::new(Mutex::new(recording)), lock(&self.0));
        turns.truncate(MAX_TURNS - 1);
        turns.push_front(recording.clone());
        Recorder(Arc::downgrade(&recording))
    }

    /// The facts of each turn, newest first.
    pub(crate) fn turns(&self) -> Value {
        lock(&self.0).iter().map(|turn| Value::from(lock(turn).facts.clone())).collect()
    }

    pub(crate) fn turn(&self, id: &str) -> Option<Value> {
        lock(&self.0).iter().map(|turn| lock(turn)).find(|turn| turn.facts["id"] == id).map(|turn| json!(*turn))
    }
}

impl Recorder {
    /// The running turn's.
    pub(crate) fn current() -> Self {
        CURRENT.try_get().unwrap_or_default()
    }

    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Adds to the turn's line in the list. `facts` gives an object that holds no content.
    pub(crate) fn describe(&self, facts: impl FnOnce() -> Value) {
        if let Some(recording) = self.0.upgrade()
            && let Value::Object(facts) = facts()
        {
            lock(&recording).facts.extend(facts);
        }
    }

    /// The title is shown even under `store: false`, so it has only the bridge's own words.
    pub(crate) fn note<C: AsRef<[u8]>>(
        &self,
        direction: Direction,
        title: impl std::fmt::Display,
        content: impl FnOnce() -> C,
    ) {
        let Some(recording) = self.0.upgrade() else { return };
        let mut recording = lock(&recording);
        let Some(room) = recording.room[direction as usize].checked_sub(NOTE_OVERHEAD) else {
            return recording.omitted += 1;
        };
        let content = recording.secrets.as_ref().map(|secrets| cut(secrets.hidden_in(content().as_ref()), room / 2));
        recording.room[direction as usize] = room.saturating_sub(content.as_ref().map_or(0, String::len));
        let at_ms = recording.started.elapsed().as_secs_f64() * 1000.0;
        recording.notes.push(Note { at_ms, direction, title: title.to_string(), content });
    }
}

fn cut(text: String, max_bytes: usize) -> String {
    match text.split_at_checked(text.floor_char_boundary(max_bytes)) {
        Some((kept, rest)) if !rest.is_empty() => format!("{kept}… ({} more bytes)", rest.len()),
        _ => text,
    }
}

const MAX_TURNS: usize = 50;
/// Each direction has its own, so that a long stream crowds out no decision.
const BYTES_PER_DIRECTION: usize = 256 << 10;
const NOTE_OVERHEAD: usize = 128;
