use std::time::Duration;

use super::{numbered, start};
use crate::{Api, ClusterNetwork, Sim};

const WEB: &str = "LoadBalancerName=web";

fn listener(protocol: &str, port: u16, instance_port: u16) -> String {
    let listener = "Listeners.member.1";
    format!("{listener}.Protocol={protocol} {listener}.LoadBalancerPort={port} {listener}.InstancePort={instance_port}")
}

fn creation(network: &ClusterNetwork, name: &str) -> String {
    let (subnet, group, listener) = (&network.subnets[0], &network.node_group, listener("tcp", 80, 30080));
    format!(
        "CreateLoadBalancer LoadBalancerName={name} Subnets.member.1={subnet} SecurityGroups.member.1={group} {listener}"
    )
}

pub(super) fn create(sim: &Sim, network: &ClusterNetwork) -> String {
    sim.elb(&creation(network, "web")).ok().get("DNSName")
}

#[test]
fn creation_is_checked_and_can_be_repeated() {
    let (sim, network) = start();
    assert_eq!(create(&sim, &network), create(&sim, &network));
    let twin = sim.edit(|aws| aws.add_subnet(&network.vpc, "us-west-2a", "10.0.200.0/24"));
    let tiny = sim.edit(|aws| aws.add_subnet(&network.vpc, "us-west-2b", "10.0.201.0/28"));
    sim.configure(|settings| settings.quotas.classic_balancers = 1);
    let with = |more: &str| format!("{} {more}", creation(&network, "new"));
    sim.refuses(
        Api::Elb,
        &[
            (&format!("{} Scheme=internal", creation(&network, "web")), "DuplicateLoadBalancerName"),
            (&creation(&network, "new-"), "ValidationError"),
            (&with(""), "TooManyLoadBalancers"),
            (&with("Tags="), "ValidationError"),
            (&with("Tags.member.1.Key=a,b"), "ValidationError"),
            (&with("Tags.member.1.Key=a Tags.member.2.Key=a"), "DuplicateTagKeys"),
            (&with(&numbered("Tags.member.#.Key", 0..51)), "TooManyTags"),
            (&with("SecurityGroups.member.2=sg-12345678"), "InvalidSecurityGroup"),
            (&with(&format!("Subnets.member.2={twin}")), "InvalidConfigurationRequest"),
            (&with(&format!("Subnets.member.2={tiny}")), "InvalidSubnet"),
            (
                "DescribeLoadBalancers LoadBalancerNames.member.1=web LoadBalancerNames.member.2=new",
                "LoadBalancerNotFound",
            ),
            (&format!("DescribeTags {}", numbered("LoadBalancerNames.member.#", ["web"; 21])), "ValidationError"),
        ],
    );
}

#[test]
fn edits_are_checked() {
    let (sim, network) = start();
    create(&sim, &network);
    let [registered, running, stopped] = [(); 3].map(|()| sim.launch(network.node()).id);
    sim.stop_instance(&stopped);
    let instances = |ids: &[&String]| numbered("Instances.member.#.InstanceId", ids);
    sim.elb(&format!("RegisterInstancesWithLoadBalancer {WEB} {}", instances(&[&registered]))).ok();
    let add = |listener: String| format!("CreateLoadBalancerListeners {WEB} {listener}");
    sim.elb(&add(listener("TCP", 80, 30080))).ok();
    let check = |target: &str, timeout: u32| {
        format!(
            "ConfigureHealthCheck {WEB} HealthCheck.Target={target} HealthCheck.Timeout={timeout} \
             HealthCheck.Interval=10 HealthCheck.HealthyThreshold=2 HealthCheck.UnhealthyThreshold=2"
        )
    };
    sim.elb(&check("HTTP:80/healthz", 9)).ok();
    let modify = format!("ModifyLoadBalancerAttributes {WEB} LoadBalancerAttributes");
    sim.refuses(
        Api::Elb,
        &[
            (&add(listener("tcp", 80, 30081)), "DuplicateListener"),
            (&add(listener("udp", 53, 30053)), "UnsupportedProtocol"),
            (&add(listener("ssl", 443, 30443)), "ValidationError"),
            (&add(listener("ssl", 443, 30443) + " Listeners.member.1.SSLCertificateId=arn"), "CertificateNotFound"),
            (&add(listener("http", 81, 30081) + " Listeners.member.1.InstanceProtocol=tcp"), "ValidationError"),
            (
                &add(listener("tcp", 81, 30080) + " Listeners.member.1.InstanceProtocol=ssl"),
                "InvalidConfigurationRequest",
            ),
            (
                &format!("RegisterInstancesWithLoadBalancer {WEB} {}", instances(&[&running, &stopped])),
                "InvalidInstance",
            ),
            (
                &format!("DeregisterInstancesFromLoadBalancer {WEB} {}", instances(&[&registered, &running])),
                "InvalidInstance",
            ),
            (&check("TCP:80", 10), "ValidationError"),
            (&check("TCP:80/healthz", 5), "ValidationError"),
            (&check("HTTP:80", 5), "ValidationError"),
            (&format!("{modify}.ConnectionSettings.IdleTimeout=4001"), "ValidationError"),
            (&format!("{modify}.AccessLog.Enabled=true"), "ValidationError"),
            (
                &format!("SetLoadBalancerPoliciesForBackendServer {WEB} InstancePort=30080 PolicyNames.member.1=a"),
                "PolicyNotFound",
            ),
        ],
    );
    let detach = sim.elb(&format!("DetachLoadBalancerFromSubnets {WEB} Subnets.member.1={}", network.subnets[0]));
    assert_eq!(detach.fails("InvalidConfigurationRequest").status, 409);
}

#[test]
fn a_policy_can_be_made_again_but_not_changed() {
    let (sim, network) = start();
    create(&sim, &network);
    let create = |value: bool| {
        sim.elb(&format!(
            "CreateLoadBalancerPolicy {WEB} PolicyName=proxy PolicyTypeName=ProxyProtocolPolicyType \
             PolicyAttributes.member.1.AttributeName=ProxyProtocol PolicyAttributes.member.1.AttributeValue={value}"
        ))
    };
    create(true).ok();
    create(true).ok();
    create(false).fails("DuplicatePolicyName");
    let backends_after = |names: &str| {
        sim.elb(&format!("SetLoadBalancerPoliciesForBackendServer {WEB} InstancePort=30080 {names}")).ok();
        sim.read(|aws| aws.classic_balancers["web"].backend_policies.len())
    };
    assert_eq!([backends_after("PolicyNames.member.1=proxy"), backends_after("PolicyNames=")], [1, 0]);
}

#[test]
fn a_deleted_load_balancer_holds_its_security_group_for_a_while() {
    let (sim, network) = start();
    create(&sim, &network);
    sim.configure(|settings| settings.linger = Duration::MAX);
    let delete_group = || sim.ec2(&format!("DeleteSecurityGroup GroupId={}", network.node_group));
    for _ in 0..2 {
        sim.elb(&format!("DeleteLoadBalancer {WEB}")).ok();
        delete_group().fails("DependencyViolation");
    }
    sim.settle();
    delete_group().ok();
}
