use super::{numbered, start};
use crate::{Api, Check};

#[test]
fn statuses_are_those_of_running_instances_unless_all_are_asked_for() {
    let (sim, network) = start();
    let [sick, stopped] = [(); 2].map(|()| sim.launch(network.node()).id);
    sim.edit(|aws| aws.instance_mut(&sick).health.system = Check::ImpairedSince(60));
    sim.stop_instance(&stopped);
    let running = sim.ec2("DescribeInstanceStatus").ok();
    assert_eq!((running.all("instanceId"), running.all("impairedSince")), (vec![&*sick], vec!["1970-01-01T00:01:00Z"]));
    let all = sim.ec2(&format!("DescribeInstanceStatus IncludeAllInstances=true InstanceId.1={stopped}")).ok();
    assert_eq!(all.all("status"), ["not-applicable"; 3]);

    let describe = format!("DescribeInstanceStatus InstanceId.1={sick}");
    let too_many = numbered("InstanceId.#", (0..101).map(|n| format!("i-{n:08}")));
    sim.refuses(
        Api::Ec2,
        &[
            (&format!("{describe} InstanceId.2=i-12345678"), "InvalidInstanceID.NotFound"),
            (&format!("{describe} MaxResults=5"), "InvalidParameterCombination"),
            (&format!("DescribeInstanceStatus {too_many}"), "InvalidParameterValue"),
        ],
    );
}

#[test]
fn only_a_spot_instance_has_a_lifecycle_and_a_request() {
    let (sim, network) = start();
    let [_, spot] = [network.node(), network.node().spot()].map(|launch| sim.launch(launch).id);
    assert_eq!(sim.ec2("DescribeInstances").ok().all("instanceLifecycle"), ["spot"]);
    assert_eq!(sim.ec2("DescribeSpotInstanceRequests").ok().all("instanceId"), [spot]);
}
