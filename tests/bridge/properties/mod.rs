//! Seeded properties, each through the real binary.

mod arguments;
mod key_rewrites;
mod streams;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::{FRONTS, Rig};

/// Runs `property` on the same cases every time, through each front end.
fn check<S: Strategy>(cases: u32, strategy: S, property: impl AsyncFn(&Rig, S::Value)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let setup = crate::rig::Setup { top: "[store]\nurl = 'memory:'", ..Default::default() };
    let mut rig = runtime.block_on(Rig::with(setup));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1024),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    for front in FRONTS {
        rig.use_front(front);
        let outcome = TestRunner::new(config.clone()).run(&strategy, |value| {
            runtime.block_on(property(&rig, value));
            Ok(())
        });
        outcome.unwrap();
    }
}
