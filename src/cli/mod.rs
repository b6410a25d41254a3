//! The command line.

mod check;
mod demo;
mod explain;
mod health;
mod init;
mod serve;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

use crate::config::{Config, Flags, Inputs, Keys};

/// Gives agent platforms, MaiAgent first, the APIs of OpenAI and Anthropic.
#[derive(Parser)]
#[command(version, after_help = WITHOUT_A_FILE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const WITHOUT_A_FILE: &str = "\
Without a configuration file, these variables are enough:
  MAIAGENT_API_KEY     Your MaiAgent key. A request's `model` is then a chatbot's name or id
  MAIAGENT_CHATBOT_ID  Optional: the only chatbot to serve. It answers for any model name
  BRIDGE_API_KEY       The key that clients present. Required beyond loopback

With or without one:
  MAIAGENT_BASE_URL     The API of a private deployment, unless the file has a base_url
  BRIDGE_LOG            off, error, warn, info (the default), debug or trace
  BRIDGE_INSPECTOR_KEY  The key of /inspect. Required with --inspect wherever clients need a key
  BRIDGE_STATE_DIR      The directory of the default store, bridge.db
  BRIDGE_STORE_DURABLE  false accepts a Redis that can lose completed turns";

/// The file that `init` writes, and that the other commands read if it is there and no other is named.
const USUAL_FILE: &str = "bridge.toml";

#[derive(Subcommand)]
enum Command {
    /// Run a tool loop against a scripted MaiAgent, show each hop, and keep serving. Needs no account
    Demo {
        /// Exit after the loop
        #[arg(long)]
        once: bool,
        /// Address to serve on [default: 127.0.0.1:8080, or a free port with --once]
        #[arg(long, value_name = "ADDR", env = "BRIDGE_LISTEN")]
        listen: Option<String>,
    },
    /// Write a configuration file for the assistants of your MaiAgent account
    #[command(
        after_help = "Reads MAIAGENT_API_KEY, and MAIAGENT_BASE_URL for a private deployment. The key is not written."
    )]
    Init {
        /// The file to write. It must not exist [default: bridge.toml]
        #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, env = "BRIDGE_CONFIG")]
        config: Option<String>,
    },
    /// Run the proxy
    #[command(after_help = WITHOUT_A_FILE)]
    Serve {
        #[command(flatten)]
        setup: Setup,
        /// Show the latest turns, with their content, at /inspect
        #[arg(long, env = "BRIDGE_INSPECT", value_parser = clap::builder::FalseyValueParser::new())]
        inspect: bool,
    },
    /// Validate the configuration
    Check {
        #[command(flatten)]
        setup: Setup,
        /// Also ask the vendor about each model, and try the store. Spends no turn
        #[arg(long)]
        live: bool,
        /// Also spend a few real turns on each model, and report how the vendor behaves
        #[arg(long, requires = "live")]
        probe: bool,
    },
    /// Print what the vendor would be sent for a request, and every adaptation. Sends nothing
    Explain {
        #[command(flatten)]
        setup: Setup,
        /// Whose stored history the request's ids refer to
        #[arg(long, value_name = "NAME", default_value = crate::model::Tenant::DEFAULT)]
        tenant: String,
        /// A body for POST /v1/responses, /v1/chat/completions or /v1/messages, or - for standard input
        #[arg(value_name = "REQUEST.json")]
        request: PathBuf,
    },
    /// Exit 0 if the bridge is ready, for container health checks
    Health(Setup),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
}

#[derive(Args)]
struct Setup {
    /// Configuration file [default: bridge.toml, if it exists]
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, env = "BRIDGE_CONFIG")]
    config: Option<String>,
    /// The bridge's address [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", env = "BRIDGE_LISTEN")]
    listen: Option<String>,
    /// sqlite:PATH, memory: or redis://HOST:PORT [default: SQLite in the user's state directory]
    #[arg(long, value_name = "URL", env = "BRIDGE_STORE", hide_env_values = true)]
    store: Option<String>,
}

impl Setup {
    fn flags(&self) -> Flags {
        Flags { file: self.file(), listen: given(&self.listen), store: given(&self.store), inspect: false }
    }

    fn file(&self) -> Option<PathBuf> {
        let usual = Path::new(USUAL_FILE);
        given(&self.config).map(PathBuf::from).or_else(|| usual.is_file().then(|| usual.to_owned()))
    }

    fn load(&self, keys: Keys) -> Result<Config, String> {
        Config::load(&self.flags(), keys, &Inputs::default())
    }
}

/// Treats an empty value as unset, since Compose passes a variable that it lacks as an empty one.
fn given(value: &Option<String>) -> Option<String> {
    value.clone().filter(|value| !value.is_empty())
}

/// Runs the `responses-bridge` command.
pub fn main() -> ExitCode {
    match run_on_runtime(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            writeln!(std::io::stderr(), "error: {cause}").ok();
            ExitCode::FAILURE
        }
    }
}

fn run_on_runtime(command: Command) -> Result<(), String> {
    // By default one thread does all the proxying: a sidecar's load fits, and hops between threads would double its cost.
    let runtime = runtime(&mut Builder::new_current_thread())?;
    let outcome = runtime.block_on(run(command));
    runtime.shutdown_background();
    crate::observe::flush_log();
    outcome
}

fn runtime(builder: &mut Builder) -> Result<Runtime, String> {
    // Schemas are compiled and checked on other threads, by recursion as deep as their limits allow.
    builder.thread_stack_size(32 << 20).enable_all().build().map_err(|cause| cause.to_string())
}

async fn run(command: Command) -> Result<(), String> {
    match command {
        Command::Demo { once, listen } => demo::run(once, given(&listen)).await,
        Command::Init { config } => init::run(given(&config).as_deref().unwrap_or(USUAL_FILE).as_ref()).await,
        Command::Serve { setup, inspect } => serve::run(Flags { inspect, ..setup.flags() }).await,
        Command::Check { setup, live, probe } => check::run(setup.load(Keys::Read)?, live, probe).await,
        Command::Explain { setup, tenant, request } => explain::run(setup.load(Keys::Skip)?, &tenant, &request).await,
        Command::Health(setup) => health::run(&setup).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
            // For bash, clap_complete 4.6 spells a name with a hyphen in two ways, and so completes no subcommand's flags.
            print(String::from_utf8_lossy(&script).replace("responses__subcmd__bridge", "responses__bridge"));
            Ok(())
        }
        Command::Schema => {
            print(crate::config::json_schema());
            Ok(())
        }
    }
}

/// Prints a line. Unlike `println!`, this does not panic when the reader has closed the pipe.
fn print(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}
