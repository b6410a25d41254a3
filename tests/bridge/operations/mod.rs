//! What an operator relies on.

mod damage;
mod faults;
mod formats;
mod limits;
mod replicas;
mod shutdown;
mod telemetry;
mod tenants;
mod tls;
