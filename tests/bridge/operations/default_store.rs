//! Where the store is if nobody names one, and which bridges may share that file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::*;

/// One user's home, with one configuration file for all of its bridges.
struct Host {
    vendor: Sandbox,
    home: tempfile::TempDir,
}

/// How one bridge is started.
#[derive(Clone, Copy)]
struct Bridge<'a> {
    /// Empty if clients need none.
    client_key: &'a str,
    vendor_key: &'a str,
    listen: &'a str,
}

const SHOP: Bridge = Bridge { client_key: "key-of-the-shop", vendor_key: sandbox::KEY, listen: "127.0.0.1:0" };
const CLINIC: Bridge = Bridge { client_key: "key-of-the-clinic", ..SHOP };

impl Host {
    async fn new(setup: Setup<'_>) -> Self {
        let host = Self { vendor: Sandbox::start().await.unwrap(), home: tempfile::tempdir().unwrap() };
        setup.write(&host.home, &host.vendor);
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn command(&self, arguments: &[&str], bridge: Bridge) -> Command {
        let mut command = command(self.home.path());
        command.args(arguments).args(["--config", "bridge.toml", "--listen", bridge.listen]);
        command.env("BRIDGE_API_KEY", bridge.client_key).env("VENDOR_KEY", bridge.vendor_key);
        command.env("BRIDGE_STATE_DIR", self.path("data"));
        command
    }

    fn start(&self, bridge: Bridge) -> (Process, Client) {
        connect(Process::start(&mut self.command(&["serve"], bridge)), bridge.client_key)
    }

    async fn assert_refuses(&self, bridge: Bridge<'_>) {
        for arguments in [["check", "--live"].as_slice(), &["serve"]] {
            let (passed, printed) = run(&mut self.command(arguments, bridge)).await;
            assert!(!passed && printed.contains("belongs to a bridge with other keys"), "{printed}");
            assert_has(&printed, "--store sqlite:PATH");
            assert_has(&printed, "data/bridge.db-owner");
        }
    }
}

fn connect(process: Process, key: &str) -> (Process, Client) {
    let client = Client::new(&process.address).header("authorization", &format!("Bearer {key}"));
    (process, client)
}

/// It lies below the ports that the system hands out, so that no other test takes it during a restart.
fn free_address() -> String {
    let mut addresses = std::iter::repeat_with(|| format!("127.0.0.1:{}", rand::random_range(4000..8000)));
    addresses.find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap()
}

async fn store_a_turn(client: &Client) -> String {
    client.post(json!({"input": "x"})).await.completed().path("")
}

#[tokio::test]
async fn the_file_wins_over_the_state_directory_and_the_variable_wins_over_the_file() {
    for (top, variable, used) in [
        ("", "", "data/bridge.db"),
        ("store.url = 'sqlite:file.db'", "", "file.db"),
        ("store.url = 'sqlite:file.db'", "sqlite:variable.db", "variable.db"),
    ] {
        let host = Host::new(Setup { top, ..Setup::default() }).await;
        let _process = Process::start(host.command(&["serve"], SHOP).env("BRIDGE_STORE", variable));
        let stores = ["data/bridge.db", "file.db", "variable.db"];
        assert_eq!(stores.into_iter().filter(|name| host.path(name).exists()).collect::<Vec<_>>(), [used]);
    }
}

#[tokio::test]
async fn another_bridge_is_refused_whether_the_first_runs_or_not_and_each_way_out_works() {
    let host = Host::new(Setup::default()).await;
    let (mut shop, client) = host.start(SHOP);
    let turn = store_a_turn(&client).await;
    host.assert_refuses(CLINIC).await;
    host.assert_refuses(Bridge { client_key: "", ..SHOP }).await;
    shop.kill();
    host.assert_refuses(CLINIC).await;

    let own_store = Process::start(&mut host.command(&["serve", "--store", "sqlite:clinic.db"], CLINIC));
    let (_clinic, client) = connect(own_store, CLINIC.client_key);
    assert_eq!(client.get(&turn).await.status, 404);

    fs::remove_file(host.path("data/bridge.db-owner")).unwrap();
    let (_heir, client) = host.start(CLINIC);
    client.get(&turn).await.completed();
    host.assert_refuses(SHOP).await;
}

#[tokio::test]
async fn without_client_keys_the_vendor_key_tells_bridges_apart_and_a_client_key_can_be_added() {
    let host = Host::new(Setup::default()).await;
    let listen = &free_address();
    let (first, client) = host.start(Bridge { client_key: "", listen, ..SHOP });
    let turn = store_a_turn(&client).await;
    host.assert_refuses(Bridge { client_key: "", vendor_key: "another-account", ..SHOP }).await;
    host.assert_refuses(SHOP).await;
    drop(first);
    let (_second, client) = host.start(Bridge { listen, ..SHOP });
    client.get(&turn).await.completed();
}

#[tokio::test]
async fn of_bridges_that_start_together_on_a_new_store_one_gets_it() {
    let host = Host::new(Setup::default()).await;
    let start = |key: &str| {
        let mut serve = host.command(&["serve"], Bridge { client_key: key, ..SHOP });
        serve.stderr(std::process::Stdio::piped()).spawn().unwrap()
    };
    let mut children = ["a", "b", "c", "d"].map(start);
    let first_lines = children.each_mut().map(|child| {
        let log = std::io::BufReader::new(child.stderr.as_mut().unwrap());
        std::io::BufRead::lines(log).next().unwrap().unwrap()
    });
    for mut child in children {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let count = |words| first_lines.iter().filter(|line| line.contains(words)).count();
    assert_eq!((count("listening"), count("belongs to")), (1, 3), "{first_lines:?}");
}

#[tokio::test]
async fn a_rolling_restart_keeps_the_store_and_so_do_new_keys_at_the_same_address() {
    let host = Host::new(Setup::default()).await;
    let (old, client) = host.start(SHOP);
    let turn = store_a_turn(&client).await;
    let listen = &free_address();
    let (new, client) = host.start(Bridge { listen, ..SHOP });
    client.get(&turn).await.completed();
    old.signal("HUP");
    old.logged("reloaded", 1).await;
    drop((old, new));

    let (_rotated, client) = host.start(Bridge { client_key: "new-key", vendor_key: "new-vendor-key", listen });
    client.get(&turn).await.completed();
    host.assert_refuses(SHOP).await;
}

#[tokio::test]
async fn a_key_that_a_reload_has_brought_opens_the_store_and_no_file_holds_a_key() {
    let host = Host::new(Setup { tail: "[tenants.shop]\napi_key_file = 'key'", ..Setup::default() }).await;
    let serve = || host.command(&["serve"], Bridge { client_key: "", ..SHOP });
    fs::write(host.path("key"), "the-old-key").unwrap();
    let (old, client) = connect(Process::start(&mut serve()), "the-old-key");
    let turn = store_a_turn(&client).await;
    fs::write(host.path("key"), "the-new-key").unwrap();
    old.logged("reloaded", 1).await;

    let (_new, client) = connect(Process::start(&mut serve()), "the-new-key");
    client.get(&turn).await.completed();
    let files = fs::read_dir(host.path("data")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| file.is_file()) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(["the-old-key", "the-new-key", sandbox::KEY].iter().all(|key| !text.contains(key)), "{file:?}");
    }
}

#[tokio::test]
async fn an_earlier_releases_store_goes_to_the_first_bridge_and_a_deleted_store_to_the_next() {
    let host = Host::new(Setup { top: "store.retention = '1000y'", ..Setup::default() }).await;
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2");
    fs::create_dir(host.path("data")).unwrap();
    fs::copy(fixtures.join("bridge.db"), host.path("data/bridge.db")).unwrap();
    let then: Value = serde_json::from_slice(&fs::read(fixtures.join("bridge.json")).unwrap()).unwrap();
    let (shop, client) = host.start(SHOP);
    client.get(then["replies"].as_object().unwrap().keys().next().unwrap()).await.completed();
    drop(shop);
    host.assert_refuses(CLINIC).await;

    for suffix in ["", "-wal", "-shm"] {
        fs::remove_file(host.path(&format!("data/bridge.db{suffix}"))).ok();
    }
    let (_clinic, client) = host.start(CLINIC);
    store_a_turn(&client).await;
}

#[tokio::test]
async fn a_damaged_record_of_the_owner_gives_nobody_the_store() {
    let host = Host::new(Setup::default()).await;
    drop(host.start(SHOP));
    fs::write(host.path("data/bridge.db-owner"), "{\"addr").unwrap();
    let (passed, printed) = run(&mut host.command(&["serve"], CLINIC)).await;
    assert!(!passed && printed.contains("bridge.db-owner") && printed.contains("delete that file"), "{printed}");
}
