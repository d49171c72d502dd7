//! Edits that upstream ignores and that leave no trace in what we read from AWS, so only the earlier wish shows them.

use super::{Balancer, Spec};
use crate::k8s::service::Wish;
use crate::lb::annotations::{self, Reader};
use crate::lb::fault::Fault;

impl Spec {
    /// Warns of what differs from `earlier`, the last wish that was applied, and yet will not be applied.
    pub fn warn_of_ignored_edits(&mut self, earlier: Option<&Wish>, wish: &Wish) {
        let is_network = matches!(self.balancer, Balancer::Network(_));
        let mut new = Reader::new(&wish.annotations);
        let mut old = Reader::new(&earlier.unwrap_or(wish).annotations);
        let mut drops_a_key = |annotation| {
            let kept = new.pairs(annotation);
            old.pairs(annotation).keys().any(|key| !kept.contains_key(key))
        };
        let (drops_tag, drops_attribute) =
            (drops_a_key(annotations::TAGS), drops_a_key(annotations::TARGET_GROUP_ATTRIBUTES));
        let retags = old.pairs(annotations::TAGS) != new.pairs(annotations::TAGS);
        let drops_policy = old.text(annotations::TLS_POLICY).is_some() && new.text(annotations::TLS_POLICY).is_none();
        let has_tls = new.text(annotations::CERTIFICATE).is_some();
        let has_own_group = self.given_groups.is_empty();
        for (applies, annotation, effect) in [
            (
                is_network && retags,
                annotations::TAGS,
                "an NLB's parts keep the tags they were made with; retag them in AWS",
            ),
            (!is_network && drops_tag, annotations::TAGS, "tags that it no longer names stay; remove them in AWS"),
            (
                !is_network && retags && has_own_group,
                annotations::TAGS,
                "the security group keeps its tags; retag it in AWS",
            ),
            (drops_policy && has_tls, annotations::TLS_POLICY, "listeners keep their policy; name the one to use"),
            (
                is_network && drops_attribute,
                annotations::TARGET_GROUP_ATTRIBUTES,
                "attributes that it no longer names keep their values; give the values to use",
            ),
        ] {
            if applies {
                self.warnings.push(Fault::new(format!("{} has changed, but {effect}", annotation.key)));
            }
        }
        let timeout = new.raw(annotations::HEALTH_TIMEOUT).filter(|_| is_network);
        let is_fresh = self.identity.published.is_none() || timeout != old.raw(annotations::HEALTH_TIMEOUT);
        if let Some(value) = timeout.filter(|_| is_fresh) {
            let remedy = "an NLB keeps AWS's timeout; remove the annotation";
            self.warnings.push(Fault::value(annotations::HEALTH_TIMEOUT.key, value, remedy));
        }
    }
}
