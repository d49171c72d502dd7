//! What the listeners of a network load balancer have beyond their target groups, and the IP versions that they hear.

use std::collections::BTreeSet;

use super::{Applied, Planner};
use crate::lb::network::{Attached, Mapping, Network};
use crate::lb::spec::{Forward, LISTENER_KEYS, MOST_CERTIFICATES, NetworkSpec};
use crate::lb::step::{Handle, ListenerStep, NetworkStep, Step};

impl Planner<'_> {
    /// Takes the step that creates or changes a listener, if any, and sets what that call cannot. A certificate is
    /// served at every moment until it is no longer wished.
    pub(super) fn set_listener(&mut self, forward: &Forward, seen: Option<&Attached>, step: Option<NetworkStep>) {
        let (port, none) = (forward.listener.port, BTreeSet::new());
        let with_tls =
            seen.filter(|seen| seen.listener.certificate.is_some() && forward.listener.certificate.is_some());
        let present = with_tls.map_or(&none, |seen| &seen.more_certificates);
        let missing = &forward.more_certificates - present;
        let (mut surplus, recorded) = (present - &forward.more_certificates, self.seen.applied());
        // AWS does not let the default one go.
        surplus.retain(|arn| {
            recorded.has(&Applied::certificate(arn)) && forward.listener.certificate.as_ref() != Some(arn)
        });
        // Only as many go first as it takes to make room.
        let excess = (present.len() + missing.len()).saturating_sub(MOST_CERTIFICATES);
        let can_go_first = |arn: &String| with_tls.and_then(|seen| seen.listener.certificate.as_ref()) != Some(arn);
        let early = Vec::from_iter(surplus.extract_if(.., can_go_first).take(excess));

        let mut before = Vec::from_iter(early.into_iter().map(ListenerStep::RemoveCertificate));
        let mut after = Vec::new();
        let adding = missing.into_iter().map(ListenerStep::AddCertificate);
        if with_tls.is_some() { &mut before } else { &mut after }.extend(adding);
        after.extend(surplus.into_iter().map(ListenerStep::RemoveCertificate));
        before.into_iter().for_each(|step| self.on_listener(port, seen, step));
        step.into_iter().for_each(|step| self.on_network(step));
        after.into_iter().for_each(|step| self.on_listener(port, seen, step));

        let attributes = LISTENER_KEYS.differing(&forward.listener_attributes, seen.map(|seen| &seen.attributes));
        if !attributes.is_empty() {
            self.on_listener(port, seen, ListenerStep::SetAttributes(attributes));
        }
    }

    pub(super) fn on_listener(&mut self, port: u16, seen: Option<&Attached>, step: ListenerStep) {
        let listener =
            Handle { name: Handle::listener_name(&self.identity.name, port), arn: seen.map(|it| it.arn.clone()) };
        self.plan.steps.push(Step::Listener { listener, step });
    }

    pub(super) fn changes_address_type(&self, wished: &NetworkSpec) -> bool {
        let differs =
            |it: &Network| it.dual_stack != wished.dual_stack || (wished.needs_source_nat() && !it.source_nat);
        self.policy.provider.applies_every_edit && self.seen.network.as_ref().is_some_and(differs)
    }

    /// UDP goes to IPv6 targets on a dual-stack load balancer and to IPv4 targets on any other, so no such listener
    /// can live through the change. Gives the ports of those that had to go.
    pub(super) fn set_address_type(&mut self, wished: &NetworkSpec) -> BTreeSet<u16> {
        let Some(network) = &self.seen.network else { return BTreeSet::new() };
        let mut closed = BTreeSet::new();
        for (port, seen) in network.listeners.iter().filter(|_| network.dual_stack != wished.dual_stack) {
            if seen.listener.protocol.has_udp() || self.seen.group_behind(*port).is_some_and(|group| group.ipv6) {
                self.on_network(NetworkStep::DeleteListener { arn: seen.arn.clone(), port: *port });
                closed.insert(*port);
            }
        }
        self.on_network(if wished.needs_source_nat() {
            NetworkStep::EnableSourceNat(self.subnets_by_now(network))
        } else {
            NetworkStep::SetAddressType { dual_stack: wished.dual_stack }
        });
        closed
    }

    pub(super) fn subnets_by_now(&self, network: &Network) -> Vec<Mapping> {
        let planned = self.plan.steps.iter().rev().find_map(|step| match step {
            Step::Network { step: NetworkStep::SetSubnets { subnets, .. }, .. } => Some(subnets),
            _ => None,
        });
        planned.unwrap_or(&network.subnets).clone()
    }
}
