//! The reference page, made from the table.

use super::{ALL, Annotation, Kinds};

const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

const INTRODUCTION: &str = "\
# Annotations

A Service of type `LoadBalancer` with no `loadBalancerClass` gets a Classic load balancer, or an NLB if it asks for one:

```yaml
metadata:
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
```

Names leave out `service.beta.kubernetes.io/aws-load-balancer-`, except the one given in full. Unknown annotations are
ignored, and so are those of the other kind unless their row says otherwise.

All bad values of a Service are reported in one `SyncLoadBalancerFailed` event, and no part of that edit is applied. Its
backends keep following the Nodes. An edit that is ignored gets a `LoadBalancerWarning` event.

| Name | Kind | Value | Default | Meaning |
|---|---|---|---|---|
";

const LIMITS: &str = "
## Edits that are not applied

Any other edit reaches a load balancer that exists. These limits are upstream's, and are kept so that a change of
controller applies no forgotten edit.

| Edit | Outcome |
|---|---|
| `type` | Refused. With `external` or `nlb-ip`, the load balancer stays as it is until the Service is deleted |
| `internal` | Ignored |
| `subnets`, `eip-allocations` or `private-ipv4-addresses` of an NLB | Ignored |
| `additional-resource-tags` | A Classic load balancer gets new tags and values. All else that exists keeps its tags |
| `security-groups` of an NLB that was made without any | Ignored |
| Removing `ssl-negotiation-policy`, or a key of `target-group-attributes` | The last value stays |
| `healthcheck-unhealthy-threshold` of an NLB | Applied only with a new healthy threshold, protocol or interval |
| Changing a port of an NLB between TCP, TLS and UDP | Refused. Remove the port in one edit and add it in the next |
| Ports of an NLB trading their node ports | Ignored. Give them unused node ports |

## Health checks

| Service | Classic | NLB |
|---|---|---|
| `externalTrafficPolicy: Local` | HTTP, `healthCheckNodePort`, `/healthz` | The same, every 10 s, with thresholds of 2 |
| Others | TCP to the first node port; SSL if `backend-protocol` is `ssl` or `https` | TCP to each node port, every 30 s, with thresholds of 3 |
| Others, with the [cloud config](cloud-config.md)'s `Shared` probe | HTTP to its port and path | The same, whatever protocol, port or path is annotated |
";

fn row(Annotation { key, kinds, syntax, default, summary }: &Annotation) -> String {
    let kinds = match kinds {
        Kinds::Both => "both",
        Kinds::Classic => "Classic",
        Kinds::Network => "NLB",
    };
    format!("| `{}` | {kinds} | {syntax} | {default} | {summary} |\n", key.trim_start_matches(PREFIX))
}

#[test]
fn the_reference_lists_every_annotation() {
    let rows: String = ALL.iter().map(row).collect();
    crate::reference::assert_page("annotations.md", &format!("{INTRODUCTION}{rows}{LIMITS}"));
}
