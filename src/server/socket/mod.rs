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
use self::sink::{Batch, Messages, refusal};
use super::body;
use super::body::Room;
use super::caller::Caller;
use super::reply::Reply;
use super::routes::HttpRequest;
use super::sinks::QUEUED_CHUNKS;
use super::state::State;
use crate::config::Limits;
use crate::error::{Error, quoted};
use crate::id::RequestId;
use crate::responses::Request;
use crate::turn::Departed;

pub(super) fn upgrade(caller: &Caller, mut request: HttpRequest) -> Result<Reply, Error> {
    let (upgrade, headers) = (hyper::upgrade::on(&mut request), request.into_parts().0.headers);
    let has = |name, value: &str| {
        headers.get(name).is_some_and(|given| given.as_bytes().eq_ignore_ascii_case(value.as_bytes()))
    };
    let key = headers.get(SEC_WEBSOCKET_KEY).filter(|_| has(UPGRADE, "websocket") && has(SEC_WEBSOCKET_VERSION, "13"));
    let key = key.ok_or_else(|| Error::invalid("", "this is not a handshake of WebSocket version 13"))?;
    let reply = hyper::Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header(CONNECTION, "Upgrade");
    let reply = reply.header(UPGRADE, "websocket").header(SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    let (state, limits) = (caller.state.clone(), caller.bridge().limits);
    caller.state.work.spawn(async move {
        let Ok(stream) = upgrade.await else { return };
        let limit = Some(limits.body_size);
        let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(limit).max_frame_size(limit);
        let socket = WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config)).await;
        Connection { state, limits, headers, socket, waiting: VecDeque::new(), latest: None }.serve().await.ok();
    });
    reply.body(http_body_util::Either::Left(Default::default())).map_err(Error::internal)
}

struct Connection {
    state: Arc<State>,
    limits: Limits,
    /// Checked again for each turn, so that a key which is withdrawn stops working here too.
    headers: HeaderMap,
    socket: WebSocketStream<TokioIo<Upgraded>>,
    /// What arrived during a turn.
    waiting: VecDeque<Result<(Bytes, Room), Error>>,
    latest: Option<Latest>,
}

impl Connection {
    async fn serve(mut self) -> Result<(), Departed> {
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
        self.close(&Error::new(StatusCode::BAD_REQUEST, "websocket_connection_limit_reached", message)).await
    }

    async fn answer(&mut self, message: Result<(Bytes, Room), Error>) -> Result<(), Departed> {
        let caller = match Caller::of(&self.state, &self.headers, RequestId::mint()) {
            Ok(caller) => caller,
            Err(error) => return self.close(&error).await,
        };
        let admitted = message.and_then(|(message, room)| Ok((caller.seat()?, room, parse(&message, &caller)?)));
        let (seat, _room, mut request) = match admitted.inspect_err(|error| caller.report_refusal(error)) {
            Ok(admitted) => admitted,
            Err(error) => return self.send(vec![refusal(&error)]).await,
        };
        // Taken, so that a continuation which fails has evicted its parent.
        let parent = self.latest.take_if(|latest| latest.is_parent_of(&request));
        let lent = parent.map(|parent| parent.lend(&mut request, &caller));
        let bytes = request.body.len() + lent.as_ref().map_or(0, |(bytes, _room)| *bytes);
        let mut draft = Latest::of(&request, bytes, caller.room());

        let (batches, mut outgoing) = mpsc::channel::<Batch>(QUEUED_CHUNKS);
        drop(caller.run(request, Messages::new(batches), None, seat));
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

    async fn receive(&mut self, received: Option<Result<Message, tungstenite::Error>>) -> Result<(), Departed> {
        match received {
            Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                let mut room = Room::new(&self.state.bodies, self.limits);
                self.waiting.push_back(room.charge(0, message.len()).map(|()| (message.into_data(), room)));
            }
            // The next read answers a ping or a close.
            Some(Ok(_)) => {}
            Some(Err(tungstenite::Error::Capacity(_))) => return self.close(&body::too_large(&self.limits)).await,
            Some(Err(_)) | None => return Err(Departed),
        }
        Ok(())
    }

    async fn send(&mut self, messages: Vec<String>) -> Result<(), Departed> {
        let mut messages = futures_util::stream::iter(messages).map(|text| Ok(Message::text(text)));
        self.socket.send_all(&mut messages).await.map_err(|_| Departed)
    }

    async fn close(&mut self, why: &Error) -> Result<(), Departed> {
        self.send(vec![refusal(why)]).await?;
        self.socket.close(None).await.ok();
        Err(Departed)
    }
}

fn parse(message: &Bytes, caller: &Caller) -> Result<Box<Request>, Error> {
    #[derive(Deserialize)]
    struct Typed {
        r#type: Option<String>,
    }
    let kind = serde_json::from_slice(message).map(|typed: Typed| typed.r#type.unwrap_or_default());
    if let Some(kind) = kind.ok().filter(|kind| kind != "response.create") {
        return Err(Error::unsupported("type", format!("{} is not supported; send response.create", quoted(&kind))));
    }
    match caller.parse(message)? {
        request if request.settings.background => {
            Err(Error::unsupported("background", "use POST for a background response"))
        }
        request => Ok(Box::new(Request { stream: true, ..*request })),
    }
}

const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_WAITING: usize = 16;
