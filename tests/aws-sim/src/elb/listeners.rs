//! The listeners of Classic load balancers.

use std::collections::BTreeSet;

use super::{edit, policies};
use crate::Quotas;
use crate::balancing::{self, INVALID_CONFIGURATION};
use crate::request::Request;
use crate::state::{Account, ClassicBalancer, ClassicListener};
use crate::wire::{Error, Params, Result, Xml, ensure};

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let (listeners, quotas) = (read(params)?, &request.settings.quotas);
    edit(params, request, |aws, balancer| add(aws, balancer, listeners, quotas).map(|()| Xml::new()))
}

pub(super) fn delete(params: &Params, request: Request) -> Result<Xml> {
    let ports: Vec<u16> =
        params.nonempty_list("LoadBalancerPorts")?.iter().map(Params::value).collect::<Result<_>>()?;
    edit(params, request, |_, balancer| {
        balancer.listeners.retain(|port, _| !ports.contains(port));
        Ok(Xml::new())
    })
}

pub(super) fn set_certificate(params: &Params, request: Request) -> Result<Xml> {
    let (port, certificate) = (params.port("LoadBalancerPort")?, params.text("SSLCertificateId")?);
    edit(params, request, |aws, balancer| {
        let listener = find_mut(balancer, port)?;
        ensure!(is_encrypted(&listener.protocol), INVALID_CONFIGURATION, "The listener on port {port} is not secure");
        balancing::check_certificate(aws, &certificate)?;
        listener.certificate = Some(certificate);
        Ok(Xml::new())
    })
}

pub(super) fn find_mut(balancer: &mut ClassicBalancer, port: u16) -> Result<&mut ClassicListener> {
    balancer
        .listeners
        .get_mut(&port)
        .ok_or_else(|| Error::new("ListenerNotFound", format!("No listener is on port {port}")))
}

/// Each with its front port. There is at least one.
pub(super) fn read(params: &Params) -> Result<Vec<(u16, ClassicListener)>> {
    params.nonempty_list("Listeners")?.iter().map(read_one).collect()
}

fn read_one(params: &Params) -> Result<(u16, ClassicListener)> {
    let protocol = params.text("Protocol")?.to_uppercase();
    let default = if is_http(&protocol) { "HTTP" } else { "TCP" };
    let instance_protocol = params.optional_text("InstanceProtocol").as_deref().unwrap_or(default).to_uppercase();
    for protocol in [&protocol, &instance_protocol] {
        let known = matches!(protocol.as_str(), "TCP" | "SSL" | "HTTP" | "HTTPS");
        ensure!(known, "UnsupportedProtocol", "The protocol {protocol} is not supported");
    }
    let same_layer = is_http(&protocol) == is_http(&instance_protocol);
    ensure!(same_layer, "ValidationError", "A {protocol} listener cannot use {instance_protocol} to its instances");
    let certificate = params.optional_text("SSLCertificateId");
    let fits = certificate.is_some() == is_encrypted(&protocol);
    ensure!(fits, "ValidationError", "Secure listeners, and no others, need an SSLCertificateId");
    let instance_port = params.port("InstancePort")?;
    let listener =
        ClassicListener { protocol, instance_protocol, instance_port, certificate, policies: BTreeSet::new() };
    Ok((params.port("LoadBalancerPort")?, listener))
}

pub(super) fn add(
    aws: &Account,
    balancer: &mut ClassicBalancer,
    listeners: Vec<(u16, ClassicListener)>,
    quotas: &Quotas,
) -> Result<()> {
    for (port, mut listener) in listeners {
        if let Some(existing) = balancer.listeners.get(&port) {
            ensure!(
                same(existing, &listener),
                "DuplicateListener",
                "A different listener already exists on port {port}"
            );
            continue;
        }
        let agrees = (balancer.listeners.values().filter(|other| other.instance_port == listener.instance_port))
            .all(|other| is_encrypted(&other.instance_protocol) == is_encrypted(&listener.instance_protocol));
        ensure!(
            agrees,
            INVALID_CONFIGURATION,
            "Listeners disagree on whether port {} is secure",
            listener.instance_port
        );
        if let Some(certificate) = &listener.certificate {
            balancing::check_certificate(aws, certificate)?;
            listener.policies.insert(policies::add_default(balancer));
        }
        balancer.listeners.insert(port, listener);
    }
    let quota = quotas.listeners_per_classic;
    ensure!(
        balancer.listeners.len() <= quota,
        INVALID_CONFIGURATION,
        "A load balancer takes at most {quota} listeners"
    );
    Ok(())
}

/// Whether one create call could have made either.
pub(super) fn same(a: &ClassicListener, b: &ClassicListener) -> bool {
    ClassicListener { policies: b.policies.clone(), ..a.clone() } == *b
}

fn is_http(protocol: &str) -> bool {
    protocol.starts_with("HTTP")
}

pub(super) fn is_encrypted(protocol: &str) -> bool {
    matches!(protocol, "SSL" | "HTTPS")
}

pub(super) fn write((port, listener): (&u16, &ClassicListener)) -> Xml {
    let fields = (Xml::new().text("Protocol", &listener.protocol))
        .text("LoadBalancerPort", port)
        .text("InstanceProtocol", &listener.instance_protocol)
        .text("InstancePort", listener.instance_port)
        .optional("SSLCertificateId", listener.certificate.as_ref());
    Xml::new().child("Listener", fields).strings("PolicyNames", &listener.policies)
}
