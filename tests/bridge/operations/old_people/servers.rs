//! The vendor and the MCP server, at the addresses and in the state that the fixtures know.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::rig::*;

/// A thread belongs to its vendor's URL and an approval to its server's, so both must be where they were.
const VENDOR: &str = "127.0.0.1:28413";
const SHOP: &str = "127.0.0.1:28414";

/// Listens on the fixed addresses, and passes each connection to the servers of the current case.
pub(super) struct Forwarders {
    vendor: watch::Sender<String>,
    shop: watch::Sender<String>,
}

/// The parts of the configuration.
pub(super) struct Tables {
    base_url: String,
    model: String,
    tail: String,
}

impl Tables {
    pub(super) fn new() -> Self {
        Self {
            base_url: format!("http://{VENDOR}/api/v1"),
            model: format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX),
            tail: format!("[mcp_servers.shop]\nurl = 'http://{SHOP}/mcp'"),
        }
    }

    pub(super) fn setup<'a>(&'a self, env: &'a [(&'a str, &'a str)]) -> Setup<'a> {
        let Self { base_url, model, tail } = self;
        Setup { top: "store.retention = '1000y'", base_url: Some(base_url), model, tail, env, ..Setup::default() }
    }
}

impl Forwarders {
    pub(super) async fn start() -> Self {
        Self { vendor: forward(VENDOR).await, shop: forward(SHOP).await }
    }

    pub(super) async fn start_servers(&self) -> (Sandbox, McpServer) {
        let (vendor, shop) = (Sandbox::start().await.unwrap(), McpServer::start().await);
        self.vendor.send_replace(vendor.address().to_string());
        self.shop.send_replace(shop.host().to_owned());
        (vendor, shop)
    }
}

async fn forward(address: &str) -> watch::Sender<String> {
    // Another test of these fixtures may have the port. The limit only keeps a broken test from hanging.
    let mut listener = TcpListener::bind(address).await;
    for _ in 0..6000 {
        if listener.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            listener = TcpListener::bind(address).await;
        }
    }
    let listener = listener.unwrap();
    let (sender, target) = watch::channel(String::new());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let target = target.borrow().clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(target).await?;
                near.set_nodelay(true)?;
                far.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            });
        }
    });
    sender
}

/// Gives a new sandbox the recorded contacts and upload. It numbers its ids, and knows each that it has issued.
pub(super) async fn restore_vendor(vendor: &Sandbox, then: &Value) {
    let number = |id: &Value| id.as_str().unwrap().rsplit('-').next().unwrap().parse::<u64>().unwrap();
    for next in 1..=number(&then["last_id"]) {
        let contact = then["contacts"].as_object().unwrap().iter().find(|(_, id)| number(id) == next);
        if next == number(&then["upload"]) {
            upload_to(vendor.address()).await;
        } else {
            vendor.add_contact(contact.map_or("unused", |(source_id, _)| source_id));
        }
    }
}

async fn upload_to(vendor: SocketAddr) {
    let form =
        "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\nANN-RECEIPT\r\n--B--\r\n";
    let client = Client::new(&vendor.to_string()).header("authorization", &format!("Api-Key {}", sandbox::KEY));
    assert_eq!(client.open("POST", "/api/v1/attachments-upload/", form).await.status, 201);
}
