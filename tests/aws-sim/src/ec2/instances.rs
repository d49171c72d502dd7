//! Instances.

use std::collections::BTreeSet;

use super::filter::{Field, Filtered, Filters, each, one};
use super::lookup::INSTANCE;
use super::{done, health, interfaces, security_groups, tags};
use crate::request::Request;
use crate::state::{Account, HostnameType, Instance, InstanceState, NetworkInterface, Tags};
use crate::wire::{Page, Params, Result, Xml, ensure, timestamp};

impl Filtered for Instance {
    const TAGS: Option<fn(&Self) -> &Tags> = Some(|it| &it.tags);

    fn field(name: &str) -> Option<Field<Self>> {
        Some(match name {
            "instance-id" => |it| one(&it.id),
            "instance-type" => |it| one(&it.instance_type),
            "instance-state-name" => |it| one(it.state.name()),
            "availability-zone" => |it| one(&it.zone),
            "private-dns-name" => |it| one(&it.private_dns_name),
            "private-ip-address" => |it| each(it.private_ip()),
            "vpc-id" => |it| each(it.primary_interface().map(|it| &it.vpc_id)),
            "subnet-id" => |it| each(it.primary_interface().map(|it| &it.subnet_id)),
            "instance.group-id" => |it| each(it.primary_interface().iter().flat_map(|it| &it.security_groups)),
            "operator.managed" => |it| one(it.managed),
            "network-interface.network-interface-id" => |it| each(it.interfaces.iter().map(|it| &it.id)),
            "network-interface.addresses.private-ip-address" => {
                |it| each(it.interfaces.iter().flat_map(|it| &it.private_ips))
            }
            "network-interface.ipv6-addresses.ipv6-address" => {
                |it| each(it.interfaces.iter().flat_map(|it| &it.ipv6_addresses))
            }
            _ => return None,
        })
    }
}

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 5..=1000)?;
    let ids = read_ids(params, &page)?;
    let filters = Filters::<Instance>::read(params)?;
    let with_managed = params.flag("IncludeManagedResources")? || !ids.is_empty();
    let aws = &*request.admit()?;
    let candidates = match filters.literals("instance-id") {
        // Spares a large account a scan.
        Some(wanted) if ids.is_empty() => {
            wanted.iter().filter(|id| aws.timeline.shows(id)).filter_map(|id| aws.instances.get_key_value(id)).collect()
        }
        _ => INSTANCE.select(aws, &aws.instances, &ids)?,
    };
    let found = filters.apply(candidates).filter(|(_, instance)| with_managed || !instance.managed);
    Ok(page.write("reservationSet", found, |instance| {
        (Xml::new().text("reservationId", instance.id.replacen('i', "r", 1)))
            .text("ownerId", &aws.id)
            .items("instancesSet", [write(aws, instance)])
    }))
}

pub(super) fn describe_topology(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 1..=100)?;
    let ids = read_ids(params, &page)?;
    ensure!(ids.len() <= 100, "InvalidParameterValue", "A call takes at most 100 instance IDs");
    let page = page.by_default(if ids.is_empty() { 20 } else { 100 });
    let aws = &*request.admit()?;
    let found = INSTANCE.select(aws, &aws.instances, &ids)?.into_iter().filter(|(_, it)| !it.topology.is_empty());
    Ok(page.write("instanceSet", found, |instance| {
        let nodes = instance.topology.iter().filter(|_| instance.state == InstanceState::Running);
        (Xml::new().text("instanceId", &instance.id))
            .text("instanceType", &instance.instance_type)
            .items("networkNodeSet", nodes.map(Xml::of))
            .text("availabilityZone", &instance.zone)
            .optional("zoneId", aws.zones.get(&instance.zone).map(|zone| &zone.id))
    }))
}

pub(super) fn modify_attribute(params: &Params, request: Request) -> Result<Xml> {
    let (id, check) = (params.text("InstanceId")?, params.required("SourceDestCheck.Value")?);
    let aws = request.on(&id).admit()?;
    sole_interface(aws, &id)?;
    aws.instance_mut(&id).interfaces[0].source_dest_check = check;
    Ok(done())
}

/// An instance's ID stands for its interface only if it has exactly one.
pub(super) fn sole_interface<'a>(aws: &'a Account, id: &str) -> Result<&'a NetworkInterface> {
    let interfaces = &INSTANCE.get(aws, &aws.instances, id)?.interfaces;
    ensure!(!interfaces.is_empty(), "IncorrectInstanceState", "The instance '{id}' is not in a valid state");
    ensure!(
        interfaces.len() == 1,
        "InvalidInstanceID",
        "There are multiple interfaces attached to instance '{id}'. Specify an interface ID instead."
    );
    Ok(&interfaces[0])
}

pub(super) fn read_ids(params: &Params, page: &Page) -> Result<BTreeSet<String>> {
    let ids: BTreeSet<_> = params.texts("InstanceId")?;
    let compatible = ids.is_empty() || page.size.is_none();
    ensure!(compatible, "InvalidParameterCombination", "Instance IDs cannot be used with MaxResults");
    Ok(ids)
}

pub(super) fn write_state(instance: &Instance) -> Xml {
    let (state, code) = instance.state.name_and_code();
    Xml::new().child("instanceState", Xml::new().text("code", code).text("name", state))
}

fn write(aws: &Account, instance: &Instance) -> Xml {
    let hostname_type = match instance.hostname_type {
        HostnameType::IpName => "ip-name",
        HostnameType::ResourceName => "resource-name",
    };
    let placed = instance.primary_interface().map(|primary| {
        (Xml::new().text("subnetId", &primary.subnet_id))
            .text("vpcId", &primary.vpc_id)
            .optional("privateIpAddress", instance.private_ip())
            .optional("ipv6Address", primary.ipv6_addresses.first())
            .text("sourceDestCheck", primary.source_dest_check)
            .and(security_groups::write_references(aws, &primary.security_groups))
    });
    // EC2 promises no order, so the primary interface comes last, where a careless client will not look.
    let interfaces = instance.interfaces.iter().rev().map(|it| interfaces::write(aws, it, None));
    (Xml::new().text("instanceId", &instance.id))
        .text("instanceType", &instance.instance_type)
        .and(write_state(instance))
        .optional("instanceLifecycle", instance.spot.as_ref().map(|_| "spot"))
        .optional("spotInstanceRequestId", instance.spot.as_ref().map(|_| health::spot_request_id(&instance.id)))
        .text("launchTime", timestamp(instance.launch_time))
        .child("placement", Xml::new().text("availabilityZone", &instance.zone))
        .text("privateDnsName", &instance.private_dns_name)
        .child("privateDnsNameOptions", Xml::new().text("hostnameType", hostname_type))
        .text("dnsName", &instance.public_dns_name)
        .optional("ipAddress", instance.public_ip)
        .and(placed)
        .items("networkInterfaceSet", interfaces)
        .child("operator", Xml::new().text("managed", instance.managed))
        .and(tags::write(&instance.tags))
}
