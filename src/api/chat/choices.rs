//! Answers a request whose `n` is above 1. Each choice is a turn of its own, and their responses are joined into one.
//!
//! The request fails as a whole if any choice does, and the other turns then stop.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use serde_json::Value;
use tokio::sync::mpsc;

use super::completion::{self, Style};
use super::encoder::ChatEncoder;
use super::{Parsed, run_or_repeat};
use crate::api::common::Encoder;
use crate::api::common::admission::Admitted;
use crate::api::common::sse::Frames;
use crate::model::{Choice, Error, FinishedTurn, RequestOptions, TurnEvent, TurnHeader, Usage};
use crate::server::{Caller, HttpResponse, response};
use crate::sync::lock;

/// What the choices of one completion have in common.
#[derive(Default)]
struct Shared {
    /// That of the turn which started first. Every chunk of a stream has the same id.
    header: Option<Arc<TurnHeader>>,
    /// The sum, since the vendor reads the prompt once for each choice.
    usage: Option<Usage>,
    /// The choices of an unstreamed answer, in the order in which they ended.
    choices: Vec<Value>,
    has_failed: bool,
}

/// Writes the chunks of one choice, and leaves the usage and the end of the stream to [`forward`].
struct ChoiceEncoder {
    chunks: ChatEncoder,
    style: Style,
    shared: Arc<Mutex<Shared>>,
}

pub(super) async fn create(caller: &Caller, first: Admitted<Parsed>) -> Result<HttpResponse, Error> {
    let (request, style) = &first.parsed;
    let style = *style;
    let is_streamed = request.stream;
    let body = request.inspectable_body.clone();
    let turns = admit_all(caller, first).await.inspect_err(|error| {
        caller.recorder().received(body.as_deref());
        caller.report_refusal(error);
    })?;
    let shared = Arc::default();
    let responses = turns.into_iter().map(|(caller, admitted)| {
        let encoder = ChoiceEncoder::new(admitted.parsed.1, &shared);
        async move {
            let response =
                run_or_repeat(&caller, admitted, encoder).await.unwrap_or_else(|error| response::error(&error));
            if response.status().is_success() { Ok(response) } else { Err(response) }
        }
    });
    let responses = match try_join_all(responses).await {
        Ok(responses) => responses,
        Err(refusal) => return Ok(refusal),
    };

    let headers = joined_headers(&responses);
    let mut response = if is_streamed {
        let (chunks, response) = response::event_stream();
        tokio::spawn(forward(responses, shared, style, chunks));
        response
    } else {
        whole_completion(&mut lock(&shared))?
    };
    *response.headers_mut() = headers;
    Ok(response)
}

/// Admits every choice before any starts, so that a limit refuses the request before a vendor is asked.
async fn admit_all(caller: &Caller, first: Admitted<Parsed>) -> Result<Vec<(Caller, Admitted<Parsed>)>, Error> {
    let (request, style) = &first.parsed;
    let count = request.choice.count;
    let mut turns = Vec::new();
    for index in 1..count {
        let mut request = request.clone();
        request.choice = Choice { index, count };
        vary_seed(&mut request.options, index);
        turns.push(first.another(caller, index, (request, Style { index, ..*style })).await?);
    }
    turns.insert(0, (caller.clone(), first));
    Ok(turns)
}

/// With one seed, a server would give every choice the same answer. The choices stay repeatable.
fn vary_seed(options: &mut RequestOptions, index: u8) {
    if let Some(seed) = options.get("seed").and_then(|seed| seed.get().parse::<i128>().ok()) {
        // Unlike a sum, this cannot pass the largest seed that a server takes.
        options.set("seed", Some(crate::json::raw(&(seed ^ i128::from(index)))));
    }
}

/// Returns the first choice's headers, and what only the others say, as when a fallback has answered one.
fn joined_headers(responses: &[HttpResponse]) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in responses.iter().flat_map(HttpResponse::headers) {
        let is_of_first_alone = name == "x-bridge-thread" && headers.contains_key(name);
        if !is_of_first_alone && !headers.get_all(name).iter().any(|known| known == value) {
            headers.append(name, value.clone());
        }
    }
    headers
}

fn whole_completion(shared: &mut Shared) -> Result<HttpResponse, Error> {
    let header = shared.header.take().ok_or_else(|| Error::internal("no choice has answered"))?;
    shared.choices.sort_by_key(|choice| choice["index"].as_u64());
    Ok(response::json(&completion::of_choices(&header, &shared.choices, shared.usage)))
}

/// Passes on each choice's chunks as they come. Returning drops the streams, which stops their turns.
async fn forward(responses: Vec<HttpResponse>, shared: Arc<Mutex<Shared>>, style: Style, client: mpsc::Sender<Bytes>) {
    let mut chunks = stream::select_all(responses.into_iter().map(BodyExt::into_data_stream));
    loop {
        let chunk = tokio::select! {
            chunk = chunks.next() => chunk,
            () = client.closed() => return,
        };
        let Some(Ok(chunk)) = chunk else { break };
        let is_last = has_error(&chunk);
        if client.send(chunk).await.is_err() || is_last {
            break;
        }
    }
    drop(chunks);
    let ending = ending(&lock(&shared), style);
    client.send(ending).await.ok();
}

/// Inside a JSON string a quote is escaped, so only an error's own chunk has these bytes.
fn has_error(chunks: &[u8]) -> bool {
    memchr::memmem::find(chunks, br#"data: {"error""#).is_some()
}

fn ending(shared: &Shared, style: Style) -> Bytes {
    let mut frames = Frames::default();
    if let Some(header) = shared.header.as_ref().filter(|_| !shared.has_failed) {
        let mut encoder = ChatEncoder::new(style);
        encoder.start(header);
        encoder.push_usage(shared.usage, &mut frames);
    }
    frames.push_done();
    frames.take().into()
}

impl Shared {
    fn add_usage(&mut self, turn: &FinishedTurn) {
        self.usage = Usage::sum(self.usage, turn.outcome.usage);
    }
}

impl ChoiceEncoder {
    fn new(style: Style, shared: &Arc<Mutex<Shared>>) -> Self {
        Self { chunks: ChatEncoder::new(Style { include_usage: false, ..style }), style, shared: shared.clone() }
    }
}

impl Encoder for ChoiceEncoder {
    fn encode(&mut self, event: TurnEvent<'_>, frames: &mut Frames) {
        match event {
            TurnEvent::Started(header) => {
                let first = lock(&self.shared).header.get_or_insert_with(|| header.clone()).clone();
                return self.chunks.encode(TurnEvent::Started(&first), frames);
            }
            TurnEvent::Finished(turn) => lock(&self.shared).add_usage(turn),
            TurnEvent::Failed { .. } => lock(&self.shared).has_failed = true,
            _ => {}
        }
        self.chunks.encode(event, frames);
    }

    fn end_stream(&self, _: &mut Frames) {}

    fn body(&self, turn: &FinishedTurn) -> Vec<u8> {
        let choice = completion::choice(turn, self.style);
        let mut shared = lock(&self.shared);
        shared.header.get_or_insert_with(|| turn.header.clone());
        shared.add_usage(turn);
        shared.choices.push(choice);
        Vec::new()
    }
}
