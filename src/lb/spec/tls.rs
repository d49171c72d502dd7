//! Which ports end TLS, for both kinds.

use crate::k8s::service::{Port, Wish};
use crate::lb::annotations::{self, Reader};

/// Gives the certificate, if any, of each port.
pub(super) fn certificates<'a>(
    wish: &Wish,
    trims: bool,
    reader: &mut Reader<'a>,
) -> impl Fn(&Port) -> Option<String> + use<'a> {
    let certificate = reader.text(annotations::CERTIFICATE);
    let tls_ports = reader.text(annotations::TLS_PORTS).filter(|ports| *ports != "*");
    // Upstream does not trim the items, and trimming would turn a plain port of an adopted Service to TLS.
    let selects = move |item: &str, port: &Port| selects(if trims { item.trim() } else { item }, port);
    let uses_tls = move |port: &Port| tls_ports.is_none_or(|items| items.split(',').any(|item| selects(item, port)));
    let hidden = |port: &Port| tls_ports.is_some_and(|items| items.split(',').any(|item| selects(item.trim(), port)));
    if certificate.is_some() && wish.ports.iter().any(|port| !uses_tls(port) && hidden(port)) {
        reader
            .warn(annotations::TLS_PORTS, "an item with a space selects no port and leaves it plain; remove the space");
    }
    move |port| certificate.filter(|_| uses_tls(port)).map(str::to_owned)
}

/// For a Service that has a port with TLS.
pub(super) fn check_certificate(is_list: bool, reader: &mut Reader) {
    let is_arn = |text: &str| text.to_ascii_lowercase().starts_with("arn:");
    // The name of an IAM certificate may hold a comma, so only a list is split.
    let are_arns =
        |text: &str| text.split(|c| is_list && c == ',').all(|arn| is_arn(if is_list { arn.trim() } else { arn }));
    if reader.text(annotations::CERTIFICATE).is_some_and(|text| !are_arns(text)) {
        reader.refuse(annotations::CERTIFICATE, "use the ARN of an ACM or IAM certificate");
    }
}

pub(super) fn check_policy(policy: &str, reader: &mut Reader) {
    if !super::is_plain_name(policy) {
        reader.refuse(annotations::TLS_POLICY, "name a policy of AWS's, such as ELBSecurityPolicy-TLS-1-2-2017-01");
    }
}

fn selects(item: &str, port: &Port) -> bool {
    match item.parse::<i64>() {
        Ok(number) => number == i64::from(port.port),
        Err(_) => item == port.name,
    }
}
