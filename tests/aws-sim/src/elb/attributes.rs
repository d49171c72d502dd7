//! The attributes of Classic load balancers. A group of them that is not sent stays as it is.

use super::{edit, read};
use crate::request::Request;
use crate::state::{AccessLog, ClassicAttributes};
use crate::wire::{Params, Result, Xml, ensure};

const DESYNC_MODE: &str = "elb.http.desyncmitigationmode";

pub(super) fn describe(params: &Params, request: Request) -> Result<Xml> {
    Ok(write(&read(params, request)?.attributes))
}

pub(super) fn modify(params: &Params, request: Request) -> Result<Xml> {
    let given = params.structure("LoadBalancerAttributes").ok_or_else(|| params.missing("LoadBalancerAttributes"))?;
    let cross_zone = given.optional("CrossZoneLoadBalancing.Enabled")?;
    let idle_timeout = given.within("ConnectionSettings.IdleTimeout", 1..=4000)?;
    let draining = given.structure("ConnectionDraining").map(|it| it.required("Enabled")).transpose()?;
    let draining_timeout = given.within("ConnectionDraining.Timeout", 1..=3600)?;
    let access_log = given.structure("AccessLog").as_ref().map(read_access_log).transpose()?;
    let mut desync_mode = None;
    for attribute in given.list("AdditionalAttributes") {
        attribute.one_of("Key", &[DESYNC_MODE])?;
        desync_mode = attribute.one_of("Value", &["monitor", "defensive", "strictest"])?;
    }
    edit(params, request, |_, balancer| {
        let old = balancer.attributes.clone();
        balancer.attributes = ClassicAttributes {
            cross_zone: cross_zone.unwrap_or(old.cross_zone),
            idle_timeout: idle_timeout.unwrap_or(old.idle_timeout),
            draining: draining.unwrap_or(old.draining),
            draining_timeout: draining_timeout.unwrap_or(old.draining_timeout),
            access_log: access_log.unwrap_or(old.access_log),
            desync_mitigation_mode: desync_mode.unwrap_or(old.desync_mitigation_mode),
        };
        Ok(write(&balancer.attributes).text("LoadBalancerName", &balancer.name))
    })
}

fn read_access_log(params: &Params) -> Result<AccessLog> {
    let enabled: bool = params.required("Enabled")?;
    let interval = params.optional("EmitInterval")?;
    ensure!(matches!(interval, None | Some(5 | 60)), "ValidationError", "The emit interval is 5 or 60 minutes");
    let bucket = params.optional_text("S3BucketName").filter(|name| !name.is_empty());
    ensure!(!enabled || bucket.is_some(), "ValidationError", "Access logs need an S3 bucket");
    Ok(AccessLog {
        enabled,
        bucket,
        prefix: params.optional_text("S3BucketPrefix"),
        interval: interval.or(enabled.then_some(60)),
    })
}

fn write(attributes: &ClassicAttributes) -> Xml {
    let log = &attributes.access_log;
    let log = (Xml::new().text("Enabled", log.enabled))
        .optional("S3BucketName", log.bucket.as_ref())
        .optional("S3BucketPrefix", log.prefix.as_ref())
        .optional("EmitInterval", log.interval);
    let draining = Xml::new().text("Enabled", attributes.draining).text("Timeout", attributes.draining_timeout);
    let desync_mode = Xml::new().text("Key", DESYNC_MODE).text("Value", &attributes.desync_mitigation_mode);
    let groups = (Xml::new().child("CrossZoneLoadBalancing", Xml::new().text("Enabled", attributes.cross_zone)))
        .child("AccessLog", log)
        .child("ConnectionDraining", draining)
        .child("ConnectionSettings", Xml::new().text("IdleTimeout", attributes.idle_timeout))
        .members("AdditionalAttributes", [desync_mode]);
    Xml::new().child("LoadBalancerAttributes", groups)
}
