//! The policies of Classic load balancers: TLS negotiation for listeners, and the proxy protocol for instance ports.

use std::collections::{BTreeMap, BTreeSet};

use super::{edit, listeners, read};
use crate::balancing::{self, INVALID_CONFIGURATION};
use crate::request::Request;
use crate::state::{ClassicBalancer, ClassicPolicy};
use crate::wire::{Error, Params, Result, Xml, ensure};

const NEGOTIATION: &str = "SSLNegotiationPolicyType";
const PROXY_PROTOCOL: &str = "ProxyProtocolPolicyType";
const REFERENCE: &str = "Reference-Security-Policy";
/// The first is the default.
const PREDEFINED: [&str; 6] = [
    "ELBSecurityPolicy-2016-08",
    "ELBSecurityPolicy-TLS-1-2-2017-01",
    "ELBSecurityPolicy-TLS-1-1-2017-01",
    "ELBSecurityPolicy-2015-05",
    "ELBSecurityPolicy-2015-03",
    "ELBSecurityPolicy-2015-02",
];

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let (name, kind) = (params.text("PolicyName")?, params.text("PolicyTypeName")?);
    ensure!(
        balancing::is_hyphenated(&name),
        "ValidationError",
        "The name '{name}' must be letters, digits and hyphens"
    );
    let attributes: BTreeMap<_, _> = (params.list("PolicyAttributes").iter())
        .map(|attribute| Ok((attribute.text("AttributeName")?, attribute.text("AttributeValue")?)))
        .collect::<Result<_>>()?;
    edit(params, request, |_, balancer| {
        let (attribute, allowed) = match kind.as_str() {
            NEGOTIATION => (REFERENCE, &PREDEFINED[..]),
            PROXY_PROTOCOL => ("ProxyProtocol", &["true", "false"][..]),
            _ => return Err(Error::new("PolicyTypeNotFound", format!("There is no policy type {kind}"))),
        };
        let valid = attributes.len() == 1 && attributes.get(attribute).is_some_and(|it| allowed.contains(&it.as_str()));
        ensure!(valid, INVALID_CONFIGURATION, "A {kind} takes the attribute {attribute}, as one of {allowed:?}");
        let policy = ClassicPolicy { kind, attributes };
        let stored = balancer.policies.entry(name.clone()).or_insert_with(|| policy.clone());
        ensure!(*stored == policy, "DuplicatePolicyName", "A different policy named {name} already exists");
        Ok(Xml::new())
    })
}

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    let names = params.texts("PolicyNames")?;
    let found = balancing::select(&read(params, request)?.policies, &names, |_| true, unknown)?;
    let policies = found.into_iter().map(|(name, policy)| {
        let attributes = policy
            .attributes
            .iter()
            .map(|(name, value)| Xml::new().text("AttributeName", name).text("AttributeValue", value));
        (Xml::new().text("PolicyName", name))
            .text("PolicyTypeName", &policy.kind)
            .members("PolicyAttributeDescriptions", attributes)
    });
    Ok(Xml::new().members("PolicyDescriptions", policies))
}

pub(super) fn set_of_listener(params: &Params, request: Request) -> Result<Xml> {
    let (port, names) = (params.port("LoadBalancerPort")?, read_names(params)?);
    edit(params, request, |_, balancer| {
        check_kind(balancer, &names, NEGOTIATION)?;
        let listener = listeners::find_mut(balancer, port)?;
        let most = usize::from(listeners::is_encrypted(&listener.protocol));
        ensure!(names.len() <= most, INVALID_CONFIGURATION, "The listener on port {port} takes {most} such policies");
        listener.policies = names;
        Ok(Xml::new())
    })
}

pub(super) fn set_of_backend(params: &Params, request: Request) -> Result<Xml> {
    let (port, names) = (params.port("InstancePort")?, read_names(params)?);
    edit(params, request, |_, balancer| {
        check_kind(balancer, &names, PROXY_PROTOCOL)?;
        balancer.backend_policies.insert(port, names);
        balancer.backend_policies.retain(|_, names| !names.is_empty());
        Ok(Xml::new())
    })
}

/// Adds the policy that AWS gives a new secure listener, and returns its name.
pub(super) fn add_default(balancer: &mut ClassicBalancer) -> String {
    let name = PREDEFINED[0].to_owned();
    let policy = ClassicPolicy { kind: NEGOTIATION.into(), attributes: [(REFERENCE.into(), name.clone())].into() };
    balancer.policies.insert(name.clone(), policy);
    name
}

/// The list may be empty, but must be sent.
fn read_names(params: &Params) -> Result<BTreeSet<String>> {
    params
        .optional_list("PolicyNames")
        .ok_or_else(|| params.missing("PolicyNames"))?
        .iter()
        .map(Params::value)
        .collect()
}

fn check_kind(balancer: &ClassicBalancer, names: &BTreeSet<String>, kind: &str) -> Result<()> {
    for name in names {
        let policy = balancer.policies.get(name).ok_or_else(|| unknown(name))?;
        ensure!(policy.kind == kind, INVALID_CONFIGURATION, "The policy {name} cannot be used here");
    }
    Ok(())
}

fn unknown(name: &str) -> Error {
    Error::new("PolicyNotFound", format!("There is no policy with name {name}"))
}
