//! Whose a load balancer is, where names are readable or chosen and so prove nothing.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::annotations::{self, Reader};
use super::fault::{Fault, Reason};
use super::names::{self, Names};
use super::policy::{Identity, Kind, Policy, SERVICE_TAG, UID_TAG};
use crate::cluster::{CLUSTER_TAG_PREFIX, Tags};
use crate::k8s::service::{DELETION_POLICY, Service, Wish};

/// How all the tags that only `aws/v2` writes begin.
pub const TAG_PREFIX: &str = "aws-ccm/";
pub const ADOPTED_TAG: &str = "aws-ccm/adopted";
pub const RETAINED_TAG: &str = "aws-ccm/retained";
/// The UID of the Service that a load balancer was made for, once a successor has taken it over.
pub const ORIGIN_TAG: &str = "aws-ccm/origin-uid";
/// The AWS Load Balancer Controller names its security groups as we do, and marks all that it makes with this.
pub const OTHER_CONTROLLERS_TAG: &str = "elbv2.k8s.aws/cluster";

/// As much of a load balancer as tells whose it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    pub name: String,
    /// [`Kind::External`] for an application or gateway load balancer.
    pub kind: Kind,
    pub hostname: String,
    pub is_provisioning: bool,
    pub has_failed: bool,
    /// `None` if IAM keeps `aws` from reading them.
    pub tags: Option<Tags>,
}

impl Found {
    fn tag(&self, key: &str) -> Option<&str> {
        self.tags.as_ref()?.get(key).map(String::as_str)
    }

    pub fn is_retained(&self) -> bool {
        self.tag(RETAINED_TAG) == Some("true")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Ours,
    /// A predecessor retained it, and the Service asks for it by name.
    Bequeathed,
    Foreign,
}

impl Identity {
    /// The load balancer, unless the Service has none or has yet to take it over.
    pub fn owned(&self) -> Option<&Arc<Found>> {
        self.found.as_ref().filter(|found| found.tag(UID_TAG).is_none_or(|uid| uid == self.uid))
    }
}

/// Whether deletion is to leave the load balancer.
pub fn retains(wish: &Wish) -> Result<bool, Fault> {
    match wish.annotations.get(DELETION_POLICY).map_or("", String::as_str) {
        value if value.eq_ignore_ascii_case("Retain") => Ok(true),
        value if value.eq_ignore_ascii_case("Delete") || value.is_empty() => Ok(false),
        value => Err(Fault::value(DELETION_POLICY, value, "use Retain or Delete")),
    }
}

pub fn chosen_name(wish: &Wish) -> Option<&str> {
    Reader::new(&wish.annotations).text(annotations::NAME).filter(|name| names::is_valid(name))
}

impl Policy {
    /// The readable and the opaque name. Both cover the Service's UID.
    pub fn derived_names(&self, service: &Service) -> [String; 2] {
        [Names::of(&service.key).readable(&self.cluster.id, &service.uid), names::opaque(&service.uid)]
    }

    pub(super) fn wished_name(&self, service: &Service) -> String {
        let [readable, opaque] = self.derived_names(service);
        chosen_name(&service.wish).map_or(if self.config.readable_names { readable } else { opaque }, str::to_owned)
    }

    /// Under `aws`, whether a Service shows signs of having been served by `aws/v2`. Others cost no extra call.
    pub fn must_locate(&self, service: &Service) -> bool {
        let is_v2s = |(name, _): (&str, Kind)| {
            name == self.derived_names(service)[0] || Some(name) == chosen_name(&service.wish)
        };
        let is_published = || service.hostname.as_deref().and_then(names::behind).is_some_and(is_v2s);
        self.provider.owned_by_tags || service.readiness.is_some() || (!self.is_others(service) && is_published())
    }

    pub fn claim(&self, service: &Service, found: &Found) -> Claim {
        let (none, names_service) = (Tags::new(), found.tag(SERVICE_TAG).map(|it| *it == *service.key));
        let tags = found.tags.as_ref().unwrap_or(&none);
        let in_cluster = self.cluster.includes(tags);
        let of_other_cluster = !in_cluster && tags.keys().any(|key| key.starts_with(CLUSTER_TAG_PREFIX));
        let of_other_tool = found.kind == Kind::External || tags.contains_key(OTHER_CONTROLLERS_TAG);
        if of_other_cluster || of_other_tool || names_service == Some(false) {
            return Claim::Foreign;
        }
        let is_tagged = in_cluster && names_service.is_some();
        let is_chosen = chosen_name(&service.wish).is_some_and(|name| name.eq_ignore_ascii_case(&found.name));
        match found.tag(UID_TAG) {
            Some(uid) if is_tagged && *uid == *service.uid => Claim::Ours,
            Some(_) if is_tagged && is_chosen && found.is_retained() => Claim::Bequeathed,
            Some(uid) if *uid != *service.uid => Claim::Foreign,
            // Earlier controllers wrote no UID, and tags can be removed by hand. Then it takes two witnesses.
            uid => {
                let is_derived = self.derived_names(service).contains(&found.name);
                let is_published = service.hostname.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&found.hostname));
                let is_marked = found.tags.is_none() && service.readiness.is_some();
                let witnesses = [is_tagged || uid.is_some() || is_marked, is_derived, is_published];
                if witnesses.into_iter().filter(|it| *it).count() >= 2 { Claim::Ours } else { Claim::Foreign }
            }
        }
    }

    /// The identity of a Service that has, or inherits, this load balancer.
    pub fn identity_with(&self, service: &Service, found: Arc<Found>) -> Identity {
        // A name that covers the UID outranks the tags, which earlier controllers let an annotation set.
        let may_be_inherited = !self.derived_names(service).contains(&found.name);
        let origin = found.tag(ORIGIN_TAG).or(found.tag(UID_TAG)).filter(|_| may_be_inherited).unwrap_or(&service.uid);
        let is_untouched = !found.tags.iter().flat_map(Tags::keys).any(|key| key.starts_with(TAG_PREFIX));
        Identity {
            name: found.name.clone(),
            kind: found.kind,
            adopted: found.tag(ADOPTED_TAG).is_some() || (is_untouched && found.name == names::opaque(&service.uid)),
            needs_tag_proof: false,
            is_located: true,
            found: Some(found.clone()),
            ..self.identity_from(service, origin)
        }
    }

    /// The identity of a Service that has no load balancer, where these were found in the search for one.
    pub fn identity_without(&self, service: &Service, others: &[Arc<Found>]) -> Identity {
        let identity = self.identity(service);
        let rival = others.iter().find(|it| it.name.eq_ignore_ascii_case(&identity.name)).cloned();
        Identity { is_located: true, rival, ..identity }
    }

    /// `aws` goes by the name again, unless it has located a load balancer that `aws/v2` made or handed down.
    pub fn in_effect(&self, service: &Service, located: Identity) -> Identity {
        let is_as_ours = located.adopted && located.name == names::opaque(&service.uid);
        let is_v2s = !is_as_ours && located.owned().is_some();
        if self.provider.owned_by_tags || is_v2s { located } else { self.identity(service) }
    }

    /// The warning of `aws` about a load balancer that it cannot keep in step.
    pub fn beyond_us(&self, identity: &Identity) -> Option<Fault> {
        (identity.is_located && !self.provider.owned_by_tags).then(|| {
            Fault::new(format!(
                "load balancer {} was made by aws/v2, so it follows the Nodes but no edit: run with \
                 --cloud-provider=aws/v2, or make the Service anew",
                identity.name
            ))
        })
    }

    /// What is wrong with the kind, the name and the deletion policy that a Service asks for.
    pub fn objections(&self, service: &Service, identity: &Identity) -> Vec<Fault> {
        if !self.provider.owned_by_tags {
            return Vec::new();
        }
        let mut reader = Reader::new(&service.wish.annotations);
        reader.faults.extend(retains(&service.wish).err());
        self.judge_kind(service, identity, &mut reader);
        self.judge_name(service, identity, &mut reader);
        reader.faults
    }

    fn judge_kind(&self, service: &Service, identity: &Identity, reader: &mut Reader) {
        let value = reader.text(annotations::TYPE);
        if !matches!(value, None | Some("nlb" | "classic")) {
            return reader.refuse(annotations::TYPE, "use nlb or classic, or remove the annotation");
        }
        // Without the annotation, earlier controllers made a Classic load balancer.
        if identity.kind != self.kind(&service.wish) && !(identity.adopted && value.is_none()) {
            let (has, right) = match identity.kind {
                Kind::Classic => ("a Classic load balancer", "classic"),
                _ => ("an NLB", "nlb"),
            };
            let remedy =
                format!("the Service has {has}, which cannot change its kind; use {right}, or make the Service anew");
            reader.faults.push(replacement(annotations::TYPE.key, value, remedy));
        }
    }

    fn judge_name(&self, service: &Service, identity: &Identity, reader: &mut Reader) {
        let (key, value, name) = (annotations::NAME.key, reader.text(annotations::NAME), &identity.name);
        if value.is_some_and(|value| !names::is_valid(value)) {
            let remedy =
                "use up to 32 letters, digits and hyphens, with no hyphen at either end and no internal- in front";
            return reader.refuse(annotations::NAME, remedy);
        }
        let is_derived = self.derived_names(service).contains(name);
        if !value.map_or(is_derived, |value| value.eq_ignore_ascii_case(name)) {
            let undo = if is_derived { "remove the annotation".into() } else { format!("use {name}") };
            let remedy = format!("AWS cannot rename load balancer {name}; {undo}, or make the Service anew");
            reader.faults.push(replacement(key, value, remedy));
        }
        if let Some(rival) = &identity.rival {
            let holder = match (self.is_neighbour(rival), rival.is_retained()) {
                (true, true) => "a load balancer that is retained for another Service",
                (true, false) => "the load balancer of another Service",
                (false, _) => "a load balancer that this cluster did not make",
            };
            reader.faults.push(name_taken(name, holder));
        }
    }

    fn is_neighbour(&self, found: &Found) -> bool {
        found.tag(SERVICE_TAG).is_some() && found.tags.as_ref().is_some_and(|tags| self.cluster.includes(tags))
    }
}

pub fn name_taken(name: &str, holder: &str) -> Fault {
    let text = format!("the name {name:?} is taken by {holder}: choose another in {}", annotations::NAME.key);
    Fault::new(text).because(Reason::NameTaken)
}

fn replacement(key: &str, value: Option<&str>, remedy: String) -> Fault {
    let fault = match value {
        Some(value) => Fault::value(key, value, remedy),
        None => Fault::new(format!("{key} is absent: {remedy}")),
    };
    fault.because(Reason::ReplacementRequired)
}
