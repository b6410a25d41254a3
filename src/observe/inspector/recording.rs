//! All that is kept of one request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value, json};

use super::dialogue::Parts;
use super::notes::{Direction, Heading, Notes};
use super::search::Query;
use super::secrets::Secrets;
use crate::model::{RequestId, Secret, TurnEvent, TurnId, now_millis, shortened};

pub(super) struct Recording {
    /// What the list shows.
    facts: Map<String, Value>,
    notes: Notes,
    question: Parts,
    /// By the number of their turn. A request has one turn for each choice.
    answers: BTreeMap<u16, Parts>,
    pub(super) turn_ids: Vec<TurnId>,
    /// They become a note with the body, which says whether content may be kept.
    pub(super) pending_headers: Vec<u8>,
    pub(super) secrets: Secrets,
    keeps_content: bool,
    has_body: bool,
    turns_begun: u16,
    turns_running: u16,
    /// The outcome of the first turn that failed. It is the request's outcome too, since it stops the other turns.
    failure: Option<Value>,
    started: Instant,
    pub(super) is_listed: bool,
    /// Rises with each change, so that the page knows when to load it again.
    pub(super) revision: u64,
    /// The page repeats its search with each poll.
    last_search: Option<PastSearch>,
}

struct PastSearch {
    query: Query,
    revision: u64,
    found: Option<String>,
}

impl Recording {
    pub(super) fn new(id: RequestId, keys: &Arc<[Secret]>) -> Self {
        Self {
            facts: Map::from_iter([("id".to_owned(), json!(id)), ("started_at".to_owned(), json!(now_millis()))]),
            notes: Notes::default(),
            question: Parts::default(),
            answers: BTreeMap::new(),
            turn_ids: Vec::new(),
            pending_headers: Vec::new(),
            secrets: Secrets(keys.clone()),
            keeps_content: true,
            has_body: false,
            turns_begun: 0,
            turns_running: 0,
            failure: None,
            started: Instant::now(),
            is_listed: false,
            revision: 0,
            last_search: None,
        }
    }

    pub(super) fn describe(&mut self, facts: Value) {
        if let Value::Object(facts) = facts {
            self.facts.extend(facts);
        }
    }

    /// Each turn of a request brings the same body, and it is kept once.
    pub(super) fn receive(&mut self, body: Option<&[u8]>) {
        if std::mem::replace(&mut self.has_body, true) {
            return;
        }
        self.keeps_content = body.is_some();
        let headers = std::mem::take(&mut self.pending_headers);
        if !headers.is_empty() {
            self.note(Heading::new(Direction::Headers, "Headers", None), || headers);
        }
        self.note(Heading::new(Direction::FromClient, "Body", None), || body.unwrap_or_default());
    }

    pub(super) fn note<C: AsRef<[u8]>>(&mut self, heading: Heading, content: impl FnOnce() -> C) {
        let content = self.keeps_content.then(|| self.secrets.redact(content().as_ref(), heading.direction));
        self.notes.add(heading, self.started.elapsed(), content);
    }

    pub(super) fn set_question(&mut self, question: impl FnOnce() -> Parts) {
        if self.keeps_content {
            self.question = question();
            let text = self.secrets.without_keys(self.question.last_text().to_owned());
            self.describe(json!({"excerpt": shortened(text.trim(), MAX_EXCERPT_CHARS)}));
        }
    }

    pub(super) fn add_to_answer(&mut self, turn: u16, event: TurnEvent<'_>) {
        if self.keeps_content {
            self.answers.entry(turn).or_default().add_event(event);
        }
    }

    /// Returns the new turn's number.
    pub(super) fn begin_turn(&mut self) -> u16 {
        self.turns_running = self.turns_running.saturating_add(1);
        self.next_turn_number()
    }

    pub(super) fn next_turn_number(&mut self) -> u16 {
        self.turns_begun = self.turns_begun.saturating_add(1);
        self.turns_begun - 1
    }

    pub(super) fn end_turn(&mut self, is_first: bool, has_failed: bool, facts: Value) {
        self.turns_running = self.turns_running.saturating_sub(1);
        if has_failed && self.failure.is_none() {
            self.failure = facts.get("outcome").cloned();
        }
        if is_first {
            self.describe(facts);
        }
        if self.turns_begun > 1 {
            self.describe(json!({"duration_ms": self.started.elapsed().as_secs_f64() * 1000.0}));
        }
    }

    /// Notes that nothing works on the request any more. A turn that has not ended by now never will.
    pub(super) fn close(&mut self) {
        self.pending_headers = Vec::new();
        if self.turns_running > 0 {
            self.failure.get_or_insert_with(|| "abandoned".into());
            self.turns_running = 0;
        }
    }

    /// Whether this is the id of the request, of its conversation, or of its response in any API's spelling.
    pub(super) fn has_id(&self, id: &str) -> bool {
        let is_fact = |name: &str| self.facts.get(name).is_some_and(|fact| fact == id);
        let digits = id.rsplit(['_', '-']).next().and_then(|digits| TurnId::parse_with_prefix(digits, ""));
        is_fact("id") || is_fact("conversation") || digits.is_some_and(|turn| self.turn_ids.contains(&turn))
    }

    pub(super) fn row(&self) -> Value {
        let mut row = Value::Object(self.facts.clone());
        // The id of a completion with several choices may be that of any of its turns.
        if let [only] = self.turn_ids.as_slice() {
            row["response_id"] = json!(only);
        }
        row["turns"] = self.turns_begun.into();
        row["keeps_content"] = self.keeps_content.into();
        row["revision"] = self.revision.into();
        if self.turns_running > 0 {
            row["outcome"] = Value::Null;
        } else if let Some(failure) = &self.failure {
            row["outcome"] = failure.clone();
        }
        row
    }

    /// Returns the row with the words around the query's text, or `None` if the recording lacks that text.
    pub(super) fn row_matching(&mut self, query: Option<&Query>) -> Option<Value> {
        let Some(query) = query else { return Some(self.row()) };
        let search = match self.last_search.take() {
            Some(past) if past.query == *query && past.revision == self.revision => past,
            _ => PastSearch { query: query.clone(), revision: self.revision, found: self.find(query) },
        };
        let found = self.last_search.insert(search).found.clone()?;
        let mut row = self.row();
        row["found"] = found.into();
        Some(row)
    }

    pub(super) fn details(&self) -> Value {
        let answer = |(turn, parts): (&u16, &Parts)| json!({"turn": turn, "parts": parts.shown(&self.secrets)});
        json!({
            "facts": self.row(),
            "question": self.question.shown(&self.secrets),
            "answers": self.answers.iter().map(answer).collect::<Value>(),
            "notes": self.notes.in_order(),
            "omitted": self.notes.omitted,
        })
    }

    /// The notes come last, since a match in them has JSON around it.
    fn find(&self, query: &Query) -> Option<String> {
        self.find_in_dialogue(query).or_else(|| self.find_in_row(query)).or_else(|| self.notes.find(query))
    }

    fn find_in_dialogue(&self, query: &Query) -> Option<String> {
        let dialogue = [&self.question].into_iter().chain(self.answers.values());
        dialogue.flat_map(|parts| parts.shown(&self.secrets)).find_map(|part| query.find(&part.text))
    }

    fn find_in_row(&self, query: &Query) -> Option<String> {
        if self.has_id(query.text()) {
            return Some(query.text().to_owned());
        }
        self.row().as_object()?.values().filter_map(Value::as_str).find_map(|fact| query.find(fact))
    }
}

const MAX_EXCERPT_CHARS: usize = 120;
