//! One exchange with a session: create it or subscribe and post, follow the turn, and poll if the stream breaks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::agent::{self, Settings};
use super::decoder::Follower;
use super::input::Input;
use super::recovery::recover;
use super::session::{self, SESSIONS, Session, State};
use crate::json;
use crate::model::{Error, Notice};
use crate::observe::{Recorder, TraceContext};
use crate::vendors::common::api::{self, Api};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::prose::Layout;
use crate::vendors::common::reader::Reader;
use crate::vendors::{Delivery, Fault, Prompt, Run, Step};

pub(super) struct SessionRun<'a> {
    api: &'a Arc<Api>,
    prompt: Prompt<'a>,
    settings: Settings,
    input: Input<'a>,
    thread: Option<State>,
    reader: Option<Reader<Follower>>,
    is_stream_broken: bool,
}

impl<'a> SessionRun<'a> {
    pub(super) fn new(api: &'a Arc<Api>, prompt: Prompt<'a>, thread: Option<State>) -> Result<Self, Fault> {
        let settings = Settings::of(&prompt);
        if thread.as_ref().is_some_and(|state| state.settings != settings.digest()) {
            return Err(Fault::needs_new_thread("its settings are fixed"));
        }
        Ok(Self { api, prompt, settings, input: Input::of(&prompt)?, thread, reader: None, is_stream_broken: false })
    }

    fn creation(&self, saved: &Value, files: &Inlined) -> Value {
        let mut body = self.settings.for_session(self.prompt.target, saved);
        body.insert("environment".to_owned(), json!({"type": "none"}));
        body.extend(self.prompt.vendor_options.fields.clone());
        body.extend([("input".to_owned(), json!(self.input.messages(files))), ("stream".to_owned(), json!(true))]);
        body.into()
    }

    fn follower(&self, state: State) -> Follower {
        let answered = self.input.results.outputs.iter().map(|(id, _)| (*id).to_owned()).collect();
        Follower::new(state, answered, Layout::of(&self.prompt))
    }

    async fn create(
        &self,
        files: &Inlined,
        steps: &mut Vec<Step>,
    ) -> Result<(Reader<Follower>, Result<(), Fault>), Fault> {
        let target = self.prompt.target;
        let saved = match agent::is_saved(target) && !self.settings.is_empty() {
            true => agent::fetch(self.api, target).await.map_err(Fault::before_message)?,
            false => Value::Null,
        };
        let follower = self.follower(State { settings: self.settings.digest(), ..State::default() });
        let body = json::bytes(&self.creation(&saved, files));
        // A task of its own, so that a session is deleted even if the client leaves before its id is known.
        let opening = timeout(MAX_OPENING, Opening::start(self.api.clone(), body, target.setting.clone(), follower));
        let opening = tokio::spawn(Recorder::current().scope(TraceContext::scope(TraceContext::current(), opening)));
        let mut opening = opening.await.map_err(Error::internal)?.map_err(|_| Fault::cut_short())??;
        opening.unclaimed.session.clear();
        steps.append(&mut opening.steps);
        Ok((opening.reader, opening.read))
    }

    async fn resume(&self, state: State, files: &Inlined) -> Result<Reader<Follower>, Fault> {
        let session = Session::new(self.api, &state.session);
        let stream = session.subscribe().await.map_err(Fault::before_message)?;
        let results = self.input.result_events(&state.turn, files);
        let (mut follower, has_results) = (self.follower(state), results.is_some());
        if let Some(results) = results {
            session.post(results, true).await?;
        }
        if let Some(input) = self.input.messages(files) {
            let posted =
                session.post(vec![json!({"type": "agent.session.input.message", "input": input})], false).await;
            // Once the results are in, the session no longer stands where it stood.
            let moved = |fault: &Fault| has_results && fault.delivery == Delivery::Refused;
            follower.expect_turn(
                posted.map_err(
                    |fault| if moved(&fault) { Fault { delivery: Delivery::Unknown, ..fault } } else { fault },
                )?,
            );
        }
        Ok(Reader::new(self.api, stream, true, follower))
    }
}

#[async_trait]
impl Run for SessionRun<'_> {
    fn notices(&self) -> Vec<Notice> {
        self.input.message.iter().flat_map(|message| message.notices()).collect()
    }

    fn preview(&self) -> Value {
        let saved = json!({"instructions": "(the saved agent's own)", "tools": [{"type": "(the saved agent's own)"}]});
        let saved = if agent::is_saved(self.prompt.target) { saved } else { Value::Null };
        self.api.preview(SESSIONS, &self.creation(&saved, &Inlined::default()))
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = match &mut self.reader {
            Some(reader) if self.is_stream_broken => return recover(self.api, &mut reader.framed.decoder, steps).await,
            Some(reader) => reader.next(steps).await,
            None => {
                let files = Inlined::load(self.prompt.files, self.input.attachments()).await?;
                let (reader, read) = match self.thread.take() {
                    Some(state) => (self.resume(state, &files).await?, Ok(())),
                    None => self.create(&files, steps).await?,
                };
                self.reader = Some(reader);
                read
            }
        };
        // The turn goes on without its stream.
        let has_session = self.reader.as_ref().is_some_and(|reader| !reader.framed.decoder.state.session.is_empty());
        self.is_stream_broken = has_session && read.as_ref().is_err_and(Fault::is_cut);
        if self.is_stream_broken { Ok(()) } else { read }
    }
}

/// A creation that has been read until it named its session, or failed.
struct Opening {
    reader: Reader<Follower>,
    steps: Vec<Step>,
    read: Result<(), Fault>,
    unclaimed: Unclaimed,
}

impl Opening {
    async fn start(api: Arc<Api>, body: Vec<u8>, subject: String, follower: Follower) -> Result<Self, Fault> {
        let (fault, key, body) =
            (|refusal: &_| api.fault(refusal, &subject), api::idempotency_key(), Bytes::from(body));
        let response = session::post_at_most_once(&api, SESSIONS, body.clone(), &key, fault).await?;
        let (mut reader, mut steps, mut read) = (Reader::new(&api, response, true, follower), Vec::new(), Ok(()));
        let mut may_repeat = true;
        while read.is_ok() && steps.is_empty() {
            read = reader.next(&mut steps).await;
            // The session exists, and only the same key leads to it.
            if steps.is_empty()
                && read.as_ref().is_err_and(Fault::is_cut)
                && std::mem::take(&mut may_repeat)
                && let Ok(Ok(response)) = api.post_keyed(SESSIONS, body.clone(), &key).await
            {
                (reader, read) = (Reader::new(&api, response, true, reader.framed.decoder), Ok(()));
            }
        }
        let unclaimed = Unclaimed { session: reader.framed.decoder.state.session.clone(), api };
        Ok(Self { reader, steps, read, unclaimed })
    }
}

/// Retires its session when dropped, unless the id has been cleared.
struct Unclaimed {
    api: Arc<Api>,
    session: String,
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if !self.session.is_empty() {
            let (api, id) = (self.api.clone(), std::mem::take(&mut self.session));
            tokio::spawn(timeout(MAX_OPENING, async move { Session::new(&api, &id).retire().await }));
        }
    }
}

const MAX_OPENING: Duration = Duration::from_secs(300);
