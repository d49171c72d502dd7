//! STS. Every role exists and trusts everybody, provided that its account does.

use crate::Call;
use crate::wire::{Error, Params, Result, Xml, ensure};
use crate::world::World;

/// The one action that needs no signature.
pub(crate) const WEB_IDENTITY: &str = "AssumeRoleWithWebIdentity";

pub(crate) fn serve(world: &mut World, account: usize, call: &Call, params: &Params) -> Option<Result<Xml>> {
    Some(match call.action.as_str() {
        "GetCallerIdentity" => params.finish().map(|()| {
            (Xml::new().text("Arn", call.caller.arn(&world.accounts[account])))
                .text("UserId", &call.caller.access_key)
                .text("Account", &call.caller.account)
        }),
        "AssumeRole" => assume_role(world, params),
        WEB_IDENTITY => params.text("WebIdentityToken").and_then(|_| assume_role(world, params)),
        _ => return None,
    })
}

fn assume_role(world: &mut World, params: &Params) -> Result<Xml> {
    let (role, name) = (params.text("RoleArn")?, params.text("RoleSessionName")?);
    let seconds = params.within("DurationSeconds", 900..=43_200)?.unwrap_or(3600);
    params.finish()?;
    let name_is_valid =
        (2..=64).contains(&name.len()) && name.chars().all(|it| it.is_ascii_alphanumeric() || "_+=,.@-".contains(it));
    ensure!(name_is_valid, "ValidationError", "'{name}' is not a valid session name");
    let account = match role.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "iam", "", account, resource] if resource.starts_with("role/") => account,
        _ => return Err(params.invalid(format!("'{role}' is not the ARN of a role"))),
    };
    let position = world.position_of(account).ok_or_else(|| {
        Error::new(
            "AccessDenied",
            format!("The caller is not authorized to perform: sts:AssumeRole on resource: {role}"),
        )
    })?;
    let session = world.identities.open_session(account, &role, seconds);
    let credentials = (Xml::new().text("AccessKeyId", &session.caller.access_key))
        .text("SecretAccessKey", session.secret)
        .text("SessionToken", &session.token)
        .text("Expiration", session.expires);
    let user = (Xml::new().text("AssumedRoleId", format!("{}:{name}", session.caller.access_key)))
        .text("Arn", session.caller.arn(&world.accounts[position]));
    Ok(Xml::new().child("Credentials", credentials).child("AssumedRoleUser", user))
}
