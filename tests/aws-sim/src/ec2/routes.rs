//! Route tables and their routes.

use std::collections::BTreeMap;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::filter::{Field, Filtered, Filters, each, one};
use super::lookup::TABLE;
use super::{done, instances, interfaces, tags};
use crate::request::Request;
use crate::state::{Account, InstanceState, RouteTable, RouteTarget, Tags};
use crate::wire::{Error, Page, Params, Result, Xml, ensure};

impl Filtered for RouteTable {
    const TAGS: Option<fn(&Self) -> &Tags> = Some(|it| &it.tags);

    fn field(name: &str) -> Option<Field<Self>> {
        Some(match name {
            "route-table-id" => |it| one(&it.id),
            "vpc-id" => |it| one(&it.vpc_id),
            "association.subnet-id" => |it| each(&it.subnets),
            _ => return None,
        })
    }
}

pub(super) fn describe_tables(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 5..=100)?;
    let (ids, filters) = (params.texts("RouteTableId")?, Filters::read(params)?);
    let aws = &*request.admit()?;
    let found = filters.apply(TABLE.select(aws, &aws.route_tables, &ids)?);
    Ok(page.write("routeTableSet", found, |table| write_table(aws, table)))
}

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let quota = request.settings.quotas.routes_per_table;
    let (id, destination, target) =
        (params.text("RouteTableId")?, read_destination(params)?.trunc(), Target::read(params)?);
    let aws = request.on(&id).admit()?;
    let table = TABLE.get(aws, &aws.route_tables, &id)?;
    let target = target.resolve(aws, table)?;
    let key = destination.to_string();
    ensure!(!table.routes.contains_key(&key), "RouteAlreadyExists", "The route identified by {key} already exists.");
    let inside_vpc =
        aws.vpcs.get(&table.vpc_id).is_some_and(|vpc| vpc.cidrs().any(|block| block.contains(&destination)));
    let is_subnet = aws.subnets.values().any(|subnet| {
        subnet.vpc_id == table.vpc_id
            && [Some(subnet.cidr.into()), subnet.ipv6_cidr.map(IpNet::V6)].contains(&Some(destination))
    });
    ensure!(
        !inside_vpc || is_subnet,
        "InvalidParameterValue",
        "The destination {key} lies within the VPC's range, but is not the CIDR of a subnet"
    );
    let in_family = table.routes.keys().filter(|other| other.contains(':') == key.contains(':')).count();
    ensure!(in_family < quota, "RouteLimitExceeded", "The maximum number of routes has been reached.");
    aws.timeline.born(&lag_key(&id, &key));
    routes_mut(aws, &id).insert(key, target);
    Ok(done())
}

pub(super) fn replace(params: &Params, request: Request) -> Result<Xml> {
    let (id, key, target) =
        (params.text("RouteTableId")?, read_destination(params)?.to_string(), Target::read(params)?);
    let aws = request.on(&id).admit()?;
    let table = TABLE.get(aws, &aws.route_tables, &id)?;
    let target = target.resolve(aws, table)?;
    ensure!(
        table.routes.contains_key(&key),
        "InvalidParameterValue",
        "There is no route defined for '{key}' in the route table."
    );
    routes_mut(aws, &id).insert(key, target);
    Ok(done())
}

pub(super) fn delete(params: &Params, request: Request) -> Result<Xml> {
    let (id, key) = (params.text("RouteTableId")?, read_destination(params)?.to_string());
    let aws = request.on(&id).admit()?;
    TABLE.get(aws, &aws.route_tables, &id)?;
    let existed = routes_mut(aws, &id).remove(&key).is_some();
    ensure!(existed, "InvalidRoute.NotFound", "no route with destination-cidr-block {key} in route table {id}");
    Ok(done())
}

fn routes_mut<'a>(aws: &'a mut Account, table: &str) -> &'a mut BTreeMap<String, RouteTarget> {
    &mut aws.route_tables.get_mut(table).expect("a table that was just found").routes
}

fn lag_key(table: &str, destination: &str) -> String {
    format!("{table} {destination}")
}

fn read_destination(params: &Params) -> Result<IpNet> {
    match (params.optional::<Ipv4Net>("DestinationCidrBlock")?, params.optional::<Ipv6Net>("DestinationIpv6CidrBlock")?)
    {
        (Some(cidr), None) => Ok(cidr.into()),
        (None, Some(cidr)) => Ok(cidr.into()),
        (None, None) => Err(params.missing("DestinationCidrBlock")),
        _ => Err(Error::new("InvalidParameterCombination", "A route has one destination")),
    }
}

enum Target {
    Instance(String),
    Interface(String),
}

impl Target {
    fn read(params: &Params) -> Result<Self> {
        match (params.optional_text("InstanceId"), params.optional_text("NetworkInterfaceId")) {
            (Some(id), None) => Ok(Self::Instance(id)),
            (None, Some(id)) => Ok(Self::Interface(id)),
            (None, None) => Err(params.missing("InstanceId")),
            _ => Err(Error::new("InvalidParameterCombination", "A route has one target")),
        }
    }

    fn resolve(self, aws: &Account, table: &RouteTable) -> Result<RouteTarget> {
        let (instance, interface_id) = match self {
            Self::Instance(id) => {
                let interface = instances::sole_interface(aws, &id)?;
                (&aws.instances[&id], interface.id.clone())
            }
            Self::Interface(id) => match interfaces::owner(aws, &id)? {
                Some(instance) => (instance, id),
                None => return Ok(RouteTarget::Gateway(id)),
            },
        };
        let (id, state) = (&instance.id, instance.state);
        ensure!(state == InstanceState::Running, "IncorrectInstanceState", "The instance '{id}' is {}", state.name());
        let same_vpc = instance.interfaces.iter().all(|interface| interface.vpc_id == table.vpc_id);
        ensure!(same_vpc, "InvalidParameterValue", "{} and {interface_id} belong to different networks", table.id);
        Ok(RouteTarget::Interface { instance_id: id.clone(), interface_id })
    }
}

fn write_table(aws: &Account, table: &RouteTable) -> Xml {
    let vpc = aws.vpcs.get(&table.vpc_id);
    let route =
        |destination: &str, target: &RouteTarget, origin| write_route(aws, destination, target).text("origin", origin);
    let local = (vpc.into_iter().flat_map(|vpc| vpc.cidrs()))
        .map(|cidr| route(&cidr.to_string(), &RouteTarget::Gateway("local".into()), "CreateRouteTable"));
    let created = (table.routes.iter())
        .filter(|(destination, _)| aws.timeline.shows(&lag_key(&table.id, destination)))
        .map(|(destination, target)| route(destination, target, "CreateRoute"));
    let propagated = (table.propagated.iter())
        .map(|(destination, id)| route(destination, &RouteTarget::Gateway(id.clone()), "EnableVgwRoutePropagation"));
    let main = vpc.filter(|vpc| vpc.main_route_table == table.id).map(|_| None);
    let associations = main.into_iter().chain(table.subnets.iter().map(Some)).map(|subnet| {
        (Xml::new().text("routeTableId", &table.id))
            .text("main", subnet.is_none())
            .optional("subnetId", subnet)
            .child("associationState", Xml::new().text("state", "associated"))
    });
    (Xml::new().text("routeTableId", &table.id))
        .text("vpcId", &table.vpc_id)
        .text("ownerId", &aws.id)
        .items("routeSet", local.chain(created).chain(propagated))
        .items("associationSet", associations)
        .and(tags::write(&table.tags))
}

fn write_route(aws: &Account, destination: &str, target: &RouteTarget) -> Xml {
    let destination_field = match destination {
        _ if destination.starts_with("pl-") => "destinationPrefixListId",
        _ if destination.contains(':') => "destinationIpv6CidrBlock",
        _ => "destinationCidrBlock",
    };
    let route = (Xml::new().text(destination_field, destination))
        .text("state", if aws.is_blackhole(target) { "blackhole" } else { "active" });
    match target {
        RouteTarget::Interface { instance_id, interface_id } => {
            let attached = aws.instances.get(instance_id).is_some_and(|instance| !instance.interfaces.is_empty());
            (route.optional("instanceId", attached.then_some(instance_id)))
                .optional("instanceOwnerId", attached.then_some(&aws.id))
                .text("networkInterfaceId", interface_id)
        }
        RouteTarget::Gateway(id) => {
            let field = match id.split('-').next() {
                Some("nat") => "natGatewayId",
                Some("tgw") => "transitGatewayId",
                Some("pcx") => "vpcPeeringConnectionId",
                Some("eigw") => "egressOnlyInternetGatewayId",
                Some("eni") => "networkInterfaceId",
                _ => "gatewayId",
            };
            route.text(field, id)
        }
    }
}
