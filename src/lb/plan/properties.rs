//! What holds after any run of valid edits and Node changes, with the process dying at any step.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::k8s::service::Service;
use crate::lb::backends::Backends;
use crate::lb::fixtures::{CERTIFICATE, World, backends, ports, service_with};
use crate::lb::group::GroupRef;
use crate::lb::spec::Spec;

const CHOICES: &[(&str, &[&str])] = &[
    ("subnets", &["subnet-a1,subnet-b1", "subnet-a2,subnet-b2", "subnet-c1,subnet-a2", "subnet-c1"]),
    // No group is first in one choice and later in another: the rule for a later group may be the user's, so it stays.
    ("security-groups", &["sg-given", "sg-tagged", "sg-given,sg-extra"]),
    ("extra-security-groups", &["sg-extra"]),
    ("load-balancer-source-ranges", &["10.0.0.0/8", "192.0.2.1/24, 10.0.0.0/8"]),
    ("ssl-cert", &[CERTIFICATE, "arn:aws:iam::111122223333:server-certificate/two"]),
    ("ssl-ports", &["443", "p80"]),
    ("ssl-negotiation-policy", &["One", "Two"]),
    ("backend-protocol", &["http", "ssl", "https"]),
    ("proxy-protocol", &["*"]),
    ("connection-idle-timeout", &["5", "300"]),
    ("connection-draining-timeout", &["45"]),
    ("healthcheck-protocol", &["http", "TCP"]),
    ("additional-resource-tags", &["team=a", "team=b,bare"]),
    ("internal", &["true"]),
];

fn services() -> impl Strategy<Value = Service> {
    let choose = |(name, values): &'static (&str, &[&str])| {
        proptest::option::weighted(0.4, select(*values).prop_map(move |value| (*name, value)))
    };
    let annotations: Vec<_> = CHOICES.iter().map(choose).collect();
    (annotations, subsequence(vec![80, 443, 8080], 1..=3), 0..2u16).prop_map(|(annotations, fronts, shift)| {
        let pairs: Vec<_> = fronts.into_iter().zip(30000 + shift..).collect();
        service_with(&Vec::from_iter(annotations.into_iter().flatten()), json!({"ports": ports(&pairs)}))
    })
}

fn fleets() -> impl Strategy<Value = Backends> {
    let all: Vec<(&str, &[&str])> = vec![("i-1", &["sg-nodes"]), ("i-2", &["sg-nodes"]), ("i-3", &["sg-pool"])];
    subsequence(all, 0..=3).prop_map(|instances| backends(&instances))
}

/// Whether each backend's group lets in some group of the load balancer.
fn nodes_are_open(world: &World) -> bool {
    let attached: Vec<_> = world.seen.attached_groups().into_iter().map(GroupRef::Id).collect();
    world.backends.group_ids().all(|id| attached.iter().any(|source| world.seen.groups[id].admits(source)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn planning_again_gives_no_step_and_deletion_restores_the_account(
        edits in prop::collection::vec((services(), fleets(), fleets(), 0..12usize), 1..5),
        (deletion_dies_after, certificate_is_fixed) in (0..4usize, any::<bool>()),
    ) {
        let mut world = World::new();
        world.seen.certificate_is_fixed = certificate_is_fixed;
        let pristine = world.seen.clone();
        for (service, fleet, later_fleet, dies_after) in &edits {
            world.backends = fleet.clone();
            let plan = world.ensure(service);
            prop_assert_eq!(&plan.faults, &[]);
            let calm = world.seen.after(&plan.steps);
            world.seen = world.seen.after(&plan.steps[..plan.steps.len().min(*dies_after)]);
            world.take(&world.ensure(service));
            prop_assert_eq!(&world.seen.classic, &calm.classic);
            prop_assert_eq!(world.adopt(service).steps, []);
            prop_assert!(nodes_are_open(&world));

            world.backends = later_fleet.clone();
            world.take(&world.follow_nodes(service));
            prop_assert_eq!(world.adopt(service).steps, []);
            prop_assert!(nodes_are_open(&world));
        }
        let service = &edits.last().unwrap().0;
        let steps = world.delete(service).steps;
        world.seen = world.seen.after(&steps[..steps.len().min(deletion_dies_after)]);
        world.take(&world.delete(service));
        prop_assert_eq!(world.seen, pristine);
    }

    #[test]
    fn a_service_deleted_in_the_middle_of_an_edit_leaves_nothing(
        (first, second, dies_after) in (services(), services(), 0..12usize),
    ) {
        let mut world = World::serving(&first);
        let steps = world.ensure(&second).steps;
        world.seen = world.seen.after(&steps[..steps.len().min(dies_after)]);
        world.take(&world.delete(&second));
        prop_assert_eq!(world.seen, World::new().seen);
    }

    #[test]
    fn no_step_of_an_edit_closes_the_nodes((first, second) in (services(), services())) {
        let before = World::serving(&first);
        let steps = before.ensure(&second).steps;
        for count in 0..=steps.len() {
            let world = World { seen: before.seen.after(&steps[..count]), ..before.clone() };
            prop_assert!(nodes_are_open(&world), "after {count} of {steps:#?}");
        }
    }

    #[test]
    fn any_text_in_any_annotation_is_accepted_or_refused(
        (annotation, text) in (select(crate::lb::annotations::ALL), ".{0,200}"),
    ) {
        let name = annotation.key.rsplit('/').next().unwrap().trim_start_matches("aws-load-balancer-");
        let world = World::new();
        match Spec::parse(&service_with(&[(name, &text)], json!({})), &world.policy) {
            Ok(spec) => drop(world.seen.after(&world.situation().ensure(&spec, super::Occasion::Edit).steps)),
            Err(faults) => prop_assert!(faults.to_string().contains(annotation.key), "{faults}"),
        }
    }
}
