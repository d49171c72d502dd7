//! A load balancer of either kind, as the story shows it.

use std::collections::BTreeSet;

use testbed::Bed;

pub struct Balancer {
    pub name: String,
    /// With the scheme.
    pub kind: String,
    pub listeners: Vec<String>,
    pub targets: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

impl Balancer {
    pub fn of(bed: &Bed, hostname: &str) -> Self {
        let aws = bed.aws.snapshot();
        let listener =
            |protocol: &str, port: u16, node_port: u16| format!("{protocol} {port} -> node port {node_port}");
        if let Some(it) = aws.classic_balancers.values().find(|it| it.dns_name == hostname) {
            return Self {
                name: it.name.clone(),
                kind: format!("Classic, {}", it.scheme),
                listeners: it
                    .listeners
                    .iter()
                    .map(|(port, to)| listener(&to.protocol, *port, to.instance_port))
                    .collect(),
                targets: it.instances.clone(),
                groups: it.security_groups.clone(),
            };
        }
        let it = aws.network_balancers.values().find(|it| it.dns_name == hostname).expect("a published load balancer");
        let forwards = || {
            let all = it.listeners.iter();
            all.filter_map(|(port, to)| Some((&to.protocol, *port, aws.target_group_by_arn(&to.target_group_arn)?)))
        };
        Self {
            name: it.name.clone(),
            kind: format!("NLB, {}", it.scheme),
            listeners: forwards().map(|(protocol, port, group)| listener(protocol, port, group.port)).collect(),
            targets: forwards().flat_map(|(.., group)| &group.targets).map(|target| target.id.clone()).collect(),
            groups: it.security_groups.clone(),
        }
    }
}
