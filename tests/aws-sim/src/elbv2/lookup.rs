//! Finds resources by ARN, with the errors for those that are malformed, unknown or not yet visible.

use crate::request::Request;
use crate::state::{Account, Listener, NetworkBalancer, Tags, TargetGroup};
use crate::wire::{Error, Params, Result, ensure};

pub(super) fn unknown_balancer(which: &str) -> Error {
    Error::new("LoadBalancerNotFound", format!("Load balancer '{which}' not found"))
}

pub(super) fn unknown_group(which: &str) -> Error {
    Error::new("TargetGroupNotFound", format!("Target group '{which}' not found"))
}

/// The name in an ARN: the load balancer's, for a listener's.
pub(super) fn name_in<'a>(arn: &'a str, kind: &str) -> Result<&'a str> {
    let resource = arn.splitn(6, ':').nth(5).filter(|_| arn.starts_with("arn:"));
    let name = resource.and_then(|resource| resource.strip_prefix(kind)?.split('/').nth(1));
    name.ok_or_else(|| Error::new("ValidationError", format!("'{arn}' is not a valid {kind} ARN")))
}

pub(super) const BALANCER: &str = "loadbalancer/net";
pub(super) const LISTENER: &str = "listener/net";
pub(super) const GROUP: &str = "targetgroup";

pub(super) fn balancer<'a>(aws: &'a Account, arn: &str) -> Result<&'a NetworkBalancer> {
    let found = aws.network_balancers.get(name_in(arn, BALANCER)?);
    found.filter(|it| it.arn == arn && aws.timeline.shows(arn)).ok_or_else(|| unknown_balancer(arn))
}

pub(super) fn group<'a>(aws: &'a Account, arn: &str) -> Result<&'a TargetGroup> {
    let found = aws.target_groups.get(name_in(arn, GROUP)?);
    found.filter(|it| it.arn == arn && aws.timeline.shows(arn)).ok_or_else(|| unknown_group(arn))
}

/// With its load balancer and its port.
pub(super) fn listener<'a>(aws: &'a Account, arn: &str) -> Result<(&'a NetworkBalancer, u16, &'a Listener)> {
    let found = aws.network_balancers.get(name_in(arn, LISTENER)?).and_then(|balancer| {
        let (port, listener) = balancer.listeners.iter().find(|(_, it)| it.arn == arn && aws.timeline.shows(arn))?;
        Some((balancer, *port, listener))
    });
    found.ok_or_else(|| Error::new("ListenerNotFound", format!("Listener '{arn}' not found")))
}

const JUST_FOUND: &str = "a resource that was just found";

pub(super) fn balancer_mut<'a>(aws: &'a mut Account, arn: &str) -> Result<&'a mut NetworkBalancer> {
    let name = balancer(aws, arn)?.name.clone();
    Ok(aws.network_balancers.get_mut(&name).expect(JUST_FOUND))
}

pub(super) fn group_mut<'a>(aws: &'a mut Account, arn: &str) -> Result<&'a mut TargetGroup> {
    let name = group(aws, arn)?.name.clone();
    Ok(aws.target_groups.get_mut(&name).expect(JUST_FOUND))
}

pub(super) fn listener_mut<'a>(aws: &'a mut Account, arn: &str) -> Result<&'a mut Listener> {
    let (name, port) = listener(aws, arn).map(|(balancer, port, _)| (balancer.name.clone(), port))?;
    Ok(aws.network_balancers.get_mut(&name).and_then(|it| it.listeners.get_mut(&port)).expect(JUST_FOUND))
}

pub(super) fn tags_mut<'a>(aws: &'a mut Account, arn: &str) -> Result<&'a mut Tags> {
    Ok(match (name_in(arn, GROUP), name_in(arn, LISTENER)) {
        (Ok(_), _) => &mut group_mut(aws, arn)?.tags,
        (_, Ok(_)) => &mut listener_mut(aws, arn)?.tags,
        _ => &mut balancer_mut(aws, arn)?.tags,
    })
}

/// The load balancer, if any, with a listener that forwards to this target group.
pub(super) fn user_of<'a>(aws: &'a Account, group_arn: &str) -> Option<&'a NetworkBalancer> {
    aws.network_balancers
        .values()
        .find(|balancer| balancer.listeners.values().any(|it| it.target_group_arn == group_arn))
}

/// Admits a request for the resource whose ARN is in this parameter, and returns that ARN as well.
pub(super) fn admit<'a>(params: &Params, request: Request<'a>, parameter: &str) -> Result<(&'a mut Account, String)> {
    let arn = params.text(parameter)?;
    // IAM does not narrow reads to a resource.
    let request = if request.call.is_write() { request.on(&arn) } else { request };
    Ok((request.admit()?, arn))
}

/// Reads the ways in which a `Describe` call names resources, and allows only one of them.
pub(super) fn read_names_and_arns(
    params: &Params,
    arns_parameter: &str,
    otherwise_narrowed: bool,
) -> Result<(Vec<String>, Vec<String>)> {
    let (names, arns): (Vec<_>, Vec<_>) = (params.texts("Names")?, params.texts(arns_parameter)?);
    let ways = [!names.is_empty(), !arns.is_empty(), otherwise_narrowed].into_iter().filter(|used| *used).count();
    ensure!(ways <= 1, "ValidationError", "Names and ARNs cannot be specified at the same time");
    ensure!(names.len() + arns.len() <= 20, "ValidationError", "A call takes at most 20 names or ARNs");
    names.iter().try_for_each(|name| crate::balancing::check_name(name))?;
    Ok((names, arns))
}
