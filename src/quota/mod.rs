//! Counts what requests use, so that neither one request nor one tenant can exhaust the process.

pub(crate) mod memory;
mod pool;
mod rate;
mod spare;

pub(crate) use self::pool::{Allowance, Pool, Share};
pub(crate) use self::rate::Rate;
pub(crate) use self::spare::Spare;
