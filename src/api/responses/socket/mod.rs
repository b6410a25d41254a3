//! WebSocket mode. A connection runs its turns in order, each under the same checks as a request of its own.

mod latest;
mod sink;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use self::latest::Latest;
use self::sink::{Batch, SocketSink, error_message};
use super::request;
use crate::config::Limits;
use crate::model::{Error, ErrorKind, RequestId, TurnRequest, quoted};
use crate::server::response::QUEUED_CHUNKS;
use crate::server::{BodyBudget, Caller, HttpRequest, HttpResponse, State, body_too_large};

/// The connection has ended, from either side.
struct Closed;

/// Accepts a handshake, and serves the connection on a task of its own.
pub(super) fn upgrade(caller: &Caller, mut request: HttpRequest) -> Result<HttpResponse, Error> {
    let upgrade = hyper::upgrade::on(&mut request);
    let headers = std::mem::take(request.headers_mut());
    let has = |name, value: &str| {
        headers.get(name).is_some_and(|given| given.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    let key = headers.get(SEC_WEBSOCKET_KEY).filter(|_| has(UPGRADE, "websocket") && has(SEC_WEBSOCKET_VERSION, "13"));
    let key = key.ok_or_else(|| Error::invalid("", "this is not a handshake of WebSocket version 13"))?;
    let response = hyper::Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(CONNECTION, "Upgrade");
    let response =
        response.header(UPGRADE, "websocket").header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    let state = caller.state.clone();
    let limits = caller.engine().limits;
    caller.state.work.spawn(async move {
        let Ok(stream) = upgrade.await else { return };
        let limit = Some(limits.body_size);
        let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(limit).max_frame_size(limit);
        let socket = WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config)).await;
        Connection { state, limits, headers, socket, waiting: VecDeque::new(), latest: None }.serve().await.ok();
    });
    response.body(http_body_util::Either::Left(Default::default())).map_err(Error::internal)
}

struct Connection {
    state: Arc<State>,
    limits: Limits,
    /// Checked again for each turn, so that a key which is withdrawn stops working here too.
    headers: HeaderMap,
    socket: WebSocketStream<TokioIo<Upgraded>>,
    /// What arrived during a turn.
    waiting: VecDeque<Result<(Bytes, BodyBudget), Error>>,
    latest: Option<Latest>,
}

impl Connection {
    async fn serve(mut self) -> Result<(), Closed> {
        let closes_at = Instant::now() + LIFETIME;
        while Instant::now() < closes_at {
            if self.state.draining.is_cancelled() {
                return self.close(&Error::shutting_down()).await;
            } else if let Some(message) = self.waiting.pop_front() {
                self.answer(message).await?;
                continue;
            }
            tokio::select! {
                received = self.socket.next() => self.receive(received).await?,
                () = self.state.draining.cancelled() => {}
                () = sleep_until(closes_at) => {}
            }
        }
        let message = "a connection lasts 60 minutes; open a new one";
        self.close(&Error::new(ErrorKind::SocketExpired, message)).await
    }

    async fn answer(&mut self, message: Result<(Bytes, BodyBudget), Error>) -> Result<(), Closed> {
        let caller = match Caller::authenticate(&self.state, &self.headers, RequestId::mint()) {
            Ok(caller) => caller,
            Err(error) => return self.close(&error).await,
        };
        let admitted = message.and_then(|(message, budget)| {
            let permit = caller.admit_turn()?;
            Ok((parse(&message, &self.limits)?, message.len(), budget, permit))
        });
        let (mut request, message_bytes, _budget, permit) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => {
                caller.report_refusal(&error);
                return self.send(vec![error_message(&error)]).await;
            }
        };
        // The parent is taken, so that a continuation which fails has evicted it.
        let prepended = match self.latest.take_if(|latest| latest.is_parent_of(&request)) {
            Some(parent) => Some(parent.prepend_to(&mut request, &caller).await),
            None => None,
        };
        let bytes = message_bytes + prepended.as_ref().map_or(0, |(bytes, _budget)| *bytes);
        let mut draft = Latest::of(&request, bytes, caller.body_budget());

        let (batches, mut outgoing) = mpsc::channel::<Batch>(QUEUED_CHUNKS);
        caller.spawn_turn(request, Box::new(SocketSink::new(batches)), permit);
        loop {
            tokio::select! {
                batch = outgoing.recv() => {
                    let Some(Batch { messages, answer }) = batch else { return Ok(()) };
                    if let Some((id, output)) = answer {
                        self.latest = draft.take().and_then(|draft| draft.answered(id, output));
                    }
                    self.send(messages).await?;
                }
                received = self.socket.next(), if self.has_room() => self.receive(received).await?,
            }
        }
    }

    fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING
            && self.waiting.iter().flatten().map(|(message, _)| message.len()).sum::<usize>() < self.limits.body_size
    }

    async fn receive(&mut self, received: Option<Result<Message, tungstenite::Error>>) -> Result<(), Closed> {
        match received {
            Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                let mut budget = BodyBudget::new(&self.state, self.limits);
                let charged = budget.charge(0, message.len());
                self.waiting.push_back(charged.map(|()| (message.into_data(), budget)));
            }
            // The next read answers a ping or a close.
            Some(Ok(_)) => {}
            Some(Err(tungstenite::Error::Capacity(_))) => return self.close(&body_too_large(&self.limits)).await,
            Some(Err(_)) | None => return Err(Closed),
        }
        Ok(())
    }

    async fn send(&mut self, messages: Vec<String>) -> Result<(), Closed> {
        let mut messages = futures_util::stream::iter(messages).map(|text| Ok(Message::text(text)));
        self.socket.send_all(&mut messages).await.map_err(|_| Closed)
    }

    async fn close(&mut self, why: &Error) -> Result<(), Closed> {
        self.send(vec![error_message(why)]).await?;
        self.socket.close(None).await.ok();
        Err(Closed)
    }
}

fn parse(message: &Bytes, limits: &Limits) -> Result<Box<TurnRequest>, Error> {
    #[derive(Deserialize)]
    struct Typed {
        r#type: Option<String>,
    }
    let kind = serde_json::from_slice(message).map(|typed: Typed| typed.r#type.unwrap_or_default());
    if let Some(kind) = kind.ok().filter(|kind| kind != "response.create") {
        return Err(Error::unsupported("type", format!("{} is not supported; send response.create", quoted(&kind))));
    }
    let mut request = request::parse(message, limits)?;
    if request.settings.background {
        return Err(Error::unsupported("background", "use POST for a background response"));
    }
    request.stream = true;
    Ok(request)
}

const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_WAITING: usize = 16;
