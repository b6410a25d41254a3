//! Counts a client's connection against the limits of the process and of the tenant that uses it.

use std::sync::Mutex;

use super::Caller;
use crate::model::{Error, Tenant};
use crate::quota::Share;
use crate::sync::lock;

/// Lasts as long as the socket, also after that has become a WebSocket.
pub(super) struct ConnectionPermit {
    _of_listener: Share,
    /// The tenant of the latest request. Behind a reverse proxy, tenants take turns on one connection.
    of_tenant: Mutex<Option<(Tenant, Share)>>,
}

impl ConnectionPermit {
    pub(super) fn new(of_listener: Share) -> Self {
        Self { _of_listener: of_listener, of_tenant: Mutex::new(None) }
    }

    /// Fails if the caller's tenant has its whole share of the connections already.
    pub(super) fn assign_to(&self, caller: &Caller) -> Result<(), Error> {
        let mut held = lock(&self.of_tenant);
        if held.as_ref().is_none_or(|(tenant, _)| tenant != caller.tenant()) {
            *held = None;
            *held = Some((caller.tenant().clone(), caller.admit_connection()?));
        }
        Ok(())
    }
}
