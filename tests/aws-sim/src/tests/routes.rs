use super::start;
use crate::Api;

#[test]
fn a_route_needs_a_free_destination_and_a_fit_target() {
    let (sim, network) = start();
    let [good, stopped] = [(); 2].map(|()| sim.launch(network.node()).id);
    let two_interfaces = sim.launch(network.node().extra_interfaces(1));
    sim.stop_instance(&stopped);
    let table = format!("RouteTableId={}", network.route_table);
    let route =
        |action: &str, cidr: &str, id: &str| format!("{action} {table} DestinationCidrBlock={cidr} InstanceId={id}");
    sim.ec2(&route("CreateRoute", "10.244.0.9/24", &good)).ok();
    sim.refuses(
        Api::Ec2,
        &[
            (&route("CreateRoute", "10.244.0.0/24", &good), "RouteAlreadyExists"),
            (&route("CreateRoute", "10.0.200.0/24", &good), "InvalidParameterValue"),
            (&route("CreateRoute", "fd00::/64", &good), "InvalidParameterValue"),
            (&route("CreateRoute", "10.244.1.0/24", &stopped), "IncorrectInstanceState"),
            (&route("CreateRoute", "10.244.1.0/24", &two_interfaces.id), "InvalidInstanceID"),
            (&route("ReplaceRoute", "10.244.1.0/24", &good), "InvalidParameterValue"),
            (&format!("DeleteRoute {table} DestinationCidrBlock=10.244.0.9/24"), "InvalidRoute.NotFound"),
            (
                &format!("ModifyInstanceAttribute InstanceId={} SourceDestCheck.Value=false", two_interfaces.id),
                "InvalidInstanceID",
            ),
        ],
    );

    let interface = format!("NetworkInterfaceId={}", two_interfaces.interfaces[0].id);
    sim.ec2(&format!("ModifyNetworkInterfaceAttribute {interface} SourceDestCheck.Value=false")).ok();
    sim.ec2(&format!("ReplaceRoute {table} DestinationCidrBlock=10.244.0.0/24 {interface}")).ok();
    assert_eq!(sim.ec2("DescribeRouteTables").all("instanceId"), [&two_interfaces.id]);
    assert!(!sim.read(|aws| aws.instances[&two_interfaces.id].source_dest_check()));

    sim.configure(|settings| settings.quotas.routes_per_table = 2);
    sim.ec2(&route("CreateRoute", "10.244.1.0/24", &good)).fails("RouteLimitExceeded");
    sim.ec2(&format!("CreateRoute {table} DestinationIpv6CidrBlock=fd00::/64 InstanceId={good}")).ok();
}

#[test]
fn a_route_to_a_terminated_instance_is_a_blackhole_without_its_id() {
    let (sim, network) = start();
    let id = sim.launch(network.node()).id;
    sim.edit(|aws| aws.add_route(&network.route_table, "10.244.0.0/24", &id));
    assert!(!sim.ec2("DescribeRouteTables").all("state").contains(&"blackhole"));
    sim.terminate_instance(&id);
    let reply = sim.ec2("DescribeRouteTables");
    assert!(reply.all("state").contains(&"blackhole") && reply.all("instanceId").is_empty());
}
