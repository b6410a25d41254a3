//! What an operator relies on.

mod bounds;
mod damage;
mod deleting;
mod every_route;
mod fairness;
mod faults;
mod formats;
mod limits;
mod old_threads;
mod replicas;
mod shutdown;
mod telemetry;
mod tenants;
mod tls;
