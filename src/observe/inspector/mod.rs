//! Keeps what passed through the latest requests, for the page at `/inspect`. While it is off, a note costs one look-up.

mod notes;
mod secrets;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Map, Value, json};

use self::notes::{Note, Notes};
use self::secrets::Secrets;
use crate::model::{RequestId, Secret, now_millis, shortened};
use crate::sync::lock;

/// The listed recordings, newest first.
#[derive(Default)]
pub(crate) struct Inspector(Mutex<VecDeque<Arc<Slot>>>);

/// Emptied when its recording leaves the list, so that a request which still runs adds nothing more.
type Slot = Mutex<Option<Recording>>;

/// Adds notes to one request's recording. The default does nothing.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Option<Arc<(Arc<Inspector>, Arc<Slot>)>>);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    FromClient,
    ToVendor,
    FromVendor,
    /// An event of a stream.
    ToClient,
    /// The HTTP status, with the body unless that is a stream.
    Response,
    /// What the bridge decided, and why.
    Decision,
    /// A call that the bridge ran, or its result.
    Tool,
}

struct Recording {
    /// What the list shows.
    facts: Map<String, Value>,
    notes: Notes,
    started: Instant,
    /// What to hide in the content. It is `None` once the request has forbidden keeping any.
    secrets: Option<Secrets>,
    is_listed: bool,
    /// Rises with each change, so that the page knows when to load it again.
    revision: u64,
}

tokio::task_local! {
    static CURRENT: Recorder;
}

impl Inspector {
    /// Starts a request's recording. It joins the list only with [`Recorder::list`].
    pub(crate) fn begin(self: &Arc<Self>, id: RequestId, keys: &Arc<[Secret]>) -> Recorder {
        let facts = Map::from_iter([
            ("id".to_owned(), json!(id)),
            ("started_at".to_owned(), json!(now_millis())),
            ("keeps_content".to_owned(), json!(true)),
        ]);
        let secrets = Some(Secrets(keys.clone()));
        let recording = Recording {
            facts,
            notes: Notes::default(),
            started: Instant::now(),
            secrets,
            is_listed: false,
            revision: 0,
        };
        Recorder(Some(Arc::new((self.clone(), Arc::new(Mutex::new(Some(recording)))))))
    }

    /// Forgets every recording, since they are not kept by end user and one of those has been erased.
    pub(crate) fn clear(&self) {
        for slot in std::mem::take(&mut *lock(&self.0)) {
            lock(&slot).take();
        }
    }

    /// Lists the facts of each request that has this text in a fact or a note, in any case.
    pub(crate) fn turns(&self, search: &str) -> Value {
        let search = search.trim().to_lowercase();
        let facts =
            |slot: &Arc<Slot>| lock(slot).as_ref().filter(|recording| recording.has(&search)).map(Recording::facts);
        self.slots().iter().filter_map(facts).collect()
    }

    /// Returns the whole recording of the request with this id.
    pub(crate) fn turn(&self, id: &str) -> Option<Value> {
        self.slots().iter().find_map(|slot| {
            let slot = lock(slot);
            let recording = slot.as_ref().filter(|recording| recording.facts["id"] == id)?;
            Some(json!({"facts": recording.facts(), "notes": recording.notes.in_order(), "omitted": recording.notes.omitted}))
        })
    }

    fn slots(&self) -> Vec<Arc<Slot>> {
        lock(&self.0).iter().cloned().collect()
    }

    fn add(&self, slot: Arc<Slot>) {
        let mut slots = lock(&self.0);
        slots.push_front(slot);
        if let Some(oldest) = slots.get(MAX_RECORDINGS) {
            lock(oldest).take();
        }
        slots.truncate(MAX_RECORDINGS);
    }
}

impl Recording {
    fn facts(&self) -> Value {
        let mut facts = self.facts.clone();
        facts.insert("revision".to_owned(), self.revision.into());
        facts.into()
    }

    fn has(&self, lowercase: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(lowercase);
        let in_note = |note: &&Note| has(&note.title) || note.content.as_deref().is_some_and(has);
        lowercase.is_empty()
            || self.facts.values().filter_map(Value::as_str).any(has)
            || self.notes.in_order().iter().any(in_note)
    }
}

impl Recorder {
    /// Returns the running request's recorder.
    pub(crate) fn current() -> Self {
        CURRENT.try_get().unwrap_or_default()
    }

    /// Runs `work` with this as its current recorder.
    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Gives the request a row in the list, in place of the oldest if the list is full.
    pub(crate) fn list(&self) {
        let was_listed = self.edit(|recording| std::mem::replace(&mut recording.is_listed, true));
        if let (Some(false), Some(shared)) = (was_listed, &self.0) {
            let (inspector, slot) = shared.as_ref();
            inspector.add(slot.clone());
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.edit(|recording| recording.is_listed).unwrap_or(false)
    }

    /// Notes a request's body. `None` means that the request has forbidden keeping content, here and in later notes.
    pub(crate) fn received(&self, body: Option<&[u8]>) {
        if body.is_none() {
            self.describe(|| json!({"keeps_content": false}));
            self.edit(|recording| recording.secrets = None);
        }
        self.note(Direction::FromClient, "Request", || body.unwrap_or_default());
    }

    /// Adds to the request's row. `facts` gives an object that holds no content.
    pub(crate) fn describe(&self, facts: impl FnOnce() -> Value) {
        self.edit(|recording| {
            if let Value::Object(facts) = facts() {
                recording.facts.extend(facts);
            }
        });
    }

    /// Gives the request's row the start of a text, if its content is kept.
    pub(crate) fn excerpt<T: AsRef<str>>(&self, text: impl FnOnce() -> T) {
        self.edit(|recording| {
            let Some(secrets) = &recording.secrets else { return };
            let excerpt = shortened(secrets.without_keys(text().as_ref().to_owned()).trim(), MAX_EXCERPT_CHARS);
            recording.facts.insert("excerpt".to_owned(), excerpt.into());
        });
    }

    /// Adds a note. Its title is shown even under `store: false`, so it has none of a user's words.
    pub(crate) fn note<C: AsRef<[u8]>>(&self, direction: Direction, title: impl Display, content: impl FnOnce() -> C) {
        self.edit(|recording| {
            let content = recording.secrets.as_ref().map(|secrets| secrets.redact(content().as_ref(), direction));
            recording.notes.add(direction, recording.started.elapsed(), title.to_string(), content);
        });
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        let (_, slot) = self.0.as_deref()?;
        let mut slot = lock(slot);
        let recording = slot.as_mut()?;
        recording.revision += 1;
        Some(change(recording))
    }
}

const MAX_RECORDINGS: usize = 50;
const MAX_EXCERPT_CHARS: usize = 120;
