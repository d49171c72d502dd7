use super::{numbered, start};
use crate::{Account, Api, Paging, Sim};

#[test]
fn what_it_does_not_know_is_an_error() {
    let (sim, network) = start();
    let create = format!("CreateSecurityGroup GroupName=a GroupDescription=a VpcId={}", network.vpc);
    sim.refuses(
        Api::Ec2,
        &[
            ("RunInstances", "InvalidAction"),
            (&format!("{create} Colour=red"), "UnknownParameter"),
            ("DescribeInstances InstanceId.2=i-12345678", "UnknownParameter"),
            ("DescribeInstances Filter.1.Name=Instance-Id Filter.1.Value.1=x", "InvalidParameterValue"),
            ("DescribeInstances MaxResults=many", "InvalidParameterValue"),
            ("DescribeInstances NextToken=made-up", "InvalidPaginationToken"),
            ("DeleteSecurityGroup", "MissingParameter"),
        ],
    );
    sim.refuses(Api::Elb, &[("DescribeLoadBalancers Names.member.1=a", "ValidationError")]);
    sim.refuses(Api::ElbV2, &[("ConfigureHealthCheck", "InvalidAction")]);
    sim.http("POST /", "", "Action=DescribeInstances&Version=1999").fails("NoSuchVersion");
}

#[test]
fn text_is_escaped() {
    let (sim, network) = start();
    sim.edit(|aws| aws.tag(&network.vpc, "Name", "<a&b>"));
    assert_eq!(sim.ec2("DescribeVpcs").get("value"), "&lt;a&amp;b&gt;");
}

#[test]
fn short_and_empty_pages_still_lead_to_every_item() {
    let (sim, network) = start();
    let mut ids: Vec<_> = (0..7).map(|_| sim.launch(network.node()).id).collect();
    ids.sort();
    let list = |request: &str| {
        let (mut sizes, mut seen, mut token) = (Vec::new(), Vec::new(), Some(String::new()));
        while let Some(parameter) = token {
            let reply = sim.ec2(&format!("{request} {parameter}")).ok();
            sizes.push(reply.all("reservationId").len());
            seen.extend(reply.all("instanceId").into_iter().map(str::to_owned));
            token = reply.all("nextToken").first().map(|token| format!("NextToken={token}"));
        }
        assert_eq!(seen, ids);
        sizes
    };
    assert_eq!(list("DescribeInstances"), [7]);
    assert_eq!(list("DescribeInstances MaxResults=5"), [5, 2]);
    sim.configure(|settings| settings.paging = Paging { at_most: Some(3), empty_pages: true });
    assert_eq!(list("DescribeInstances MaxResults=5"), [0, 3, 0, 3, 0, 1]);
}

#[test]
fn buckets_start_at_their_default_size() {
    let sim = Sim::start();
    // Refilled at one token in five seconds, so the burst is over long before the next.
    let create = || sim.elbv2("CreateLoadBalancer");
    (0..10).for_each(|_| drop(create().fails("ValidationError")));
    assert_eq!(create().fails("Throttling").status, 400);
    sim.elb("CreateLoadBalancer").fails("ValidationError");
}

#[test]
fn ec2_has_a_bucket_for_each_action_and_elb_one_for_all() {
    let sim = Sim::start();
    sim.set_bucket(Api::Ec2, "DescribeVpcs", 1, 0.0);
    sim.ec2("DescribeVpcs").ok();
    assert_eq!(sim.ec2("DescribeVpcs").fails("RequestLimitExceeded").status, 503);
    sim.ec2("DescribeSubnets").ok();

    sim.set_bucket(Api::Elb, "*", 40, 0.0);
    sim.drain_bucket(Api::Elb, "*");
    sim.elb("DescribeLoadBalancers").fails("Throttling");
    sim.configure(|settings| settings.throttling = false);
    sim.elb("DescribeLoadBalancers").ok();
}

#[test]
fn an_account_survives_json_and_goes_on_with_new_ids() {
    let (sim, network) = start();
    let first = sim.launch(network.node().ipv6_addresses(1).public_ip());
    sim.edit(|aws| aws.add_route(&network.route_table, "10.244.0.0/24", &first.id));
    super::classic::create(&sim, &network);
    super::nlb::create_all(&sim, &network);

    let loaded: Account = serde_json::from_str(&serde_json::to_string(&sim.snapshot()).unwrap()).unwrap();
    assert_eq!(loaded, sim.snapshot());
    let second = Sim::start_with(loaded).launch(network.node());
    assert!(second.id != first.id && second.private_ip() != first.private_ip());
}

#[test]
fn ec2_tags_have_limits_and_go_by_key_and_value() {
    let (sim, network) = start();
    let id = sim.launch(network.node().untagged().tag("a", "1").tag("b", "2").tag("aws:own", "3")).id;
    let create = format!("CreateTags ResourceId.1={id}");
    sim.refuses(
        Api::Ec2,
        &[
            (&format!("{create} Tag.1.Key=aws:x"), "InvalidParameterValue"),
            (&format!("{create} {}", numbered("Tag.#.Key", 0..49)), "TagLimitExceeded"),
            (&format!("{create} ResourceId.2=i-12345678 Tag.1.Key=c"), "InvalidInstanceID.NotFound"),
            (&format!("{create} ResourceId.2=fargate Tag.1.Key=c"), "InvalidID"),
        ],
    );
    let keys_after = |tags: &str| {
        sim.ec2(&format!("DeleteTags ResourceId.1={id} {tags}")).ok();
        sim.read(|aws| aws.instances[&id].tags.keys().cloned().collect::<Vec<_>>())
    };
    assert_eq!(keys_after("Tag.1.Key=a Tag.1.Value="), ["a", "aws:own", "b"]);
    assert_eq!(keys_after("Tag.1.Key=a"), ["aws:own", "b"]);
    assert_eq!(keys_after(""), ["aws:own"]);
}
