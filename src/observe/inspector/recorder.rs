//! The handle through which a running request adds to its recording.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::dialogue::{self, Parts};
use super::notes::{Direction, Heading};
use super::recording::Recording;
use super::{Inspector, Slot};
use crate::model::{Input, RequestId, Secret, TurnEvent, TurnId, shortened};
use crate::sync::lock;

/// Adds to one request's recording. The default does nothing.
#[derive(Clone, Default)]
pub(crate) struct Recorder {
    request: Option<Arc<OpenRequest>>,
    /// Which of the request's turns it serves, from 0. A request for several choices has one for each.
    turn: Option<u16>,
}

/// Closes the recording when the request's last recorder is dropped.
struct OpenRequest {
    inspector: Arc<Inspector>,
    slot: Arc<Slot>,
}

tokio::task_local! {
    static CURRENT: Recorder;
}

impl Recorder {
    /// Starts a request's recording, in which `keys` are hidden. It gets a row only with [`Self::list`].
    pub(in crate::observe) fn begin(inspector: &Arc<Inspector>, id: RequestId, keys: &Arc<[Secret]>) -> Self {
        let slot = Arc::new(Mutex::new(Some(Recording::new(id, keys))));
        Self { request: Some(Arc::new(OpenRequest { inspector: inspector.clone(), slot })), turn: None }
    }

    /// Returns the running request's recorder.
    pub(crate) fn current() -> Self {
        CURRENT.try_get().unwrap_or_default()
    }

    /// Runs `work` with this as its current recorder.
    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.request.is_some()
    }

    /// Gives the request a row in the list, in place of the oldest if the list is full.
    pub(crate) fn list(&self) {
        let was_listed = self.edit(|recording| std::mem::replace(&mut recording.is_listed, true));
        if let (Some(false), Some(request)) = (was_listed, &self.request) {
            request.inspector.add(request.slot.clone());
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.edit(|recording| recording.is_listed).unwrap_or(false)
    }

    /// Returns the recorder of one more turn of this request.
    pub(in crate::observe) fn begin_turn(&self) -> Self {
        Self { request: self.request.clone(), turn: self.edit(Recording::begin_turn) }
    }

    pub(crate) fn set_turn_id(&self, id: TurnId) {
        self.edit(|recording| recording.turn_ids.push(id));
    }

    /// Notes how a turn has ended. `facts` gives an object that holds no content.
    pub(in crate::observe) fn end_turn(&self, has_failed: bool, facts: impl FnOnce() -> Value) {
        self.edit(|recording| recording.end_turn(self.is_first_turn(), has_failed, facts()));
    }

    /// Adds to the request's row. `facts` gives an object that holds no content.
    ///
    /// Of several turns, the row describes the first.
    pub(crate) fn describe(&self, facts: impl FnOnce() -> Value) {
        if self.is_first_turn() {
            self.edit(|recording| recording.describe(facts()));
        }
    }

    /// Notes the id by which the client names its chat.
    pub(crate) fn chat(&self, id: impl FnOnce() -> String) {
        self.edit(|recording| {
            let id = shortened(&recording.secrets.without_keys(id()), MAX_CHAT_ID_CHARS);
            recording.describe(json!({"chat": id}));
        });
    }

    /// Notes the lines of the headers that affect a turn. They are shown only if its body turns out to allow that.
    pub(crate) fn headers(&self, lines: impl FnOnce() -> Vec<u8>) {
        self.edit(|recording| recording.pending_headers = lines());
    }

    /// Notes a request's body. `None` means that the request has forbidden keeping content, here and in later notes.
    pub(crate) fn received(&self, body: Option<&[u8]>) {
        self.edit(|recording| recording.receive(body));
    }

    /// Notes the entries of the input that the model has yet to answer.
    pub(crate) fn question(&self, input: &Input) {
        self.edit(|recording| recording.set_question(|| dialogue::question_in(input)));
    }

    /// Notes the texts that a request wants embeddings for.
    pub(crate) fn texts_to_embed(&self, texts: impl FnOnce() -> Vec<String>) {
        self.edit(|recording| recording.set_question(|| Parts::of_texts(texts())));
    }

    /// Adds an event that the client gets to the text of its answer.
    pub(crate) fn answer(&self, event: TurnEvent<'_>) {
        self.edit(|recording| {
            // A replayed answer comes whole, and no turn has begun for it.
            let turn = self.turn.unwrap_or_else(|| recording.next_turn_number());
            recording.add_to_answer(turn, event);
        });
    }

    /// Adds a note. Its title is shown even under `store: false`, so it has none of a user's words.
    pub(crate) fn note<C: AsRef<[u8]>>(&self, direction: Direction, title: impl Display, content: impl FnOnce() -> C) {
        self.edit(|recording| recording.note(Heading::new(direction, title, self.turn), content));
    }

    /// Adds a note on a call that the bridge runs. The id puts a result beside its call.
    pub(crate) fn note_call<C: AsRef<[u8]>>(&self, id: &str, title: impl Display, content: impl FnOnce() -> C) {
        self.edit(|recording| {
            let heading = Heading { call_id: Some(id.to_owned()), ..Heading::new(Direction::Tool, title, self.turn) };
            recording.note(heading, content);
        });
    }

    fn is_first_turn(&self) -> bool {
        self.turn.is_none_or(|turn| turn == 0)
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        self.request.as_ref()?.edit(change)
    }
}

impl OpenRequest {
    fn edit<T>(&self, change: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        let mut slot = lock(&self.slot);
        let recording = slot.as_mut()?;
        recording.revision += 1;
        Some(change(recording))
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.edit(Recording::close);
    }
}

const MAX_CHAT_ID_CHARS: usize = 1000;
