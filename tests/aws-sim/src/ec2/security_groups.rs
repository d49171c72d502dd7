//! Security groups, apart from their rules.

use std::collections::BTreeSet;

use super::filter::{Field, Filtered, Filters, each, one};
use super::lookup::{GROUP, VPC};
use super::{done, rules, tags};
use crate::request::Request;
use crate::state::{Account, Phase, Rule, SecurityGroup, Source, Tags};
use crate::wire::{Page, Params, Result, Xml, ensure};

impl Filtered for SecurityGroup {
    const TAGS: Option<fn(&Self) -> &Tags> = Some(|it| &it.tags);

    fn field(name: &str) -> Option<Field<Self>> {
        Some(match name {
            "group-id" => |it| one(&it.id),
            "group-name" => |it| one(&it.name),
            "description" => |it| one(&it.description),
            "vpc-id" => |it| one(&it.vpc_id),
            "ip-permission.protocol" => |it| each(it.ingress.iter().map(|rule| &rule.protocol)),
            "ip-permission.group-id" => |it| each(named_groups(it)),
            _ => return None,
        })
    }
}

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 5..=1000)?;
    let (ids, filters) = (params.texts::<BTreeSet<_>>("GroupId")?, Filters::read(params)?);
    let compatible = ids.is_empty() || page.size.is_none();
    ensure!(compatible, "InvalidParameterCombination", "Group IDs cannot be used with MaxResults");
    let aws = &*request.admit()?;
    Ok(page.write("securityGroupInfo", filters.apply(GROUP.select(aws, &aws.security_groups, &ids)?), |group| {
        let has_ipv6 = aws.vpcs.get(&group.vpc_id).is_some_and(|vpc| vpc.ipv6_cidr.is_some());
        let egress: Vec<_> =
            ["0.0.0.0/0"].into_iter().chain(has_ipv6.then_some("::/0")).map(Rule::all_traffic).collect();
        (Xml::new().text("groupId", &group.id))
            .text("groupName", &group.name)
            .text("groupDescription", &group.description)
            .text("vpcId", &group.vpc_id)
            .text("ownerId", &aws.id)
            .items("ipPermissions", rules::write(aws, &group.ingress))
            .items("ipPermissionsEgress", rules::write(aws, &egress))
            .and(tags::write(&group.tags))
    }))
}

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let quota = request.settings.quotas.security_groups;
    let (name, description, vpc) = (params.text("GroupName")?, params.text("GroupDescription")?, params.text("VpcId")?);
    let tags = tags::read_specification(params, "security-group")?;
    let aws = request.on(&vpc).creating("security-group/*", &tags).admit()?;
    check_text("name", &name)?;
    check_text("description", &description)?;
    ensure!(!name.starts_with("sg-"), "InvalidParameterValue", "Group names may not be in the format sg-*");
    VPC.get(aws, &aws.vpcs, &vpc)?;
    let taken = aws.security_groups.values().any(|group| group.vpc_id == vpc && group.name.eq_ignore_ascii_case(&name));
    ensure!(!taken, "InvalidGroup.Duplicate", "The security group '{name}' already exists for VPC '{vpc}'");
    let has_room = aws.security_groups.len() < quota;
    ensure!(has_room, "SecurityGroupLimitExceeded", "The maximum number of security groups has been reached.");
    let id = aws.add_security_group(&vpc, &name);
    let reply = done().text("groupId", &id).and(tags::write(&tags));
    aws.security_groups.entry(id).and_modify(|group| (group.description, group.tags) = (description, tags));
    Ok(reply)
}

pub(super) fn delete(params: &Params, request: Request) -> Result<Xml> {
    let id = params.text("GroupId")?;
    let aws = request.on(&id).admit()?;
    let group = GROUP.get(aws, &aws.security_groups, &id)?;
    ensure!(group.name != "default", "CannotDelete", "the default group {id} cannot be deleted by a user");
    let in_use = aws.timeline.is(Phase::Held, &id)
        || aws.all_interfaces().any(|interface| interface.security_groups.contains(&id))
        || aws.classic_balancers.values().any(|balancer| balancer.security_groups.contains(&id))
        || aws.network_balancers.values().any(|balancer| balancer.security_groups.contains(&id))
        || aws.security_groups.values().any(|other| other.id != id && named_groups(other).any(|named| *named == id));
    ensure!(!in_use, "DependencyViolation", "resource {id} has a dependent object");
    aws.security_groups.remove(&id);
    Ok(done().text("groupId", id))
}

fn named_groups(group: &SecurityGroup) -> impl Iterator<Item = &String> {
    group.ingress.iter().filter_map(|rule| if let Source::Group(id) = &rule.source { Some(id) } else { None })
}

/// The rule for names, descriptions and rules' descriptions.
pub(super) fn check_text(what: &str, text: &str) -> Result<()> {
    let valid =
        text.len() <= 255 && text.chars().all(|it| it.is_ascii_alphanumeric() || " ._-:/()#,@[]+=&;{}!$*".contains(it));
    ensure!(valid, "InvalidParameterValue", "Invalid {what}: it is too long or has a character that is not allowed");
    Ok(())
}

pub(super) fn write_references(aws: &Account, ids: &BTreeSet<String>) -> Xml {
    let name = |id| aws.security_groups.get(id).map(|group| &group.name);
    Xml::new().items("groupSet", ids.iter().map(|id| Xml::new().text("groupId", id).optional("groupName", name(id))))
}
