//! Every annotation that we read. Parsing, error messages and the reference all come from this table.

use super::{Annotation, Kinds, Syntax};

macro_rules! annotations {
    ($($id:ident $name:literal $kinds:ident, $syntax:expr, $default:literal, $summary:literal;)*) => {
        $(pub const $id: Annotation = Annotation {
            key: concat!("service.beta.kubernetes.io/", $name),
            kinds: Kinds::$kinds,
            syntax: $syntax,
            default: $default,
            summary: $summary,
        };)*
        pub const ALL: &[Annotation] = &[$($id),*];
    };
}

annotations! {
    TYPE "aws-load-balancer-type" Both, Syntax::Text, "Classic",
        "`nlb` asks for an NLB. `external` and `nlb-ip` leave the Service to the AWS Load Balancer Controller.";
    NAME "aws-load-balancer-name" Both, Syntax::Text, "made from the Service's",
        "The name of a new load balancer, or of a retained one to take over.";
    INTERNAL "aws-load-balancer-internal" Both, Syntax::Text, "internet-facing",
        "Any value but `false` makes a new load balancer internal.";
    SUBNETS "aws-load-balancer-subnets" Both, Syntax::List, "discovered",
        "The subnets, by ID or `Name` tag, at most one in each zone.";
    ALLOCATIONS "aws-load-balancer-eip-allocations" Network, Syntax::Exact("allocation IDs"), "none",
        "The Elastic IP addresses of a new NLB, one for each subnet: as listed, or else by zone name.";
    PRIVATE_ADDRESSES "aws-load-balancer-private-ipv4-addresses" Network, Syntax::Exact("IPv4 addresses"), "none",
        "The addresses of a new internal NLB, one for each subnet, in the same order.";
    SOURCE_RANGES "load-balancer-source-ranges" Both, Syntax::List, "0.0.0.0/0",
        "The clients' CIDRs, unless `spec.loadBalancerSourceRanges` gives them.";
    NODE_LABELS "aws-load-balancer-target-node-labels" Both, Syntax::Pairs, "all Nodes",
        "Labels that a Node needs to be a backend. A key alone matches any value.";
    TAGS "aws-load-balancer-additional-resource-tags" Both, Syntax::Pairs, "none",
        "Tags for the load balancer and all that is made for it.";
    SECURITY_GROUPS "aws-load-balancer-security-groups" Both, Syntax::List, "a group of its own",
        "IDs of security groups, whose rules are yours to keep. An NLB has groups only with `NLBSecurityGroupMode`.";
    EXTRA_SECURITY_GROUPS "aws-load-balancer-extra-security-groups" Classic, Syntax::List, "none",
        "IDs of further security groups to attach. An NLB refuses this.";
    CERTIFICATE "aws-load-balancer-ssl-cert" Both, Syntax::Text, "no TLS",
        "The ARN of an ACM or IAM certificate.";
    TLS_PORTS "aws-load-balancer-ssl-ports" Both, Syntax::List, "all ports",
        "Numbers or names of the ports that use the certificate, with no spaces, or `*`.";
    TLS_POLICY "aws-load-balancer-ssl-negotiation-policy" Both, Syntax::Text, "AWS's choice",
        "The name of one of AWS's predefined security policies.";
    BACKEND_PROTOCOL "aws-load-balancer-backend-protocol" Both, Syntax::Text, "tcp",
        "What the Pods speak: `tcp`, `ssl`, `http` or `https`. An NLB heeds only `ssl`.";
    PROXY_PROTOCOL "aws-load-balancer-proxy-protocol" Classic, Syntax::Text, "off",
        "`*` sends the PROXY protocol header to the Pods.";
    LOG_ENABLED "aws-load-balancer-access-log-enabled" Both, Syntax::Bool, "false",
        "Whether access logs are written.";
    LOG_INTERVAL "aws-load-balancer-access-log-emit-interval" Classic, Syntax::Either(5, 60), "AWS's choice",
        "Minutes between access logs.";
    LOG_BUCKET "aws-load-balancer-access-log-s3-bucket-name" Both, Syntax::Text, "none",
        "The S3 bucket for access logs.";
    LOG_PREFIX "aws-load-balancer-access-log-s3-bucket-prefix" Both, Syntax::Text, "none",
        "The prefix of the access logs in their bucket.";
    DRAINING_ENABLED "aws-load-balancer-connection-draining-enabled" Classic, Syntax::Bool, "false",
        "Whether connections to a leaving Node may finish.";
    DRAINING_TIMEOUT "aws-load-balancer-connection-draining-timeout" Classic, Syntax::Range(1, 3600), "AWS's choice",
        "Seconds that they have to do so.";
    IDLE_TIMEOUT "aws-load-balancer-connection-idle-timeout" Classic, Syntax::Range(1, 4000), "60",
        "Seconds after which an idle connection is closed.";
    CROSS_ZONE "aws-load-balancer-cross-zone-load-balancing-enabled" Both, Syntax::Bool, "false",
        "Whether each zone sends traffic to the Nodes of all zones.";
    HEALTH_PROTOCOL "aws-load-balancer-healthcheck-protocol" Both, Syntax::Text, "[see below](#health-checks)",
        "`TCP`, `HTTP` or `HTTPS`; on Classic also `SSL`.";
    HEALTH_PORT "aws-load-balancer-healthcheck-port" Both, Syntax::Port, "[see below](#health-checks)",
        "The port of the Node that is checked.";
    HEALTH_PATH "aws-load-balancer-healthcheck-path" Both, Syntax::Text, "[see below](#health-checks)",
        "The path of an HTTP or HTTPS check.";
    HEALTH_INTERVAL "aws-load-balancer-healthcheck-interval" Both, Syntax::Range(5, 300), "Classic 10; NLB 30 or 10",
        "Seconds between checks.";
    HEALTH_TIMEOUT "aws-load-balancer-healthcheck-timeout" Classic, Syntax::Range(2, 60), "5",
        "Seconds that a check may take, fewer than the interval.";
    HEALTHY_THRESHOLD "aws-load-balancer-healthcheck-healthy-threshold" Both, Syntax::Range(2, 10), "Classic 2; NLB 3 or 2",
        "Passed checks in a row after which a Node gets traffic.";
    UNHEALTHY_THRESHOLD "aws-load-balancer-healthcheck-unhealthy-threshold" Both, Syntax::Range(2, 10), "Classic 6; NLB 3 or 2",
        "Failed checks in a row after which it gets none.";
    TARGET_GROUP_ATTRIBUTES "aws-load-balancer-target-group-attributes" Network, Syntax::Pairs, "none",
        "`preserve_client_ip.enabled` and `proxy_protocol_v2.enabled`, each `true` or `false`. Classic refuses this.";
}
