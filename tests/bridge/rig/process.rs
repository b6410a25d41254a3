//! Runs the binary with an environment of the test's own.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use super::{Value, eventually, sandbox};

const BINARY: &str = env!("CARGO_BIN_EXE_responses-bridge");

pub(crate) fn command(home: &Path) -> Command {
    isolated(Command::new(BINARY), home)
}

pub(super) fn command_after(prelude: &str, home: &Path) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"{prelude} && exec "$0" "$@""#), BINARY]);
    isolated(shell, home)
}

fn isolated(mut command: Command, home: &Path) -> Command {
    command.env_clear().env("HOME", home).env("VENDOR_KEY", sandbox::KEY).current_dir(home);
    // No system roots: no test trusts them, and reading them slows each start.
    command.env("SSL_CERT_FILE", home.join("no-roots.pem"));
    command
}

/// Whether it succeeded, and all that it printed.
pub(crate) async fn run(command: &mut Command) -> (bool, String) {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

pub(crate) struct Process {
    child: Child,
    pub(crate) address: String,
    /// The line that says where it listens.
    pub(crate) listening: Value,
    log: Arc<Mutex<Vec<String>>>,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let listening: Value =
            serde_json::from_str(&first).unwrap_or_else(|_| panic!("the bridge did not start: {first}"));
        let log = Arc::<Mutex<Vec<String>>>::default();
        let sink = log.clone();
        std::thread::spawn(move || lines.for_each(|line| sink.lock().unwrap().push(line)));
        Self { child, address: listening["address"].as_str().unwrap().to_owned(), listening, log }
    }

    /// Waits until this many turns have been logged.
    pub(crate) async fn turns(&self, count: usize) -> Vec<Value> {
        self.logged("turn", count).await
    }

    /// Waits for this many lines whose message starts so.
    pub(crate) async fn logged(&self, message: &str, count: usize) -> Vec<Value> {
        let found = || -> Vec<Value> {
            let lines = self.log.lock().unwrap();
            let lines = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
            lines.filter(|line| line["message"].as_str().unwrap().starts_with(message)).collect()
        };
        eventually(|| found().len() >= count).await;
        found()
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().join("\n")
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn peak_kib(&self) -> u64 {
        self.status_figure("VmHWM:")
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn resident_kib(&self) -> u64 {
        self.status_figure("VmRSS:")
    }

    #[cfg(target_os = "linux")]
    fn status_figure(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap().parse().unwrap()
    }

    pub(crate) fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    /// The sandbox goes on serving meanwhile.
    pub(crate) async fn exit(&mut self) -> ExitStatus {
        let child = std::cell::RefCell::new(&mut self.child);
        eventually(|| child.borrow_mut().try_wait().unwrap().is_some()).await;
        self.wait()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        assert!(std::thread::panicking() || !log.contains("panicked"), "{log}");
    }
}
