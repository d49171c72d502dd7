//! Takes the lots in order, and then waits for what AWS has yet to let go of. A listing goes the same way, unwritten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::choice::Lot;
use super::report::{Item, Outcome, Report};
use crate::aws::{Aws, AwsError, Route};
use crate::commands::terminal::counted;
use crate::lb::apply::Applied;
use crate::lb::group::{Group, GroupRef, Traffic};
use crate::lb::observe::Account;
use crate::lb::step::{ClassicStep, GroupStep, NetworkStep, Step};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Sweep<'a> {
    pub aws: &'a Aws,
    pub account: &'a Account,
    pub traffic_in_use: &'a BTreeSet<Traffic>,
    pub deletes: bool,
    pub report: &'a mut Report,
    /// As the steps so far have left them.
    pub groups: BTreeMap<String, Group>,
    /// A new reading may not show these yet.
    pub taken: Vec<Step>,
    /// The hostnames of the load balancers that have been deleted.
    pub gone: BTreeSet<String>,
}

impl Sweep<'_> {
    pub async fn run(mut self, routes: &[(String, Route)], lots: &[Lot], timeout: Duration) {
        // First, as a route is deleted by its destination, which a new Node may soon be given.
        for (table, route) in routes {
            let outcome = match self.deletes {
                true => self.aws.delete_route(table, route.destination).await.into(),
                false => Outcome::Listed,
            };
            self.report.add(Item::of_route(table, route), outcome);
        }
        let mut waiting = Vec::new();
        for (lot, number) in lots.iter().zip(1..) {
            let verb = if self.deletes { "Deleting" } else { "Looking at" };
            self.report.progress.show(&format!("{verb} {number} of {}", lots.len()));
            match self.steps(lot).await {
                Ok(steps) => self.take(lot, steps, &mut waiting).await,
                Err(cause) if self.deletes => self.report.add(Item::of_lot(lot), Outcome::Failed(cause.to_string())),
                Err(cause) => self.report.add(Item::of_lot(lot), Outcome::Blocked(cause.to_string())),
            }
        }
        self.wait_for(waiting, timeout).await;
    }

    async fn take(&mut self, lot: &Lot, steps: Vec<Step>, waiting: &mut Vec<(Item, Step)>) {
        let mut is_halted = false;
        for step in steps {
            let item = Item::of_step(lot, &step);
            let outcome = match self.deletes {
                _ if is_halted => Outcome::Skipped,
                false => Outcome::Listed,
                true => self.attempt(&step).await,
            };
            match &outcome {
                Outcome::Listed | Outcome::Deleted => self.note_taken(lot, step),
                Outcome::Waiting(_) => waiting.push((item.clone(), step)),
                // Nothing depends on a target group.
                _ => is_halted |= !matches!(step, Step::Targets { .. }),
            }
            self.report.add(item, outcome);
        }
    }

    async fn attempt(&self, step: &Step) -> Outcome {
        let is_last = matches!(step, Step::Targets { .. } | Step::Group(GroupStep::Delete { .. }));
        match self.account.apply("cleanup", std::slice::from_ref(step)).await {
            Ok(Applied::All(_)) => Outcome::Deleted,
            Ok(Applied::Replan) => Outcome::Failed("AWS refused it".into()),
            Err(error) if error.is("InvalidGroup.NotFound") || error.is("LoadBalancerNotFound") => Outcome::Deleted,
            Err(error) if is_last && may_pass(&error) => match self.holder_of_rule_from(step) {
                Some(holder) => Outcome::Failed(format!("a rule of {holder} names it; revoke that")),
                None => Outcome::Waiting(error.to_string()),
            },
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// No wait would help against such a rule.
    fn holder_of_rule_from(&self, step: &Step) -> Option<&String> {
        let Step::Group(GroupStep::Delete { id }) = step else { return None };
        let source = GroupRef::Id(id.clone());
        self.groups.values().find(|it| it.id != *id && it.admits(&source)).map(|it| &it.id)
    }

    fn note_taken(&mut self, lot: &Lot, step: Step) {
        match &step {
            Step::Classic { step: ClassicStep::Delete, .. } | Step::Network { step: NetworkStep::Delete, .. } => {
                self.gone.extend(lot.balancer.iter().map(|it| it.found.hostname.clone()));
            }
            Step::Group(GroupStep::Delete { id }) => drop(self.groups.remove(id)),
            _ => self.forget_rules(&step),
        }
        self.taken.push(step);
    }

    pub(super) fn forget_rules(&mut self, step: &Step) {
        if let Step::Group(GroupStep::Revoke { id, rules }) = step
            && let Some(group) = self.groups.get_mut(id)
        {
            group.rules.retain(|rule, text| rules.get(rule) != Some(text));
        }
    }

    async fn wait_for(&mut self, mut waiting: Vec<(Item, Step)>, timeout: Duration) {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        while !waiting.is_empty() {
            let (count, spent) = (counted(waiting.len(), "item"), began.elapsed().as_secs());
            self.report
                .progress
                .show(&format!("Waiting for AWS to let go of {count}: {spent}s of at most {timeout:?}"));
            sleep(pause.min(timeout.saturating_sub(began.elapsed()))).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            let is_late = began.elapsed() >= timeout;
            for (item, step) in std::mem::take(&mut waiting) {
                match self.attempt(&step).await {
                    Outcome::Waiting(cause) if is_late => {
                        let cause = format!("still in use after {timeout:?}; run cleanup again later ({cause})");
                        self.report.add(item, Outcome::Failed(cause));
                    }
                    Outcome::Waiting(_) => waiting.push((item, step)),
                    outcome => self.report.add(item, outcome),
                }
            }
        }
    }
}

/// The interfaces of a deleted load balancer linger for minutes.
fn may_pass(error: &AwsError) -> bool {
    crate::lb::apply::patience(error).is_some()
}
