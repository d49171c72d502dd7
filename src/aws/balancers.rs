//! Finding load balancers of either API, with no more of each than tells whose it is.

use aws_sdk_elasticloadbalancing::types as classic;
use aws_sdk_elasticloadbalancingv2::types as v2;

use super::elb::{DESCRIBE, NOT_FOUND, PAGE_SIZE};
use super::{Aws, AwsError, all_pages, present};
use crate::cluster::Tags;
use crate::lb::ownership::Found;
use crate::lb::policy::Kind;

/// A load balancer whose tags have not been read, and the name or ARN under which they can be.
pub struct Untagged {
    pub found: Found,
    /// The IDs of its security groups.
    pub groups: Vec<String>,
    handle: String,
}

impl Aws {
    /// `None` only when AWS says that the API of `kind` has none.
    pub async fn balancer_named(&self, name: &str, kind: Kind) -> Result<Option<Untagged>, AwsError> {
        let answer = if kind == Kind::Classic {
            let answer = self
                .elb_pacing
                .call(DESCRIBE, self.elb.describe_load_balancers().load_balancer_names(name).send())
                .await;
            answer.map(|it| it.load_balancer_descriptions.into_iter().flatten().find_map(of_classic))
        } else {
            let answer =
                self.elbv2_pacing.call(DESCRIBE, self.elbv2.describe_load_balancers().names(name).send()).await;
            answer.map(|it| it.load_balancers.into_iter().flatten().find_map(of_v2))
        };
        match answer {
            Err(error) if error.is(NOT_FOUND) => Ok(None),
            Ok(None) => Err(AwsError::incomplete(DESCRIBE, format!("the answer lacks {name}"))),
            answer => answer,
        }
    }

    /// Lists the region, since neither API has a filter.
    pub async fn balancers_of_vpc(&self, vpc: &str, kind: Kind) -> Result<Vec<Untagged>, AwsError> {
        let is_here = |id: Option<&str>| id.is_none_or(|id| id == vpc);
        all_pages(|marker| async {
            if kind == Kind::Classic {
                let request = self.elb.describe_load_balancers().page_size(PAGE_SIZE).set_marker(marker);
                let page = self.elb_pacing.call(DESCRIBE, request.send()).await?;
                let all = page.load_balancer_descriptions.into_iter().flatten();
                Ok((all.filter(|it| is_here(it.vpc_id())).filter_map(of_classic).collect(), page.next_marker))
            } else {
                let request = self.elbv2.describe_load_balancers().page_size(PAGE_SIZE).set_marker(marker);
                let page = self.elbv2_pacing.call(DESCRIBE, request.send()).await?;
                let all = page.load_balancers.into_iter().flatten().filter(|it| is_here(it.vpc_id()));
                Ok((all.filter_map(of_v2).filter(|it| it.found.kind == kind).collect(), page.next_marker))
            }
        })
        .await
    }

    /// For load balancers of one API.
    pub async fn with_tags(&self, balancers: &[Untagged]) -> Result<Vec<Found>, AwsError> {
        let handles = Vec::from_iter(balancers.iter().map(|it| it.handle.clone()));
        let mut tags = match balancers.first().map(|it| it.found.kind) {
            Some(Kind::Classic) => self.classic_tags_by_name(&handles).await?,
            _ => self.network_tags_by_arn(&handles).await?,
        };
        let tagged = |it: &Untagged| Found { tags: tags.remove(&it.handle).or(Some(Tags::new())), ..it.found.clone() };
        Ok(balancers.iter().map(tagged).collect())
    }
}

fn of_classic(described: classic::LoadBalancerDescription) -> Option<Untagged> {
    let (name, hostname) = (present(described.load_balancer_name)?, described.dns_name.unwrap_or_default());
    let groups = described.security_groups.unwrap_or_default();
    Some(Untagged {
        handle: name.clone(),
        groups,
        found: Found { name, kind: Kind::Classic, hostname, ..Found::default() },
    })
}

fn of_v2(described: v2::LoadBalancer) -> Option<Untagged> {
    let state = described.state().and_then(|state| state.code());
    let found = Found {
        kind: if described.r#type() == Some(&v2::LoadBalancerTypeEnum::Network) {
            Kind::Network
        } else {
            Kind::External
        },
        is_provisioning: state == Some(&v2::LoadBalancerStateEnum::Provisioning),
        has_failed: state == Some(&v2::LoadBalancerStateEnum::Failed),
        name: present(described.load_balancer_name)?,
        hostname: described.dns_name.unwrap_or_default(),
        tags: None,
    };
    let groups = described.security_groups.unwrap_or_default();
    Some(Untagged { found, groups, handle: present(described.load_balancer_arn)? })
}
