//! Classic load balancers, their subnets and their security groups.

use std::collections::{BTreeMap, BTreeSet};

use super::{edit, instances, listeners, unknown};
use crate::balancing::{self, INVALID_CONFIGURATION, tags};
use crate::request::Request;
use crate::state::{Account, ClassicAttributes, ClassicBalancer, ClassicHealthCheck};
use crate::wire::{Page, Params, Result, Xml, ensure};

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let quotas = &request.settings.quotas;
    let (name, scheme) = (balancing::read_name(params, "LoadBalancerName")?, balancing::read_scheme(params)?);
    let (listeners, tags) = (listeners::read(params)?, tags::read(params)?);
    let subnets: BTreeSet<_> = params.nonempty_texts("Subnets")?;
    let mut security_groups: BTreeSet<_> = params.texts("SecurityGroups")?;
    let aws = request.creating(&format!("loadbalancer/{name}"), &tags).admit()?;

    let vpc_id = balancing::check_subnets(aws, &subnets, &scheme)?;
    subnets.iter().try_for_each(|id| check_size(aws, id))?;
    if security_groups.is_empty() {
        let default = aws.security_groups.values().find(|group| group.vpc_id == vpc_id && group.name == "default");
        security_groups.extend(default.map(|group| group.id.clone()));
    }
    balancing::check_security_groups(aws, &security_groups, &vpc_id, quotas.groups_per_balancer)?;
    let prefix = if scheme == "internal" { "internal-" } else { "" };
    let number = aws.next_number() % 1_000_000_000;
    let mut balancer = ClassicBalancer {
        dns_name: format!("{prefix}{name}-{number}.{}.elb.{}", aws.region, aws.dns_suffix()),
        name: name.clone(),
        scheme,
        vpc_id,
        subnets,
        security_groups,
        listeners: BTreeMap::new(),
        instances: BTreeSet::new(),
        health_check: ClassicHealthCheck {
            target: format!("TCP:{}", listeners[0].1.instance_port),
            interval: 30,
            timeout: 5,
            healthy_threshold: 10,
            unhealthy_threshold: 2,
        },
        attributes: ClassicAttributes::default(),
        policies: BTreeMap::new(),
        backend_policies: BTreeMap::new(),
        tags,
    };
    listeners::add(aws, &mut balancer, listeners, quotas)?;

    if let Some(existing) = aws.classic_balancers.get(&name) {
        ensure!(
            same_settings(existing, &balancer),
            "DuplicateLoadBalancerName",
            "Load Balancer named {name} already exists and it is configured with different parameters."
        );
        return Ok(Xml::new().text("DNSName", &existing.dns_name));
    }
    let has_room = aws.classic_balancers.len() < quotas.classic_balancers;
    ensure!(has_room, "TooManyLoadBalancers", "Exceeded quota of account {}", aws.id);
    aws.timeline.born(&name);
    Ok(Xml::new().text("DNSName", &aws.classic_balancers.entry(name).or_insert(balancer).dns_name))
}

fn same_settings(a: &ClassicBalancer, b: &ClassicBalancer) -> bool {
    (&a.scheme, &a.subnets, &a.security_groups) == (&b.scheme, &b.subnets, &b.security_groups)
        && a.listeners.keys().eq(b.listeners.keys())
        && a.listeners.values().zip(b.listeners.values()).all(|(a, b)| listeners::same(a, b))
}

pub(super) fn delete(params: &Params, request: Request) -> Result<Xml> {
    let (name, linger) = (params.text("LoadBalancerName")?, request.settings.linger);
    let aws = request.on(&name).admit()?;
    if let Some(balancer) = aws.classic_balancers.remove(&name) {
        balancing::hold(aws, &balancer.security_groups, linger);
    }
    Ok(Xml::new())
}

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    let names: BTreeSet<_> = params.texts("LoadBalancerNames")?;
    names.iter().try_for_each(|name| balancing::check_name(name))?;
    let page = Page::elb(params, &request)?.whole_if(!names.is_empty());
    let aws = &*request.admit()?;
    let found = balancing::select(&aws.classic_balancers, &names, |it| aws.timeline.shows(&it.name), unknown)?;
    Ok(page.write("LoadBalancerDescriptions", found, |balancer| write(aws, balancer)))
}

pub(super) fn attach_subnets(params: &Params, request: Request) -> Result<Xml> {
    let added: BTreeSet<_> = params.nonempty_texts("Subnets")?;
    edit(params, request, |aws, balancer| {
        balancing::check_subnets(aws, balancer.subnets.union(&added), &balancer.scheme)?;
        added.difference(&balancer.subnets).try_for_each(|id| check_size(aws, id))?;
        balancer.subnets.extend(added);
        Ok(Xml::new().strings("Subnets", &balancer.subnets))
    })
}

pub(super) fn detach_subnets(params: &Params, request: Request) -> Result<Xml> {
    let removed: BTreeSet<_> = params.nonempty_texts("Subnets")?;
    edit(params, request, |_, balancer| {
        balancer.subnets.retain(|id| !removed.contains(id));
        ensure!(!balancer.subnets.is_empty(), INVALID_CONFIGURATION, "A load balancer must keep one subnet");
        Ok(Xml::new().strings("Subnets", &balancer.subnets))
    })
}

pub(super) fn apply_security_groups(params: &Params, request: Request) -> Result<Xml> {
    let (groups, quota) = (params.nonempty_texts("SecurityGroups")?, request.settings.quotas.groups_per_balancer);
    edit(params, request, |aws, balancer| {
        balancing::check_security_groups(aws, &groups, &balancer.vpc_id, quota)?;
        balancer.security_groups = groups;
        Ok(Xml::new().strings("SecurityGroups", &balancer.security_groups))
    })
}

fn check_size(aws: &Account, subnet: &str) -> Result<()> {
    ensure!(aws.subnets[subnet].cidr.prefix_len() <= 27, "InvalidSubnet", "{subnet} is smaller than a /27");
    balancing::check_free_addresses(aws, subnet)
}

fn write(aws: &Account, balancer: &ClassicBalancer) -> Xml {
    let zones = balancer.subnets.iter().filter_map(|id| aws.subnets.get(id)).map(|subnet| &subnet.zone);
    let backends = (balancer.backend_policies.iter())
        .map(|(port, policies)| Xml::new().text("InstancePort", port).strings("PolicyNames", policies));
    let source = balancer.security_groups.first().and_then(|id| aws.security_groups.get(id));
    let source = Xml::new().text("OwnerAlias", &aws.id).optional("GroupName", source.map(|group| &group.name));
    (Xml::new().text("LoadBalancerName", &balancer.name))
        .text("DNSName", &balancer.dns_name)
        .text("Scheme", &balancer.scheme)
        .text("VPCId", &balancer.vpc_id)
        .strings("Subnets", &balancer.subnets)
        .strings("AvailabilityZones", zones)
        .strings("SecurityGroups", &balancer.security_groups)
        .child("SourceSecurityGroup", source)
        .members("ListenerDescriptions", balancer.listeners.iter().map(listeners::write))
        .members("BackendServerDescriptions", backends)
        .child("Policies", Xml::new().strings("OtherPolicies", balancer.policies.keys()))
        .and(instances::write(balancer))
        .and(instances::write_health_check(&balancer.health_check))
}
