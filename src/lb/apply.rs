//! Takes the steps of a plan, once each. After any error the caller observes and plans again.

use std::collections::HashMap;
use std::time::Duration;

use super::observe::Account;
use super::step::{ClassicStep, GroupStep, Step};
use crate::aws::AwsError;

/// How long AWS may contradict itself, or throttle us, before the Service's owner is told.
const LAG_PATIENCE: Duration = Duration::from_secs(60);
/// The interfaces of a deleted load balancer keep its group in use for minutes.
const RELEASE_PATIENCE: Duration = Duration::from_secs(600);

/// For how long `error` only means "not yet": AWS has yet to catch up with a write, or we with AWS.
pub fn patience(error: &AwsError) -> Option<Duration> {
    match error.code.as_deref()? {
        "DependencyViolation" => Some(RELEASE_PATIENCE),
        "InvalidGroup.Duplicate"
        | "InvalidGroup.NotFound"
        | "InvalidPermission.Duplicate"
        | "InvalidPermission.NotFound"
        | "InvalidSecurityGroup"
        | "DuplicateLoadBalancerName"
        | "DuplicateListener"
        | "LoadBalancerNotFound"
        | "ListenerNotFound"
        | "PolicyNotFound"
        | "InvalidInstance" => Some(LAG_PATIENCE),
        _ => error.is_throttled().then_some(LAG_PATIENCE),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Applied {
    /// With the hostname of the load balancer, if the steps created it.
    All(Option<String>),
    /// IAM denied a step that a new plan will do without.
    Replan,
}

impl Account {
    pub async fn apply(&self, service: &str, steps: &[Step]) -> Result<Applied, AwsError> {
        let (mut created, mut hostname) = (HashMap::new(), None);
        for step in steps {
            let step = step.clone().with_ids(&created);
            tracing::info!(service, %step, "Changing AWS");
            let result = match &step {
                Step::Group(step) => self.change_group(step, &mut created).await,
                Step::Classic { name, step } => {
                    self.change_classic(name, step).await.map(|new| hostname = new.or(hostname.take()))
                }
            };
            match result {
                Err(error) if self.rights.excuses(&error) => return Ok(Applied::Replan),
                result => result?,
            }
        }
        Ok(Applied::All(hostname))
    }

    async fn change_group(&self, step: &GroupStep, created: &mut HashMap<String, String>) -> Result<(), AwsError> {
        match step {
            GroupStep::Create { name, description, tags } => {
                let id = self.aws.create_group(&self.policy.cluster.vpc, name, description, tags).await?;
                created.insert(name.clone(), id);
                Ok(())
            }
            GroupStep::Tag { id, tags } => self.aws.create_tags(vec![id.clone()], tags).await,
            GroupStep::Authorize { group, rules } => self.aws.authorize(&group.to_string(), rules).await,
            GroupStep::Revoke { id, rules } => self.aws.revoke(id, rules).await,
            GroupStep::Delete { id } => self.aws.delete_group(id).await,
        }
    }

    async fn change_classic(&self, name: &str, step: &ClassicStep) -> Result<Option<String>, AwsError> {
        match (step, self.aws.change_classic(name, step).await) {
            (ClassicStep::CreatePolicy(_), Err(error)) if error.is("DuplicatePolicyName") => Ok(None),
            (ClassicStep::Register(instances), Err(error)) if error.is("InvalidInstance") => {
                self.fleet.forget(instances).await;
                Err(error)
            }
            (_, result) => result,
        }
    }
}
