//! The second ELB API, for network load balancers.

mod attributes;
mod balancers;
mod certificates;
mod listeners;
mod lookup;
mod placement;
mod target_groups;
mod targets;

use crate::balancing::tags::Taggable;
use crate::request::Action;

const TAGS: Taggable = Taggable { list_parameter: "ResourceArns", reply_field: "ResourceArn", find: lookup::tags_mut };

pub(crate) fn action(name: &str) -> Option<Action> {
    Some(match name {
        "CreateLoadBalancer" => balancers::create,
        "DeleteLoadBalancer" => balancers::delete,
        "DescribeLoadBalancers" => balancers::describe,
        "SetSecurityGroups" => balancers::set_security_groups,
        "SetSubnets" => placement::set_subnets,
        "SetIpAddressType" => placement::set_address_type,
        "CreateListener" => listeners::create,
        "ModifyListener" => listeners::modify,
        "DeleteListener" => listeners::delete,
        "DescribeListeners" => listeners::describe,
        "AddListenerCertificates" => certificates::add,
        "RemoveListenerCertificates" => certificates::remove,
        "DescribeListenerCertificates" => certificates::describe,
        "CreateTargetGroup" => target_groups::create,
        "ModifyTargetGroup" => target_groups::modify,
        "DeleteTargetGroup" => target_groups::delete,
        "DescribeTargetGroups" => target_groups::describe,
        "RegisterTargets" => targets::register,
        "DeregisterTargets" => targets::deregister,
        "DescribeTargetHealth" => targets::describe_health,
        "DescribeLoadBalancerAttributes" => attributes::describe_of_balancer,
        "ModifyLoadBalancerAttributes" => attributes::modify_of_balancer,
        "DescribeListenerAttributes" => attributes::describe_of_listener,
        "ModifyListenerAttributes" => attributes::modify_of_listener,
        "DescribeTargetGroupAttributes" => attributes::describe_of_group,
        "ModifyTargetGroupAttributes" => attributes::modify_of_group,
        "DescribeTags" => |params, request| TAGS.describe(params, request),
        "AddTags" => |params, request| TAGS.add(params, request),
        "RemoveTags" => |params, request| TAGS.remove(params, request, params.nonempty_texts("TagKeys")?),
        _ => return None,
    })
}

/// Whether a listener or target group of this protocol carries UDP.
fn has_udp(protocol: &str) -> bool {
    protocol.ends_with("UDP")
}

const PROTOCOLS: [&str; 4] = ["TCP", "UDP", "TCP_UDP", "TLS"];
