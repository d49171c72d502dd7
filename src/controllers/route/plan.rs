//! Which routes to delete and to create, given the tables and the Nodes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;

use crate::aws::{InstanceState, Route, RouteTable};
use crate::controllers::resolve::{Machine, Resolved};
use crate::k8s::node::Node;
use crate::machine::InstanceId;

/// A Node, with its instance if its providerID alone does not show that its routes are right.
pub struct Seen {
    pub node: Arc<Node>,
    pub instance: Option<Resolved>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Delete { table: String, route: Route },
    DisableSourceDestCheck(InstanceId),
    Create { table: String, destination: IpNet, target: InstanceId },
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Routes that no Node asks for. They go first, which frees their share of the quota.
    pub surplus: Vec<Step>,
    pub nodes: Vec<NodePlan>,
}

#[derive(Debug)]
pub struct NodePlan {
    pub node: Arc<Node>,
    /// In order. A destination is deleted before it is created.
    pub steps: Vec<Step>,
    /// Why some route cannot be had.
    pub faults: Vec<String>,
    /// It has a route, but a failed look-up keeps us from telling whether that is the right one.
    pub undecided: bool,
}

impl Seen {
    fn target(&self) -> Option<InstanceId> {
        self.node.instance_id().or_else(|| Some(self.instance.as_ref()?.as_ref().ok()?.instance()?.id.clone()))
    }
}

/// The routes of one table by destination.
pub struct Table<'a> {
    id: &'a str,
    routes: BTreeMap<IpNet, &'a Route>,
}

impl<'a> Table<'a> {
    pub fn new(table: &'a RouteTable) -> Self {
        Self { id: &table.id, routes: table.routes.iter().map(|route| (route.destination, route)).collect() }
    }

    fn leads(&self, destination: &IpNet, target: Option<&InstanceId>) -> bool {
        let route = self.routes.get(destination);
        target.is_some() && route.is_some_and(|route| !route.blackhole && route.instance.as_ref() == target)
    }

    fn delete(&self, route: &Route) -> Step {
        Step::Delete { table: self.id.to_owned(), route: route.clone() }
    }
}

/// A converged Node needs no look-up.
pub fn is_routed(node: &Node, tables: &[Table]) -> bool {
    let target = node.instance_id();
    tables.iter().all(|table| node.pod_cidrs.iter().all(|cidr| table.leads(cidr, target.as_ref())))
}

pub fn plan(tables: &[Table], nodes: &[Seen], cluster_cidrs: &[IpNet]) -> Plan {
    // Active routes to gateways, peerings and the like are someone else's wherever they lead.
    let is_ours = |route: &Route| {
        (route.blackhole || route.instance.is_some())
            && cluster_cidrs.iter().any(|all| all.contains(&route.destination))
    };
    let owners = owners(tables, nodes);
    let mut plan = Plan::default();
    let mut strays = HashSet::new();
    for table in tables {
        for route in table.routes.values().filter(|route| is_ours(route) && !owners.contains_key(&route.destination)) {
            plan.surplus.push(table.delete(route));
            strays.extend(route.instance.as_ref().filter(|_| !route.blackhole));
        }
    }
    for seen in nodes {
        let mut node = NodePlan { node: seen.node.clone(), steps: Vec::new(), faults: Vec::new(), undecided: false };
        if seen.node.pod_cidrs.is_empty() {
            if !seen.target().is_some_and(|target| strays.contains(&target)) {
                continue;
            }
            node.faults.push("the Node has no pod CIDR".into());
        }
        for cidr in &seen.node.pod_cidrs {
            match owners.get(cidr).filter(|owner| owner.name != seen.node.name) {
                Some(owner) => {
                    node.faults.push(format!("{cidr} is also the pod CIDR of Node {}; delete one", owner.name))
                }
                None => tables.iter().for_each(|table| node.route(seen, table, *cidr, is_ours)),
            }
        }
        plan.nodes.push(node);
    }
    plan
}

/// Of Nodes that share a pod CIDR, the one that has the route keeps it; else the newest one that runs gets it.
fn owners<'a>(tables: &[Table], nodes: &'a [Seen]) -> HashMap<IpNet, &'a Node> {
    let mut claims = Vec::new();
    for seen in nodes {
        let target = seen.target();
        let running = matches!(&seen.instance, Some(Ok(Machine::Instance(it))) if it.state == InstanceState::Running);
        for cidr in &seen.node.pod_cidrs {
            let routed = tables.iter().any(|table| table.leads(cidr, target.as_ref()));
            claims.push(((routed, running, seen.node.created), *cidr, &*seen.node));
        }
    }
    claims.sort_by_key(|(rank, ..)| *rank);
    claims.into_iter().map(|(_, cidr, node)| (cidr, node)).collect()
}

impl NodePlan {
    fn route(&mut self, seen: &Seen, table: &Table, destination: IpNet, is_ours: impl Fn(&Route) -> bool) {
        let target = seen.target();
        if table.leads(&destination, target.as_ref()) {
            return;
        }
        let existing = table.routes.get(&destination);
        let active = existing.filter(|route| !route.blackhole);
        if target.is_none() && active.is_some() {
            self.undecided = true;
            return;
        }
        if active.is_some_and(|route| !is_ours(route)) {
            return self.faults.push(format!(
                "{} has a route to {destination} that is not this controller's; remove it, or check --cluster-cidr",
                table.id
            ));
        }
        let usable = match &seen.instance {
            Some(Ok(Machine::Instance(instance))) if instance.state == InstanceState::Running => Ok(instance),
            Some(Ok(Machine::Instance(instance))) => {
                Err(format!("instance {} is {}", instance.id, instance.state.name()))
            }
            Some(Ok(Machine::Fargate(_))) => Err("a Fargate Node cannot be the target of a route".into()),
            Some(Err(error)) => Err(error.to_string()),
            None => Err("the instance was not looked up".into()),
        };
        // Outside the cluster CIDR, a blackhole goes only to make room.
        self.steps.extend(existing.filter(|route| usable.is_ok() || is_ours(route)).map(|route| table.delete(route)));
        match usable {
            Ok(instance) => {
                let disable = Step::DisableSourceDestCheck(instance.id.clone());
                if instance.source_dest_check && !self.steps.contains(&disable) {
                    self.steps.insert(0, disable);
                }
                self.steps.push(Step::Create { table: table.id.to_owned(), destination, target: instance.id.clone() });
            }
            Err(cause) => self.faults.push(format!("no route to {destination} in {}: {cause}", table.id)),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delete { table, route } => write!(f, "delete the route to {} in {table}", route.destination),
            Self::DisableSourceDestCheck(id) => write!(f, "turn off the source/destination check of {id}"),
            Self::Create { table, destination, target } => write!(f, "route {destination} to {target} in {table}"),
        }
    }
}
