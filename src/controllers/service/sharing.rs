//! Security groups that several Services use, whose node rule must stay until the last has let go.
//!
//! A Service is in the store before it is synced. So one that revokes a shared rule either sees the newcomer and
//! keeps the rule, or holds the gate, which the newcomer passes before it reads the rule.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::memory::Memory;
use super::{Controller, Halt};
use crate::k8s::service::Service;
use crate::lb::apply::Applied;
use crate::lb::backends::Backends;
use crate::lb::plan::{Peers, Plan, Situation};
use crate::lb::policy::{Identity, Kind};
use crate::lb::seen::Seen;

#[derive(Default)]
pub struct Sharing {
    gate: tokio::sync::Mutex<()>,
    /// By UID, the groups attached for Services whose edit has failed, and whose annotations thus do not tell.
    pinned: Mutex<HashMap<Box<str>, BTreeSet<String>>>,
}

impl Sharing {
    /// To be awaited before groups are read.
    pub async fn pass_gate(&self, identity: &Identity) {
        if identity.named_groups().next().is_some() {
            drop(self.gate.lock().await);
        }
    }

    pub fn pin(&self, service: &Service, groups: BTreeSet<String>) {
        self.pinned.lock().insert(service.uid.clone(), groups);
    }

    pub fn unpin(&self, service: &Service) {
        self.pinned.lock().remove(&service.uid);
    }
}

/// A plan, with the right to revoke shared rules if it does so.
pub struct Cleared<'a> {
    pub plan: Plan,
    _gate: Option<tokio::sync::MutexGuard<'a, ()>>,
}

impl Controller {
    pub(super) async fn plan(
        &self,
        service: &Service,
        identity: &Identity,
        (seen, backends): (&Seen, &Backends),
        decide: impl Fn(Situation) -> Plan,
    ) -> Cleared<'_> {
        let plan = || decide(Situation { policy: &self.account.policy, seen, backends, peers: &self.peers(service) });
        let first = plan();
        if !first.releases_shared_rule(seen.group_named(&identity.own_group_name).map(|own| own.id.as_str())) {
            return Cleared { plan: first, _gate: None };
        }
        let gate = self.sharing.gate.lock().await;
        Cleared { plan: plan(), _gate: Some(gate) }
    }

    pub(super) async fn apply(&self, memory: &mut Memory, plan: &Plan) -> Result<Applied, Halt> {
        let applied = self.account.apply(&memory.service.key, &plan.steps).await;
        if !plan.steps.is_empty() {
            memory.note_write();
        }
        Ok(applied?)
    }

    fn peers(&self, of: &Service) -> Peers {
        let (policy, mut peers) = (&self.account.policy, Peers::default());
        for peer in self.served().filter(|peer| peer.uid != of.uid) {
            if policy.kind(&peer.wish) == Kind::Classic {
                peers.add(&policy.identity(&peer));
            }
            if let Some(groups) = self.sharing.pinned.lock().get(&peer.uid) {
                peers.primary.extend(groups.iter().cloned());
                peers.attached.extend(groups.iter().cloned());
            }
        }
        peers
    }
}
