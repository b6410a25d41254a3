//! Puts a changed configuration in force, on SIGHUP or when one of its files changes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::signals::Hangups;
use super::state::State;
use crate::config::{Config, Flags, Inputs, Keys, StoreSettings};
use crate::store::OwnerFile;

pub(crate) struct Reloader {
    flags: Flags,
    /// The files of the last load, whether it worked or not.
    inputs: Inputs,
    hangups: Hangups,
    at_start: RestartSettings,
}

/// The settings that only a restart changes.
#[derive(Clone, PartialEq)]
struct RestartSettings {
    listen: SocketAddr,
    admin_listen: Option<SocketAddr>,
    workers: usize,
    store: StoreSettings,
}

impl Reloader {
    pub(crate) fn load(flags: Flags) -> Result<(Config, Self), String> {
        let hangups = Hangups::listen()?;
        let inputs = Inputs::default();
        let config = Config::load(&flags, Keys::Read, &inputs)?;
        let at_start = RestartSettings::of(&config);
        Ok((config, Self { flags, inputs, hangups, at_start }))
    }

    /// `address` is where the bridge listens, with the port that it was given.
    pub(super) async fn watch(mut self, state: Arc<State>, address: SocketAddr) {
        let mut last_seen = self.inputs.clone();
        loop {
            tokio::select! {
                () = self.hangups.next() => {}
                () = tokio::time::sleep(POLL_INTERVAL) => {
                    let inputs = self.inputs.clone();
                    let Ok(now) = spawn_blocking(move || inputs.reread()).await else { continue };
                    // A file that is still being written differs from one look to the next.
                    let has_settled = std::mem::replace(&mut last_seen, now) == last_seen;
                    if !has_settled || last_seen == self.inputs {
                        continue;
                    }
                }
            }
            let flags = self.flags.clone();
            let at_start = self.at_start.clone();
            let state = state.clone();
            let load = move || {
                let inputs = Inputs::default();
                if let Err(cause) = reload(&flags, &at_start, &inputs, &state, address) {
                    tracing::error!(cause, "reload failed; the old settings keep serving");
                }
                inputs
            };
            self.inputs = spawn_blocking(load).await.unwrap_or(self.inputs);
        }
    }
}

fn reload(
    flags: &Flags,
    at_start: &RestartSettings,
    inputs: &Inputs,
    state: &State,
    address: SocketAddr,
) -> Result<(), String> {
    let mut config = Config::load(flags, Keys::Read, inputs)?;
    let needs_restart = RestartSettings::of(&config) != *at_start;
    // Whether keys are needed depends on where the bridge really listens.
    config.listen = at_start.listen;
    config.check_access()?;
    state.reconfigure(&config)?;
    if let Err(cause) = record_owner(&config, &at_start.store, address) {
        tracing::warn!("store: {cause}");
    }
    if needs_restart {
        tracing::warn!("listen, admin_listen, workers and store change only with a restart");
    }
    tracing::info!(models = config.models.len(), "reloaded");
    Ok(())
}

/// Lets the bridge's successor be recognised by a key that this reload has brought.
fn record_owner(config: &Config, store: &StoreSettings, address: SocketAddr) -> Result<(), String> {
    OwnerFile::lock(&store.location)?.map_or(Ok(()), |owner| owner.renew(config, address))
}

impl RestartSettings {
    fn of(config: &Config) -> Self {
        Self {
            listen: config.listen,
            admin_listen: config.admin_listen,
            workers: config.workers,
            store: config.store.clone(),
        }
    }
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
