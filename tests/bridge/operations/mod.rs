//! What an operator relies on.

mod bounds;
mod damage;
mod default_store;
mod deleting;
mod durability;
mod every_route;
mod failovers;
mod fairness;
mod faults;
mod formats;
mod limits;
mod old_people;
mod old_threads;
mod replicas;
mod shutdown;
mod telemetry;
mod tenants;
mod tls;
