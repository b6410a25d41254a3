//! `--probe` for a server that speaks one of OpenAI's APIs: real turns, and a search for the settings with which they pass.
//!
//! A setting is named only after the failed turn has passed with it. It then stays in force for the later turns.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::remedy::Remedy;
use super::trial::{TRIALS, Trial};
use super::turn::{self, Answer};
use crate::catalog::Model;
use crate::cli::print;
use crate::config::{Config, StoreLocation};
use crate::engine::Engine;
use crate::model::{Error, ErrorKind};
use crate::store::OldFormat;
use crate::vendors::BackendSettings;

/// Runs the trials on one model, and prints each result. `config` is changed to suit them.
pub(super) async fn run(config: &mut Config, model: &Model) -> Result<(), Error> {
    isolate(config);
    let engine = Engine::new(config, OldFormat::Refuse, None).map_err(Error::internal)?;
    let mut probe = Probe { config, model, engine, last_passed: None, settings: IndexMap::new(), failures: 0 };
    let outcome = probe.run_trials().await;
    // Another model may share the backend, and must start from its configured settings.
    probe.backend()?.dialect = model.vendor.dialect.clone();

    if !probe.settings.is_empty() {
        print(format_args!("  Set these in [backends.{}]:", model.vendor.name));
    }
    for (name, value) in &probe.settings {
        print(format_args!("    {name} = {value}"));
    }
    outcome?;
    match probe.failures {
        0 => Ok(()),
        count => Err(Error::vendor(ErrorKind::VendorFailed, format!("{count} of the probe's turns failed"))),
    }
}

/// Keeps the probe out of the real store, and keeps fallbacks and the application's own prompt out of its results.
fn isolate(config: &mut Config) {
    config.store.location = StoreLocation::Memory;
    config.tenants.clear();
    for model in config.models.values_mut() {
        model.fallbacks.clear();
        model.instructions.clear();
        model.client_tools.clear();
    }
}

struct Probe<'a> {
    config: &'a mut Config,
    model: &'a Model,
    /// Its store has the turns so far.
    engine: Engine,
    /// The answer of the trial before, if that passed.
    last_passed: Option<Answer>,
    /// The settings that have helped, with their values as TOML.
    settings: IndexMap<&'static str, String>,
    failures: usize,
}

impl Probe<'_> {
    async fn run_trials(&mut self) -> Result<(), Error> {
        for (index, trial) in TRIALS.iter().enumerate() {
            let previous = self.last_passed.take();
            let Some(request) = (trial.request)(previous.as_ref()) else {
                print(format_args!("  {}: not tried", trial.name));
                continue;
            };
            let finding = self.run_trial(trial, &request).await?;
            print(format_args!("  {}: {finding}", trial.name));
            // What fails the plainest turn would fail them all.
            if index == 0 && self.last_passed.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Runs one trial, looks for a remedy if it needs one, and says how it went.
    async fn run_trial(&mut self, trial: &Trial, request: &Value) -> Result<String, Error> {
        let first = self.attempt(trial, request).await;
        let finding = match &first {
            Ok(answer) if answer.corrections == 0 => "yes".to_owned(),
            Ok(answer) => format!("yes, but only after {} correction(s)", answer.corrections),
            Err(error) => format!("no: {error}"),
        };
        self.failures += usize::from(first.is_err());
        let remedies: Vec<Remedy> = trial.remedies.iter().copied().filter(|remedy| may_help(*remedy, &first)).collect();
        self.last_passed = first.ok();

        for remedy in remedies {
            if let Some(line) = self.try_remedy(remedy, trial, request).await? {
                return Ok(format!("{finding}\n    It passes with {line}"));
            }
        }
        Ok(finding)
    }

    /// Repeats a trial with one more setting. If it then passes, keeps the setting and returns it as a line of TOML.
    async fn try_remedy(&mut self, remedy: Remedy, trial: &Trial, request: &Value) -> Result<Option<String>, Error> {
        let backend = self.backend()?;
        let earlier = backend.dialect.clone();
        if !backend.kind.own_settings.contains(&remedy.setting()) {
            return Ok(None);
        }
        let Some(value) = remedy.apply(&mut backend.dialect) else { return Ok(None) };
        match self.attempt(trial, request).await {
            Ok(answer) if answer.corrections == 0 => {
                let line = format!("{} = {value}", remedy.setting());
                self.settings.insert(remedy.setting(), value);
                self.last_passed = Some(answer);
                Ok(Some(line))
            }
            _ => {
                self.backend()?.dialect = earlier;
                Ok(None)
            }
        }
    }

    async fn attempt(&self, trial: &Trial, request: &Value) -> Result<Answer, Error> {
        let engine = Arc::new(self.engine.reconfigured(self.config).map_err(Error::internal)?);
        let answer = turn::run(engine, &self.model.name, request.clone()).await?;
        trial.expected.check(&answer, self.model.missing_call_hint())?;
        Ok(answer)
    }

    fn backend(&mut self) -> Result<&mut BackendSettings, Error> {
        self.config.backends.get_mut(&self.model.vendor.name).ok_or_else(|| Error::internal("a backend is missing"))
    }
}

/// Whether a remedy could explain this outcome. A turn that failed by chance would pass with any setting.
fn may_help(remedy: Remedy, outcome: &Result<Answer, Error>) -> bool {
    let is_emulation = matches!(remedy, Remedy::Emulate(_));
    match outcome {
        Ok(answer) => is_emulation && answer.corrections > 0,
        Err(error) if error.kind == ErrorKind::ConstraintViolated => is_emulation,
        // A chat template that refuses a history may do so with a 500.
        Err(error) => matches!(error.kind, ErrorKind::VendorRefused | ErrorKind::VendorFailed),
    }
}
