//! The instances of Classic load balancers, and their health check.

use std::collections::BTreeSet;

use super::edit;
use crate::balancing;
use crate::request::Request;
use crate::state::{ClassicBalancer, ClassicHealthCheck};
use crate::wire::{Params, Result, Xml, ensure};

pub(super) fn register(params: &Params, request: Request) -> Result<Xml> {
    let (ids, quota) = (read(params)?, request.settings.quotas.instances_per_classic);
    edit(params, request, |aws, balancer| {
        for id in &ids {
            let running = balancing::is_running_in(aws, id, &balancer.vpc_id);
            ensure!(running, "InvalidInstance", "EC2 instance {id} is not running in the load balancer's VPC.");
        }
        balancer.instances.extend(ids);
        ensure!(
            balancer.instances.len() <= quota,
            "ValidationError",
            "A load balancer takes at most {quota} instances"
        );
        Ok(write(balancer))
    })
}

pub(super) fn deregister(params: &Params, request: Request) -> Result<Xml> {
    let ids = read(params)?;
    edit(params, request, |_, balancer| {
        for id in &ids {
            ensure!(balancer.instances.remove(id), "InvalidInstance", "EC2 instance {id} is not registered.");
        }
        Ok(write(balancer))
    })
}

pub(super) fn configure_health_check(params: &Params, request: Request) -> Result<Xml> {
    let check = ClassicHealthCheck {
        target: params.text("HealthCheck.Target")?,
        interval: params.required_within("HealthCheck.Interval", 5..=300)?,
        timeout: params.required_within("HealthCheck.Timeout", 2..=60)?,
        healthy_threshold: params.required_within("HealthCheck.HealthyThreshold", 2..=10)?,
        unhealthy_threshold: params.required_within("HealthCheck.UnhealthyThreshold", 2..=10)?,
    };
    ensure!(check.timeout < check.interval, "ValidationError", "HealthCheck timeout must be less than interval");
    ensure!(is_target(&check.target), "ValidationError", "'{}' is not a health check's target", check.target);
    edit(params, request, |_, balancer| {
        balancer.health_check = check;
        Ok(write_health_check(&balancer.health_check))
    })
}

fn is_target(target: &str) -> bool {
    let (protocol, rest) = target.split_once(':').unwrap_or_default();
    let (port, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let path_fits = match protocol.to_uppercase().as_str() {
        "TCP" | "SSL" => path.is_empty(),
        "HTTP" | "HTTPS" => (1..=1024).contains(&path.len()) && path.chars().all(|it| it.is_ascii_graphic()),
        _ => false,
    };
    path_fits && port.parse::<u16>().is_ok_and(|port| port > 0)
}

fn read(params: &Params) -> Result<BTreeSet<String>> {
    params.nonempty_list("Instances")?.iter().map(|instance| instance.text("InstanceId")).collect()
}

pub(super) fn write(balancer: &ClassicBalancer) -> Xml {
    Xml::new().members("Instances", balancer.instances.iter().map(|id| Xml::new().text("InstanceId", id)))
}

pub(super) fn write_health_check(check: &ClassicHealthCheck) -> Xml {
    let fields = (Xml::new().text("Target", &check.target))
        .text("Interval", check.interval)
        .text("Timeout", check.timeout)
        .text("HealthyThreshold", check.healthy_threshold)
        .text("UnhealthyThreshold", check.unhealthy_threshold);
    Xml::new().child("HealthCheck", fields)
}
