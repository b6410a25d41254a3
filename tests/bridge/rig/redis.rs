//! A Redis server of the test's own, which syncs each write. `REDIS_SERVER` names another program, such as Valkey's.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub(crate) struct RedisServer {
    child: Child,
    pub(crate) port: u16,
    pub(crate) directory: TempDir,
}

impl RedisServer {
    pub(crate) fn start() -> Self {
        Self::start_with(tempfile::tempdir().unwrap(), |_| String::new())
    }

    /// `settings` is given the port. If the directory has a `dump.rdb`, the server starts with its keys.
    pub(crate) fn start_with(directory: TempDir, settings: impl Fn(u16) -> String) -> Self {
        // A server with an append-only file would ignore the snapshot.
        let has_snapshot = directory.path().join("dump.rdb").exists();
        let flags: &[&str] = if has_snapshot { &["--appendonly", "no"] } else { &[] };
        let started = ports().find_map(|port| {
            let common = format!("bind 127.0.0.1\nport {port}\nappendonly yes\nappendfsync always\nsave ''\n");
            std::fs::write(directory.path().join("redis.conf"), common + &settings(port)).unwrap();
            Some((spawn(directory.path(), flags, READY)?, port))
        });
        let (child, port) = started.expect("Redis did not start");
        let server = Self { child, port, directory };
        if has_snapshot {
            let mut connection = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
            redis::cmd("CONFIG").arg(("SET", "appendonly", "yes")).exec(&mut connection).unwrap();
        }
        server
    }

    /// Starts a server with Redis's own defaults.
    pub(crate) fn start_unconfigured() -> Self {
        Self::start_with(tempfile::tempdir().unwrap(), |_| {
            "appendonly no\nappendfsync everysec\nsave 3600 1".to_owned()
        })
    }

    /// Whether the program is Redis 7.2 or later, or Valkey.
    pub(crate) fn has_wait_aof() -> bool {
        version().1 >= vec![7, 2]
    }

    /// Whether the program is Redis 8 or later. Others may answer `WAITAOF` before they have synced.
    pub(crate) fn has_reliable_wait_aof() -> bool {
        let (name, version) = version();
        name.starts_with("Redis") && version >= vec![8]
    }

    /// Sends a signal. After `STOP` the server is silent, and its connections stay open.
    pub(crate) fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub(crate) fn start_sentinel(settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let started = ports().find_map(|port| {
            std::fs::write(directory.path().join("redis.conf"), format!("bind 127.0.0.1\nport {port}\n{settings}"))
                .unwrap();
            Some((spawn(directory.path(), &["--sentinel"], "+monitor")?, port))
        });
        let (child, port) = started.expect("the sentinel did not start");
        Self { child, port, directory }
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        self.child = spawn(self.directory.path(), &[], READY).expect("Redis did not start again");
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Whether the running test can have a server. If not, this says what is left out, and in CI that is a failure.
pub(crate) fn has_redis() -> bool {
    if program().arg("--version").output().is_ok() {
        return true;
    }
    assert!(std::env::var_os("CI").is_none_or(|value| value.is_empty()), "CI must have redis-server on PATH");
    // The test harness hides what `eprintln!` writes in a test that passes.
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let line = format!("left out, since redis-server is not on PATH: what {test} does on Redis\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    false
}

fn program() -> Command {
    Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned()))
}

/// Returns the program's name, and its major and minor version.
fn version() -> (String, Vec<u32>) {
    let printed = String::from_utf8(program().arg("--version").output().unwrap().stdout).unwrap();
    let (name, version) = printed.split_once("v=").unwrap();
    (name.to_owned(), version.split('.').take(2).map(|number| number.parse().unwrap()).collect())
}

/// Some ports to try. They lie below those that the system hands out, so that no other test takes one during a restart.
fn ports() -> impl Iterator<Item = u16> {
    std::iter::repeat_with(|| rand::random_range(20_000..32_000)).take(5)
}

const READY: &str = "Ready to accept connections";

/// Returns the server once it has logged `ready`.
fn spawn(directory: &Path, flags: &[&str], ready: &str) -> Option<Child> {
    let mut command = program();
    command.arg("redis.conf").args(flags).current_dir(directory).stdout(Stdio::piped());
    let mut child = command.spawn().expect("these tests need redis-server on PATH");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    if !lines.any(|line| line.contains(ready)) {
        child.wait().unwrap();
        return None;
    }
    std::thread::spawn(|| lines.count());
    Some(child)
}
