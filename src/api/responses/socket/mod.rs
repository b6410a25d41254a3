//! WebSocket mode. A connection runs the turns of each lane in order, and its lanes side by side. Every turn passes
//! the same checks as a request of its own.

mod frames;
mod lane;
mod message;
mod sink;
mod transport;
mod unstored;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use hyper::{HeaderMap, StatusCode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use self::lane::{Lanes, Queued, RunningTurn};
use self::message::{ClientMessage, Routing, error_message};
use self::sink::SocketSink;
use self::transport::{Closed, Received, Transport};
use self::unstored::UnstoredResponse;
use crate::config::Limits;
use crate::model::{Error, ErrorKind, RequestId};
use crate::quota::memory::Budget;
use crate::server::response::QUEUED_CHUNKS;
use crate::server::{Caller, HttpRequest, HttpResponse, State, admit_json};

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
    let memory = caller.memory_allowance();
    caller.state.work.spawn(async move {
        let Ok(stream) = upgrade.await else { return };
        let socket = Transport::new(stream, limits, memory).await;
        Connection { state, limits, headers, socket, lanes: Lanes::default() }.serve().await.ok();
    });
    response.body(http_body_util::Either::Left(Default::default())).map_err(Error::internal)
}

struct Connection {
    state: Arc<State>,
    limits: Limits,
    /// Checked again for each turn, so that a key which is withdrawn stops working here too.
    headers: HeaderMap,
    socket: Transport,
    lanes: Lanes,
}

impl Connection {
    async fn serve(mut self) -> Result<(), Closed> {
        let closes_at = Instant::now() + LIFETIME;
        loop {
            // A connection that is due to close starts no turn, and lets those that are running end.
            let closing = self.reason_to_close(closes_at);
            match &closing {
                None => self.start_turns().await?,
                Some(reason) if self.lanes.is_idle() => return self.close(reason).await,
                Some(_) => {}
            }
            self.socket = self.socket.shrunk().await?;
            let has_room = self.lanes.has_room(self.limits.body_size);
            tokio::select! {
                messages = self.lanes.next_messages() => self.send(messages).await?,
                received = self.socket.receive(), if has_room => self.receive(received).await?,
                () = self.state.draining.cancelled(), if closing.is_none() => {}
                () = sleep_until(closes_at), if closing.is_none() => {}
            }
        }
    }

    fn reason_to_close(&self, closes_at: Instant) -> Option<Error> {
        if self.state.draining.is_cancelled() {
            return Some(Error::shutting_down());
        }
        let expired = || Error::new(ErrorKind::SocketExpired, "a connection lasts 60 minutes; open a new one");
        (Instant::now() >= closes_at).then(expired)
    }

    /// Starts the next turn of each lane that has none running.
    async fn start_turns(&mut self) -> Result<(), Closed> {
        while let Some((lane, queued)) = self.lanes.take_ready() {
            let caller = match Caller::authenticate(&self.state, &self.headers, RequestId::mint()) {
                Ok(caller) => caller,
                Err(error) => return self.close(&error).await,
            };
            caller.recorder().describe(|| serde_json::json!({"delivery": "socket"}));
            if let Err(error) = self.start_turn(&caller, lane, queued).await {
                caller.report_refusal(&error);
                self.send(vec![error_message(&error, self.lanes.stream_id(lane))]).await?;
            }
        }
        Ok(())
    }

    async fn start_turn(&mut self, caller: &Caller, lane: usize, queued: Queued) -> Result<(), Error> {
        let (body, budget) = queued?;
        let permit = caller.admit_turn()?;
        let mut bytes = body.len();
        let limits = self.limits;
        let parse = async move { message::parse_create(&admit_json(&body, &limits).await?, &limits) };
        let mut request = budget.clone().run(parse).await??;
        let mut budgets = vec![budget.clone()];
        let parent = self.lanes.parent_of(&request, lane, caller)?;
        let end_users = UnstoredResponse::end_users(&request, parent.as_ref(), caller).await?;
        if let Some(parent) = parent {
            let (parent_bytes, parent_budget) = parent.prepend_to(&mut request, caller).await;
            bytes += parent_bytes;
            budgets.push(parent_budget);
        }
        let draft = UnstoredResponse::of(&request, bytes, end_users, caller);
        let (sender, batches) = mpsc::channel(QUEUED_CHUNKS);
        let sink = SocketSink::new(sender, self.lanes.stream_id(lane).map(str::to_owned));
        caller.clone().with_budget(budget).spawn_turn(request, Box::new(sink), permit);
        self.lanes.set_running(lane, RunningTurn { batches, draft, _budgets: budgets });
        Ok(())
    }

    async fn receive(&mut self, received: Received) -> Result<(), Closed> {
        match received {
            Received::Message(body, budget) => self.accept(body, budget).await,
            Received::Refused(error) => self.close(&error).await,
            Received::Closed => Err(Closed),
        }
    }

    /// Puts a message in its lane, or answers it at once if it has none.
    async fn accept(&mut self, body: Bytes, budget: Budget) -> Result<(), Closed> {
        let message = body.clone();
        let read = async move { ClientMessage::read(&message).routing() };
        let Routing { stream_id, checked } = match budget.clone().run(read).await {
            Ok(Ok(routing)) => routing,
            Ok(Err(answer)) => return self.send(vec![answer]).await,
            Err(error) => return self.close(&error).await,
        };
        match self.lanes.push(stream_id.as_deref(), checked.map(|()| (body, budget))) {
            Ok(()) => Ok(()),
            Err(error) => self.send(vec![error_message(&error, stream_id.as_deref())]).await,
        }
    }

    async fn send(&mut self, messages: Vec<String>) -> Result<(), Closed> {
        self.socket.send(messages).await
    }

    async fn close(&mut self, why: &Error) -> Result<(), Closed> {
        self.send(vec![error_message(why, None)]).await?;
        self.socket.close(why).await;
        Err(Closed)
    }
}

const LIFETIME: Duration = Duration::from_secs(3600);
