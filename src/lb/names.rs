//! The names that upstream gives the parts of an NLB. Ours are the same, so that either can take over from the other.

use aws_lc_rs::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::classic::Protocol::{self as CheckProtocol, Http, Tcp};
use super::network::{Protocol, TargetGroup};

/// How the description of every node rule for an NLB begins.
pub const RULE_PREFIX: &str = "kubernetes.io/rule/nlb/";
pub const CLIENT_RULE: &str = "kubernetes.io/rule/nlb/client";
pub const MTU_RULE: &str = "kubernetes.io/rule/nlb/mtu";

pub fn client_rule(balancer: &str) -> String {
    format!("{CLIENT_RULE}={balancer}")
}

pub fn health_rule(balancer: &str) -> String {
    format!("{RULE_PREFIX}health={balancer}")
}

/// Whether a rule's description says that it was made for this load balancer.
pub fn is_rule_of(balancer: &str, description: &Option<String>) -> bool {
    let label = description.as_deref().and_then(|text| text.strip_prefix(RULE_PREFIX)?.split_once('='));
    matches!(label, Some(("client" | "health", name)) if name == balancer)
}

/// The names of one Service.
pub struct Names<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Names<'a> {
    /// `service` is `namespace/name`.
    pub fn of(service: &'a str) -> Self {
        let (namespace, name) = service.split_once('/').unwrap_or_default();
        Self { namespace, name }
    }

    /// How they all begin. Other Services may share it.
    pub fn prefix(&self) -> String {
        let short = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).take(8).collect::<String>();
        format!("k8s-{}-{}-", short(self.namespace), short(self.name))
    }

    pub fn security_group(&self, cluster_name: &str, uid: &str) -> String {
        self.prefix() + &hash(&SHA256, &format!("{cluster_name}{}{}{uid}", self.name, self.namespace))
    }

    pub fn target_group(&self, cluster: &str, port: u16, to: (Protocol, u16), rhythm: (CheckProtocol, u16)) -> String {
        self.prefix() + &self.target_hash(cluster, port, to, rhythm)
    }

    /// Whether the hash in the group's name is this Service's, which stands in for tags that cannot be read. The group
    /// does not tell its listener's port, so each is tried; nor its first check, so the usual ones are.
    pub fn include(&self, cluster: &str, group: &TargetGroup) -> bool {
        let Some((suffix, check)) = group.name.strip_prefix(&self.prefix()).zip(group.check.as_ref()) else {
            return false;
        };
        let usual = [(Tcp, 30), (Http, 10), (Http, 30)].into_iter().filter(|it| *it != check.rhythm());
        let rhythms: Vec<_> = usual.chain([check.rhythm()]).collect();
        let gives_it = |port, rhythm| self.target_hash(cluster, port, (group.protocol, group.port), rhythm) == suffix;
        (1..=u16::MAX).any(|port| rhythms.iter().any(|rhythm| gives_it(port, *rhythm)))
    }

    fn target_hash(&self, cluster: &str, port: u16, to: (Protocol, u16), rhythm: (CheckProtocol, u16)) -> String {
        let Self { namespace, name } = self;
        let (protocol, node_port, check, interval) = (to.0.name(), to.1, rhythm.0.name(), rhythm.1);
        let text = format!("{cluster}{namespace}{name}{port}{node_port}{protocol}instance{check}{interval}");
        hash(&SHA1_FOR_LEGACY_USE_ONLY, &text)
    }
}

/// The first ten hexadecimal digits.
fn hash(algorithm: &'static Algorithm, text: &str) -> String {
    let digest = digest::digest(algorithm, text.as_bytes());
    format!("{:010x}", digest.as_ref().iter().take(5).fold(0u64, |sum, byte| sum << 8 | u64::from(*byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_upstreams() {
        let name = |service, port, to, rhythm| Names::of(service).target_group("prod", port, to, rhythm);
        assert_eq!(name("default/web", 80, (Protocol::Tcp, 30080), (Tcp, 30)), "k8s-default-web-7d2505df92");
        assert_eq!(
            name("kube-system/dns-udp", 53, (Protocol::Udp, 30053), (Tcp, 30)),
            "k8s-kubesyst-dnsudp-efbfe65c30"
        );
        assert_eq!(
            name("ingress-nginx/ingress-nginx-controller", 443, (Protocol::Tcp, 31443), (Http, 10)),
            "k8s-ingressn-ingressn-af594e620b"
        );
        let uid = "0f8c2a4e-7b1d-4c3a-9e5f-6a7b8c9d0e1f";
        assert_eq!(Names::of("default/web").security_group("kubernetes", uid), "k8s-default-web-f10b4a6ed3");
    }
}
