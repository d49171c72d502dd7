use std::time::Duration;

use super::{numbered, start};
use crate::{Api, Sim};

fn count(sim: &Sim, parameters: &str) -> usize {
    sim.ec2(&format!("DescribeInstances {parameters}")).ok().all("reservationId").len()
}

fn filter(name: &str, value: &str) -> String {
    format!("Filter.1.Name={name} Filter.1.Value.1={value}")
}

#[test]
fn one_bad_id_fails_a_list_of_ids_but_not_a_filter() {
    let (sim, network) = start();
    let id = sim.launch(network.node()).id;
    let describe = format!("DescribeInstances InstanceId.1={id}");
    let values = numbered("Filter.1.Value.#", 0..200);
    sim.refuses(
        Api::Ec2,
        &[
            (&format!("{describe} InstanceId.2=i-12345678"), "InvalidInstanceID.NotFound"),
            (&format!("{describe} InstanceId.2=i-xyz"), "InvalidInstanceID.Malformed"),
            (&format!("{describe} MaxResults=5"), "InvalidParameterCombination"),
            (
                &format!("{describe} Filter.1.Name=instance-id {values} Filter.2.Name=vpc-id Filter.2.Value.1=x"),
                "FilterLimitExceeded",
            ),
            (&format!("{describe} {}", filter("instance-id", &"x".repeat(256))), "FilterLimitExceeded"),
        ],
    );
    assert_eq!(count(&sim, &format!("{} Filter.1.Value.2=i-12345678", filter("instance-id", &id))), 1);
}

#[test]
fn filter_values_have_wildcards_and_escapes() {
    let (sim, network) = start();
    for name in ["ab", "abc", "a*", "a\\"] {
        sim.launch(network.node().tag("Name", name));
    }
    for (value, matches) in [("a*", 4), ("ab?", 2), ("a\\*", 1), ("a\\\\", 1), ("AB", 0), ("[a]b", 0)] {
        assert_eq!(count(&sim, &filter("tag:Name", value)), matches, "{value}");
    }
}

#[test]
fn new_and_managed_instances_can_look_absent() {
    let (sim, network) = start();
    let managed = sim.launch(network.node().managed()).id;
    assert_eq!(count(&sim, &filter("instance-id", &managed)), 0);
    assert_eq!(count(&sim, &format!("InstanceId.1={managed}")), 1);
    assert_eq!(count(&sim, "IncludeManagedResources=true"), 1);

    sim.configure(|settings| settings.visibility_lag = Duration::MAX);
    let new = sim.launch(network.node()).id;
    assert_eq!(count(&sim, &filter("instance-id", &new)), 0);
    sim.ec2(&format!("DescribeInstances InstanceId.1={new}")).fails("InvalidInstanceID.NotFound");
    sim.ec2(&format!("CreateTags ResourceId.1={new} Tag.1.Key=a")).fails("InvalidInstanceID.NotFound");
    sim.settle();
    assert_eq!(count(&sim, &filter("instance-id", &new)), 1);
}

#[test]
fn a_terminated_instance_is_listed_without_its_network() {
    let (sim, network) = start();
    let instance = sim.launch(network.node());
    sim.terminate_instance(&instance.id);
    assert_eq!(count(&sim, &filter("instance-state-name", "terminated")), 1);
    assert_eq!(count(&sim, &filter("private-dns-name", &instance.private_dns_name)), 0);
    assert_eq!(count(&sim, &filter("vpc-id", &network.vpc)), 0);
}

#[test]
fn only_a_running_instance_of_some_types_has_a_topology() {
    let (sim, network) = start();
    sim.launch(network.node());
    let id = sim.launch(network.node().topology(["nn-1", "nn-2"])).id;
    let reply = sim.ec2("DescribeInstanceTopology");
    assert_eq!(reply.all("instanceId"), [&id]);
    assert_eq!(reply.get("networkNodeSet"), "<item>nn-1</item><item>nn-2</item>");
    sim.stop_instance(&id);
    assert_eq!(sim.ec2("DescribeInstanceTopology").get("networkNodeSet"), "");
}
