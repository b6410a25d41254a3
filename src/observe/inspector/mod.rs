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

/// Adds notes to one turn's recording. It does nothing once newer turns have replaced that recording.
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
    /// The bytes that each direction may still use.
    #[serde(skip)]
    bytes_left: [usize; 5],
    #[serde(skip)]
    started: Instant,
    /// What to hide in the content. It is `None` under `store: false`, when no content is kept.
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
    /// Starts a turn's recording, which replaces the oldest if the list is full.
    pub(crate) fn begin(&self, id: RequestId, keeps_content: bool, keys: &Arc<[Secret]>) -> Recorder {
        let facts = Map::from_iter([
            ("id".to_owned(), json!(id)),
            ("started_at".to_owned(), json!(now_millis())),
            ("keeps_content".to_owned(), json!(keeps_content)),
        ]);
        let recording = Arc::new(Mutex::new(Recording {
            facts,
            notes: Vec::new(),
            omitted: 0,
            bytes_left: [BYTES_PER_DIRECTION; 5],
            started: Instant::now(),
            secrets: keeps_content.then(|| Secrets(keys.clone())),
        }));
        let mut turns = lock(&self.0);
        turns.truncate(MAX_TURNS - 1);
        turns.push_front(recording.clone());
        Recorder(Arc::downgrade(&recording))
    }

    /// Forgets every recording, since they are not kept by end user and one of those has been erased.
    pub(crate) fn clear(&self) {
        lock(&self.0).clear();
    }

    /// Lists the facts of each turn, newest first.
    pub(crate) fn turns(&self) -> Value {
        lock(&self.0).iter().map(|turn| Value::from(lock(turn).facts.clone())).collect()
    }

    /// Returns the whole recording of the request with this id.
    pub(crate) fn turn(&self, id: &str) -> Option<Value> {
        lock(&self.0).iter().map(|turn| lock(turn)).find(|turn| turn.facts["id"] == id).map(|turn| json!(*turn))
    }
}

impl Recorder {
    /// Returns the running turn's recorder.
    pub(crate) fn current() -> Self {
        CURRENT.try_get().unwrap_or_default()
    }

    /// Runs `work` with this as its current recorder.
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

    /// Adds a note. Its title is shown even under `store: false`, so it has only the bridge's own words.
    pub(crate) fn note<C: AsRef<[u8]>>(
        &self,
        direction: Direction,
        title: impl std::fmt::Display,
        content: impl FnOnce() -> C,
    ) {
        let Some(recording) = self.0.upgrade() else { return };
        let mut recording = lock(&recording);
        let Some(bytes_left) = recording.bytes_left[direction as usize].checked_sub(NOTE_OVERHEAD) else {
            recording.omitted += 1;
            return;
        };
        let content = recording.secrets.as_ref().map(|secrets| secrets.redact(content().as_ref()));
        let content = content.map(|content| truncate(content, bytes_left / 2));
        recording.bytes_left[direction as usize] = bytes_left.saturating_sub(content.as_ref().map_or(0, String::len));
        let at_ms = recording.started.elapsed().as_secs_f64() * 1000.0;
        recording.notes.push(Note { at_ms, direction, title: title.to_string(), content });
    }
}

fn truncate(text: String, max_bytes: usize) -> String {
    match text.split_at_checked(text.floor_char_boundary(max_bytes)) {
        Some((kept, rest)) if !rest.is_empty() => format!("{kept}… ({} more bytes)", rest.len()),
        _ => text,
    }
}

const MAX_TURNS: usize = 50;
/// Each direction has its own budget, so that a long stream crowds out no decision.
const BYTES_PER_DIRECTION: usize = 256 << 10;
const NOTE_OVERHEAD: usize = 128;
