//! One exchange with a session: create it or subscribe and post, follow the turn, and poll if the stream breaks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Value, json};

use super::agent::{self, Settings};
use super::decoder::TurnDecoder;
use super::input::Input;
use super::recovery::recover;
use super::session::{self, SESSIONS, Session, State};
use crate::json;
use crate::model::Notice;
use crate::vendors::common::api::Api;
use crate::vendors::common::detached::{self, Cleanup, Opened};
use crate::vendors::common::ids;
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::reader::Reader;
use crate::vendors::common::text_decoder::Layout;
use crate::vendors::{Delivery, Fault, Prompt, Run, Step};

pub(super) struct SessionRun<'a> {
    api: &'a Arc<Api>,
    prompt: Prompt<'a>,
    settings: Settings,
    input: Input<'a>,
    thread: Option<State>,
    reader: Option<Reader<TurnDecoder>>,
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

    fn creation_body(&self, saved: &Value, files: &Inlined) -> Value {
        let mut body = self.settings.for_session(self.prompt.target, saved);
        body.insert("environment".to_owned(), json!({"type": "none"}));
        body.extend(self.prompt.vendor_options.fields.clone());
        body.extend([("input".to_owned(), json!(self.input.messages(files))), ("stream".to_owned(), json!(true))]);
        body.into()
    }

    fn decoder(&self, state: State) -> TurnDecoder {
        let answered = self.input.results.outputs.iter().map(|(id, _)| (*id).to_owned()).collect();
        TurnDecoder::new(state, answered, Layout::of(&self.prompt))
    }

    async fn create(&self, files: &Inlined) -> Result<Opened<TurnDecoder>, Fault> {
        let target = self.prompt.target;
        let saved = if agent::is_saved(target) && !self.settings.is_empty() {
            agent::fetch(self.api, target).await.map_err(Fault::before_message)?
        } else {
            Value::Null
        };
        let decoder = self.decoder(State { settings: self.settings.digest(), ..State::default() });
        let body = json::bytes(&self.creation_body(&saved, files));
        detached::open(MAX_CREATION, create_session(self.api.clone(), body, target.setting.clone(), decoder)).await
    }

    /// Subscribes to an existing session, and posts the results and the message.
    async fn resume(&self, state: State, files: &Inlined) -> Result<Reader<TurnDecoder>, Fault> {
        let session = Session::new(self.api, &state.session);
        let stream = session.subscribe().await.map_err(Fault::before_message)?;
        let results = self.input.result_events(&state.turn, files);
        let mut decoder = self.decoder(state);
        let has_results = results.is_some();
        if let Some(results) = results {
            session.post(results, true).await?;
        }
        if let Some(input) = self.input.messages(files) {
            let event = json!({"type": "agent.session.input.message", "input": input});
            match session.post(vec![event], false).await {
                Ok(turn) => decoder.expect_turn(turn),
                // The results have changed the session, so the thread cannot be put back as it was.
                Err(fault) if has_results && fault.delivery == Delivery::Refused => {
                    return Err(Fault { delivery: Delivery::Unknown, ..fault });
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(Reader::new(self.api, stream, true, decoder))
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
        self.api.preview(SESSIONS, &self.creation_body(&saved, &Inlined::default()))
    }

    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = match &mut self.reader {
            Some(reader) if self.is_stream_broken => return recover(self.api, reader.decoder_mut(), steps).await,
            Some(reader) => reader.next(steps).await,
            None => {
                let files = Inlined::load_with_text(self.prompt.files, self.input.attachments()).await?;
                let mut opened = match self.thread.take() {
                    Some(state) => {
                        Opened { reader: self.resume(state, &files).await?, steps: Vec::new(), read: Ok(()) }
                    }
                    None => self.create(&files).await?,
                };
                steps.append(&mut opened.steps);
                self.reader = Some(opened.reader);
                opened.read
            }
        };
        // The turn goes on without its stream.
        let has_session = self.reader.as_ref().is_some_and(|reader| !reader.decoder().state.session.is_empty());
        self.is_stream_broken = has_session && read.as_ref().is_err_and(Fault::is_cut);
        if self.is_stream_broken { Ok(()) } else { read }
    }
}

async fn create_session(
    api: Arc<Api>,
    body: Vec<u8>,
    subject: String,
    decoder: TurnDecoder,
) -> Result<(Opened<TurnDecoder>, Cleanup), Fault> {
    let fault = |refusal: &_| api.fault(refusal, &subject);
    let key = ids::random_hex();
    let body = Bytes::from(body);
    let response = session::post_at_most_once(&api, SESSIONS, body.clone(), &key, fault).await?;
    let mut reader = Reader::new(&api, response, true, decoder);
    let mut steps = Vec::new();
    let mut read = Ok(());
    let mut may_repeat = true;
    while read.is_ok() && steps.is_empty() {
        read = reader.next(&mut steps).await;
        // The session exists, and only the same key leads to it.
        if steps.is_empty()
            && read.as_ref().is_err_and(Fault::is_cut)
            && std::mem::take(&mut may_repeat)
            && let Ok(Ok(response)) = api.post_keyed(SESSIONS, body.clone(), &key).await
        {
            reader = Reader::new(&api, response, true, reader.into_decoder());
            read = Ok(());
        }
    }
    let id = reader.decoder().state.session.clone();
    let cleanup = Cleanup::new(MAX_CREATION, async move {
        if !id.is_empty() {
            Session::new(&api, &id).retire().await.ok();
        }
    });
    Ok((Opened { reader, steps, read }, cleanup))
}

const MAX_CREATION: Duration = Duration::from_secs(300);
