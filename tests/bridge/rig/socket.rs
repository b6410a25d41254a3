//! A WebSocket client that checks every turn that it reads.

use futures_util::{SinkExt, StreamExt};
use hyper::header::HeaderName;
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{Outcome, Value, json, with};

pub(crate) struct Socket(pub(crate) WebSocketStream<TcpStream>);

impl Socket {
    pub(super) async fn open(address: &str, headers: &[(String, String)]) -> Result<Self, u16> {
        let mut request = format!("ws://{address}/v1/responses").into_client_request().unwrap();
        let parsed = |(name, value): &(String, String)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        request.headers_mut().extend(headers.iter().map(parsed));
        match tokio_tungstenite::client_async(request, TcpStream::connect(address).await.unwrap()).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    pub(crate) async fn turn(&mut self, body: Value) -> Outcome {
        self.create(body).await;
        self.outcome().await
    }

    pub(crate) async fn create(&mut self, body: Value) {
        self.send(&with(json!({"type": "response.create", "model": "mai"}), body).to_string()).await;
    }

    pub(crate) async fn send(&mut self, text: &str) {
        self.0.send(Message::text(text)).await.unwrap();
    }

    pub(crate) async fn outcome(&mut self) -> Outcome {
        let mut events = Vec::<Value>::new();
        let is_last = |event: &Value| {
            event["status"].is_u64()
                || event["response"]["status"].as_str().is_some_and(|status| status != "in_progress")
        };
        while !events.last().is_some_and(is_last) {
            events.push(self.message().await);
        }
        Outcome::of_messages(events)
    }

    pub(crate) async fn message(&mut self) -> Value {
        serde_json::from_slice(&self.0.next().await.unwrap().unwrap().into_data()).unwrap()
    }

    pub(crate) async fn close_code(&mut self) -> u16 {
        match self.0.next().await {
            Some(Ok(Message::Close(Some(frame)))) => frame.code.into(),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn is_closed(&mut self) -> bool {
        !matches!(self.0.next().await, Some(Ok(Message::Text(_))))
    }
}
