//! Tells this process's background jobs when any replica has stopped them. One search serves all of a tenant's jobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use tokio::sync::oneshot;

use super::{Key, Label, Scan, Store, StoreError};
use crate::model::{Tenant, TurnId};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct RunningJobs(Mutex<HashMap<Tenant, Jobs>>);

/// Each is found by the key of the row that would stop it. Those keys sort by the jobs' ages.
type Jobs = BTreeMap<Key, oneshot::Sender<()>>;

impl Store {
    /// Returns a channel that resolves once the job has a row with [`Label::stopped_jobs`].
    pub(crate) fn job_stop(&self, tenant: &Tenant, job: TurnId) -> oneshot::Receiver<()> {
        let (sender, stop) = oneshot::channel();
        lock(&self.shared.running_jobs.0).entry(tenant.clone()).or_default().insert(Key::job_failure(job), sender);
        stop
    }

    /// Reads nothing while no job is running.
    pub(crate) async fn follow_job_stops(&self) {
        for (tenant, oldest) in self.shared.running_jobs.oldest_of_each_tenant() {
            // A store that is unavailable is reported by the jobs' own writes.
            self.follow_stops_since(&tenant, oldest).await.ok();
        }
    }

    async fn follow_stops_since(&self, tenant: &Tenant, oldest: Key) -> Result<(), StoreError> {
        let mut scan = Scan::last(Label::stopped_jobs(), KEYS_AT_ONCE);
        loop {
            let stopped = self.keys(tenant, scan).await?;
            self.shared.running_jobs.stop(tenant, &stopped);
            scan.after = stopped.last().copied();
            if stopped.len() < KEYS_AT_ONCE || scan.after <= Some(oldest) {
                return Ok(());
            }
        }
    }
}

impl RunningJobs {
    /// Also forgets the jobs that have ended.
    fn oldest_of_each_tenant(&self) -> Vec<(Tenant, Key)> {
        let mut tenants = lock(&self.0);
        for jobs in tenants.values_mut() {
            jobs.retain(|_, sender| !sender.is_closed());
        }
        tenants.iter().filter_map(|(tenant, jobs)| Some((tenant.clone(), *jobs.keys().next()?))).collect()
    }

    fn stop(&self, tenant: &Tenant, stopped: &[Key]) {
        let mut tenants = lock(&self.0);
        let Some(jobs) = tenants.get_mut(tenant) else { return };
        for sender in stopped.iter().filter_map(|key| jobs.remove(key)) {
            sender.send(()).ok();
        }
    }
}

const KEYS_AT_ONCE: usize = 32;
