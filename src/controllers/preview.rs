//! What each controller would do now, from its own observing and planning, for `plan` and `check`.

use std::collections::HashMap;
use std::fmt::Display;

use serde::Serialize;

use super::resolve::Unresolved;
use super::{Context, health, lifecycle, node, route, service, tagging};
use crate::config::Controller;
use crate::k8s::node::Node;

/// For one object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Preview {
    pub kind: &'static str,
    pub name: String,
    pub steps: Vec<PlannedStep>,
    /// Why its wish cannot be met.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
    /// Look-ups that failed, which leave open what would be done.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedStep {
    pub description: String,
    pub interrupts_traffic: bool,
}

impl Preview {
    pub fn new(kind: &'static str, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), ..Self::default() }
    }

    pub fn of_node(node: &Node) -> Self {
        Self::new("Node", &*node.name)
    }

    pub fn step(mut self, step: impl Display, interrupts_traffic: bool) -> Self {
        self.steps.push(PlannedStep { description: step.to_string(), interrupts_traffic });
        self
    }

    pub fn harmless_steps(self, steps: impl IntoIterator<Item = impl Display>) -> Self {
        steps.into_iter().fold(self, |preview, step| preview.step(step, false))
    }

    pub fn refusal(mut self, cause: impl Display) -> Self {
        self.refusals.push(cause.to_string());
        self
    }

    pub fn error(mut self, error: impl Display) -> Self {
        self.errors.push(error.to_string());
        self
    }

    pub(super) fn unresolved(self, cause: &Unresolved) -> Self {
        if matches!(cause, Unresolved::Aws(_)) { self.error(cause) } else { self.refusal(cause) }
    }

    fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.refusals.is_empty() && self.warnings.is_empty() && self.errors.is_empty()
    }
}

/// Writes nothing, but leaves `ctx.nodes` as the controller would. `progress` hears how far long work has come.
pub async fn of(controller: Controller, ctx: &Context, progress: &dyn Fn(&str)) -> Vec<Preview> {
    match controller {
        Controller::Node => node::preview(ctx).await,
        Controller::Lifecycle => lifecycle::preview(ctx).await,
        Controller::Route => route::preview(ctx).await,
        Controller::Service => service::preview(ctx, progress).await,
        Controller::Tagging => tagging::preview(ctx),
        Controller::Health => health::preview(ctx).await,
    }
}

/// One for each object that has anything to tell, in the order of first mention.
pub fn merged(previews: Vec<Preview>) -> Vec<Preview> {
    let (mut merged, mut places) = (Vec::<Preview>::new(), HashMap::new());
    for preview in previews.into_iter().filter(|preview| !preview.is_empty()) {
        let place = *places.entry((preview.kind, preview.name.clone())).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(known) => {
                known.steps.extend(preview.steps);
                known.refusals.extend(preview.refusals);
                known.warnings.extend(preview.warnings);
                known.errors.extend(preview.errors);
            }
            None => merged.push(preview),
        }
    }
    merged
}
