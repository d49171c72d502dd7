//! Status checks, scheduled events and Spot requests.

use super::filter::{Field, Filtered, Filters, each, one};
use super::instances::{read_ids, write_state};
use super::lookup::INSTANCE;
use crate::request::Request;
use crate::state::{Check, Instance, InstanceState, ScheduledEvent, SpotRequest, Tags};
use crate::wire::{Page, Params, Result, Xml, ensure, timestamp};

pub(super) fn describe_status(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 5..=1000)?;
    let ids = read_ids(params, &page)?;
    ensure!(ids.len() <= 100, "InvalidParameterValue", "A call takes at most 100 instance IDs");
    let with_all = params.flag("IncludeAllInstances")?;
    let with_managed = params.flag("IncludeManagedResources")? || !ids.is_empty();
    let aws = &*request.admit()?;
    let is_listed = |it: &Instance| (with_all || it.state == InstanceState::Running) && (with_managed || !it.managed);
    let found = INSTANCE.select(aws, &aws.instances, &ids)?.into_iter().filter(|(_, it)| is_listed(it));
    Ok(page.write("instanceStatusSet", found, |instance| {
        let idle = Check::Other("not-applicable".into());
        let check =
            |name, check| write_check(name, if instance.state == InstanceState::Running { check } else { &idle });
        (Xml::new().text("instanceId", &instance.id))
            .text("availabilityZone", &instance.zone)
            .and(write_state(instance))
            .and(check("systemStatus", &instance.health.system))
            .and(check("instanceStatus", &instance.health.instance))
            .and(check("attachedEbsStatus", &instance.health.ebs))
            .items("eventsSet", instance.health.events.iter().map(write_event))
    }))
}

fn write_check(name: &str, check: &Check) -> Option<Xml> {
    let reachability = |status| Xml::new().text("name", "reachability").text("status", status);
    let (status, detail) = match check {
        Check::Ok => ("ok", Some(reachability("passed"))),
        Check::ImpairedSince(time) => {
            ("impaired", Some(reachability("failed").text("impairedSince", timestamp(*time))))
        }
        Check::Other(status) => (status.as_str(), None),
        Check::Absent => return None,
    };
    Some(Xml::new().child(name, Xml::new().text("status", status).items("details", detail)))
}

fn write_event(event: &ScheduledEvent) -> Xml {
    (Xml::new().text("instanceEventId", &event.id))
        .text("code", &event.code)
        .text("description", &event.description)
        .optional("notBefore", event.not_before.map(timestamp))
        .optional("notAfter", event.not_after.map(timestamp))
}

/// A request and the ID of its instance.
struct Fulfilled(String, SpotRequest);

impl Filtered for Fulfilled {
    const TAGS: Option<fn(&Self) -> &Tags> = None;

    fn field(name: &str) -> Option<Field<Self>> {
        Some(match name {
            "instance-id" => |it| one(&it.0),
            "status-code" => |it| each([&it.1.code]),
            _ => return None,
        })
    }
}

pub(super) fn describe_spot_requests(params: &Params, request: Request) -> Result<Xml> {
    let page = Page::ec2(params, &request, 5..=1000)?;
    let filters = Filters::<Fulfilled>::read(params)?;
    let aws = &*request.admit()?;
    let all = aws.instances.iter().filter_map(|(id, it)| Some((id, Fulfilled(id.clone(), it.spot.clone()?))));
    let found = all.filter(|(id, it)| aws.timeline.shows(id) && filters.pass(it));
    Ok(page.write("spotInstanceRequestSet", found, |Fulfilled(id, spot)| {
        (Xml::new().text("spotInstanceRequestId", spot_request_id(&id)))
            .text("instanceId", &id)
            .text("instanceInterruptionBehavior", &spot.behaviour)
            .child("status", Xml::new().text("code", &spot.code).text("updateTime", timestamp(spot.updated)))
    }))
}

pub(super) fn spot_request_id(instance: &str) -> String {
    instance.replacen('i', "sir", 1)
}
