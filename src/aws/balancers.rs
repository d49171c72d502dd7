//! Finding load balancers of either API, with no more of each than tells whose it is.

use aws_sdk_elasticloadbalancing::types as classic;
use aws_sdk_elasticloadbalancingv2::types as v2;

use super::elb::{PAGE_SIZE, in_batches};
use super::{Aws, AwsError, all_pages, present};
use crate::cluster::Tags;
use crate::lb::ownership::Found;
use crate::lb::policy::Kind;

const DESCRIBE: &str = "DescribeLoadBalancers";
const NOT_FOUND: &str = "LoadBalancerNotFound";

/// A load balancer whose tags have not been read, and the name or ARN under which they can be.
pub struct Untagged {
    pub found: Found,
    /// The IDs of its security groups.
    pub groups: Vec<String>,
    handle: String,
}

/// Whether a load balancer is thought to exist. Only such names share a call, since one unknown name fails it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Odds {
    Likely,
    Unknown,
}

impl Aws {
    /// `None` only when AWS says that the API of `kind` has none.
    pub async fn balancer_named(&self, name: &str, kind: Kind, odds: Odds) -> Result<Option<Untagged>, AwsError> {
        if kind == Kind::Classic {
            self.describe_classic(name, odds, of_classic).await
        } else {
            self.describe_network(name, odds, of_v2).await
        }
    }

    pub(super) async fn describe_classic<T>(
        &self,
        name: &str,
        odds: Odds,
        keep: fn(classic::LoadBalancerDescription) -> Option<T>,
    ) -> Result<Option<T>, AwsError> {
        let ask = |names| in_batches(names, |batch| self.list_classics(Some(batch)));
        let answer = match odds {
            Odds::Likely => {
                self.gatherings.classics.read(&[name], ask, |it, name| is_named(it.load_balancer_name(), name)).await
            }
            Odds::Unknown => ask(vec![name.into()]).await,
        };
        the_one(name, answer.map(|all| all.into_iter().find_map(keep)))
    }

    pub(super) async fn describe_network<T>(
        &self,
        name: &str,
        odds: Odds,
        keep: fn(v2::LoadBalancer) -> Option<T>,
    ) -> Result<Option<T>, AwsError> {
        let ask = |names| in_batches(names, |batch| self.list_networks(Some(batch)));
        let answer = match odds {
            Odds::Likely => {
                self.gatherings.networks.read(&[name], ask, |it, name| is_named(it.load_balancer_name(), name)).await
            }
            Odds::Unknown => ask(vec![name.into()]).await,
        };
        the_one(name, answer.map(|all| all.into_iter().find_map(keep)))
    }

    /// Lists the region, since neither API has a filter.
    pub async fn balancers_of_vpc(&self, vpc: &str, kind: Kind) -> Result<Vec<Untagged>, AwsError> {
        let is_here = |id: Option<&str>| id.is_none_or(|id| id == vpc);
        Ok(if kind == Kind::Classic {
            let all = self.list_classics(None).await?.into_iter();
            all.filter(|it| is_here(it.vpc_id())).filter_map(of_classic).collect()
        } else {
            let all = self.list_networks(None).await?.into_iter();
            all.filter(|it| is_here(it.vpc_id())).filter_map(of_v2).filter(|it| it.found.kind == kind).collect()
        })
    }

    /// Without `names`, all of the region's.
    async fn list_classics(
        &self,
        names: Option<Vec<String>>,
    ) -> Result<Vec<classic::LoadBalancerDescription>, AwsError> {
        let request = self.elb.describe_load_balancers().set_page_size(names.is_none().then_some(PAGE_SIZE));
        let request = request.set_load_balancer_names(names);
        all_pages(|marker| async {
            let page = self.elb_pacing.call(DESCRIBE, request.clone().set_marker(marker).send()).await?;
            Ok((page.load_balancer_descriptions.unwrap_or_default(), page.next_marker))
        })
        .await
    }

    /// The same for the second API, whose load balancers are not all NLBs.
    async fn list_networks(&self, names: Option<Vec<String>>) -> Result<Vec<v2::LoadBalancer>, AwsError> {
        let request = self.elbv2.describe_load_balancers().set_page_size(names.is_none().then_some(PAGE_SIZE));
        let request = request.set_names(names);
        all_pages(|marker| async {
            let page = self.elbv2_pacing.call(DESCRIBE, request.clone().set_marker(marker).send()).await?;
            Ok((page.load_balancers.unwrap_or_default(), page.next_marker))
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

fn is_named(described: Option<&str>, name: &str) -> bool {
    described.is_some_and(|described| described.eq_ignore_ascii_case(name))
}

fn the_one<T>(name: &str, answer: Result<Option<T>, AwsError>) -> Result<Option<T>, AwsError> {
    match answer {
        Err(error) if error.is(NOT_FOUND) => Ok(None),
        Ok(None) => Err(AwsError::incomplete(DESCRIBE, format!("the answer does not describe {name} fully"))),
        answer => answer,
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
