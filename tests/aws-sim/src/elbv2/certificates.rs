//! What TLS listeners add: further certificates, and security policies.

use std::collections::{BTreeMap, BTreeSet};

use super::lookup;
use crate::balancing;
use crate::request::Request;
use crate::wire::{Page, Params, Result, Xml, ensure};

/// The names of predefined policies, after `ELBSecurityPolicy-`.
const POLICIES: [&str; 20] = [
    "2015-05",
    "2016-08",
    "FS-2018-06",
    "FS-1-1-2019-08",
    "FS-1-2-2019-08",
    "FS-1-2-Res-2019-08",
    "FS-1-2-Res-2020-10",
    "TLS-1-0-2015-04",
    "TLS-1-1-2017-01",
    "TLS-1-2-2017-01",
    "TLS-1-2-Ext-2018-06",
    "TLS13-1-0-2021-06",
    "TLS13-1-1-2021-06",
    "TLS13-1-2-2021-06",
    "TLS13-1-2-Ext1-2021-06",
    "TLS13-1-2-Ext2-2021-06",
    "TLS13-1-2-Res-2021-06",
    "TLS13-1-3-2021-06",
    "TLS13-1-2-FIPS-2023-04",
    "TLS13-1-3-FIPS-2023-04",
];

pub(super) fn check_policy(name: &str) -> Result<()> {
    let known = name.strip_prefix("ELBSecurityPolicy-").is_some_and(|rest| POLICIES.contains(&rest));
    ensure!(known, "SSLPolicyNotFound", "SSL policy '{name}' not found");
    Ok(())
}

pub(super) fn add(params: &Params, request: Request) -> Result<Xml> {
    let added = read(params)?;
    let (aws, arn) = lookup::admit(params, request, "ListenerArn")?;
    added.iter().try_for_each(|certificate| balancing::check_certificate(aws, certificate))?;
    let listener = lookup::listener_mut(aws, &arn)?;
    ensure!(listener.protocol == "TLS", "ValidationError", "Only a TLS listener takes certificates");
    ensure!(listener.extra_certificates.union(&added).count() <= 25, "TooManyCertificates", "A listener takes 25 more");
    let reply = Xml::new().members("Certificates", added.iter().map(|certificate| write(certificate, false)));
    listener.extra_certificates.extend(added);
    Ok(reply)
}

pub(super) fn remove(params: &Params, request: Request) -> Result<Xml> {
    let removed = read(params)?;
    let (aws, arn) = lookup::admit(params, request, "ListenerArn")?;
    let listener = lookup::listener_mut(aws, &arn)?;
    let takes_default =
        removed.difference(&listener.extra_certificates).any(|it| Some(it) == listener.certificate.as_ref());
    ensure!(!takes_default, "OperationNotPermitted", "The default certificate cannot be removed");
    listener.extra_certificates.retain(|certificate| !removed.contains(certificate));
    Ok(Xml::new())
}

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::elb(params, &request)?;
    let (aws, arn) = lookup::admit(params, request, "ListenerArn")?;
    let (_, _, listener) = lookup::listener(aws, &arn)?;
    // The default certificate is listed twice if it has been added as well.
    let all = listener
        .certificate
        .iter()
        .map(|it| (it, true))
        .chain(listener.extra_certificates.iter().map(|it| (it, false)));
    let keyed: BTreeMap<_, _> = all.map(|entry| (format!("{}/{}", entry.0, entry.1), entry)).collect();
    Ok(page.write("Certificates", &keyed, |(certificate, is_default)| write(certificate, *is_default)))
}

fn read(params: &Params) -> Result<BTreeSet<String>> {
    let listed = params.nonempty_list("Certificates")?;
    ensure!(listed.len() == 1, "ValidationError", "You can specify one certificate per call");
    listed.iter().map(|certificate| certificate.text("CertificateArn")).collect()
}

fn write(arn: &str, is_default: bool) -> Xml {
    Xml::new().text("CertificateArn", arn).text("IsDefault", is_default)
}
