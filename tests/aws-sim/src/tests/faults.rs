use std::thread;

use super::start;
use crate::{Fault, FaultHandle, Outcome};

fn until_struck(fault: &FaultHandle) {
    while fault.hits() == 0 {
        thread::yield_now();
    }
}

#[test]
fn a_fault_strikes_only_the_calls_that_it_picks() {
    let (sim, _) = start();
    let fault = sim.inject(Fault::error("InternalError").on("DescribeVpcs").after(1).times(2));
    assert_eq!([(); 4].map(|()| sim.ec2("DescribeVpcs").status), [200, 500, 500, 200]);
    assert_eq!(fault.hits(), 2);

    sim.inject(Fault::throttle().when(|call| call.mentions("5")));
    sim.ec2("DescribeSubnets").ok();
    sim.ec2("DescribeSubnets MaxResults=5").fails("RequestLimitExceeded");
    sim.elb("DescribeLoadBalancers PageSize=5").fails("Throttling");
    sim.clear_faults();
    sim.ec2("DescribeSubnets MaxResults=5").ok();
}

#[test]
fn an_empty_page_has_a_token_and_an_empty_answer_none() {
    let (sim, _) = start();
    sim.inject(Fault::empty_page().once());
    let page = sim.ec2("DescribeSubnets").ok();
    assert!(page.all("subnetId").is_empty());
    assert_eq!(sim.ec2(&format!("DescribeSubnets NextToken={}", page.get("nextToken"))).all("subnetId").len(), 3);

    sim.inject(Fault::empty_answer());
    let answer = sim.ec2("DescribeSubnets").ok();
    assert!(answer.all("subnetId").is_empty() && answer.all("nextToken").is_empty());
}

#[test]
fn unanswered_writes_land_or_not_as_ordered() {
    let (sim, network) = start();
    let cases = [
        (Fault::lose_reply(), 0, Outcome::ReplyLost),
        (Fault::withhold_reply(), 0, Outcome::ReplyLost),
        (Fault::hang(), 0, Outcome::Pending),
        (Fault::hold(), 200, Outcome::Ok),
    ];
    for (n, (fault, status, outcome)) in cases.into_iter().enumerate() {
        let fault = sim.inject(fault.on("CreateTags"));
        let reply = thread::scope(|scope| {
            let caller = scope.spawn(|| sim.ec2(&format!("CreateTags ResourceId.1={} Tag.1.Key={n}", network.vpc)));
            until_struck(&fault);
            // Other calls go on meanwhile, and this one shows how far the write has come.
            let landed_early = sim.ec2("DescribeVpcs").all("key").contains(&n.to_string().as_str());
            assert_eq!(landed_early, outcome == Outcome::ReplyLost);
            fault.clear();
            caller.join().unwrap()
        });
        assert_eq!((reply.status, &sim.writes()[n].outcome), (status, &outcome));
        assert_eq!(
            sim.read(|aws| aws.vpcs[&network.vpc].tags.contains_key(&n.to_string())),
            outcome != Outcome::Pending
        );
    }
}

#[test]
fn frozen_reads_miss_later_writes() {
    let (sim, network) = start();
    sim.freeze_reads();
    sim.ec2(&format!("CreateTags ResourceId.1={} Tag.1.Key=new", network.vpc)).ok();
    assert!(sim.ec2("DescribeVpcs").all("key").is_empty());
    sim.settle();
    assert_eq!(sim.ec2("DescribeVpcs").all("key"), ["new"]);
}
