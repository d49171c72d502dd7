//! Who is calling. Signatures are read but not verified: the simulator knows no secrets.

use std::collections::BTreeMap;

use crate::wire::{Result, ensure, timestamp};
use crate::{Api, Call, Caller};

#[derive(Default)]
pub(crate) struct Identities {
    /// Account IDs by access key.
    keys: BTreeMap<String, String>,
    /// By access key.
    sessions: BTreeMap<String, Session>,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub caller: Caller,
    pub secret: &'static str,
    pub token: String,
    pub expires: jiff::Timestamp,
}

impl Identities {
    pub fn add_key(&mut self, access_key: &str, account: &str) {
        self.keys.insert(access_key.into(), account.into());
    }

    pub fn open_session(&mut self, account: &str, role: &str, seconds: i64) -> Session {
        let access_key = format!("ASIA{:016}", self.sessions.len());
        let session = Session {
            secret: "simulated-secret-key",
            token: format!("simulated-session-token-{}", self.sessions.len()),
            expires: timestamp(jiff::Timestamp::now().as_second() + seconds),
            caller: Caller { access_key: access_key.clone(), account: account.into(), role: Some(role.into()) },
        };
        self.sessions.entry(access_key).or_insert(session).clone()
    }

    pub fn expire_sessions(&mut self) {
        self.sessions.values_mut().for_each(|session| session.expires = jiff::Timestamp::UNIX_EPOCH);
    }

    pub fn caller(&self, access_key: &str, default_account: &str) -> Caller {
        self.sessions.get(access_key).map(|session| session.caller.clone()).unwrap_or_else(|| Caller {
            access_key: access_key.into(),
            account: self.keys.get(access_key).map_or(default_account, String::as_str).into(),
            role: None,
        })
    }

    /// `region` is the one that the signature must name, if that is checked.
    pub fn authenticate(&self, call: &Call, region: Option<&str>) -> Result<()> {
        let code = |of_ec2, of_others| if call.api == Api::Ec2 { of_ec2 } else { of_others };
        let signed = !call.caller.access_key.is_empty();
        ensure!(signed, code("AuthFailure", "MissingAuthenticationToken"), "The request is not signed");
        if let Some(region) = region {
            let service = call.api.service();
            // STS also has a global endpoint.
            let region_fits =
                call.signing_region == region || (call.api == Api::Sts && call.signing_region == "us-east-1");
            ensure!(
                region_fits && call.signing_name == service,
                code("AuthFailure", "SignatureDoesNotMatch"),
                "The credential should be scoped to {region}/{service}"
            );
        }
        if let Some(session) = self.sessions.get(&call.caller.access_key) {
            let has_token = call.headers.get("x-amz-security-token") == Some(&session.token);
            ensure!(has_token, code("AuthFailure", "InvalidClientTokenId"), "The security token is invalid");
            let fresh = jiff::Timestamp::now() < session.expires;
            ensure!(fresh, code("RequestExpired", "ExpiredToken"), "The security token has expired");
        }
        Ok(())
    }
}

/// What a SigV4 `Authorization` header says. All is empty if there is none.
#[derive(Default)]
pub(crate) struct Signature {
    pub access_key: String,
    pub region: String,
    pub service: String,
    pub headers: Vec<String>,
}

impl Signature {
    pub fn parse(header: &str) -> Option<Self> {
        let fields = header.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let field = |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let [access_key, _date, region, service, "aws4_request"] =
            field("Credential=")?.split('/').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let headers = field("SignedHeaders=")?.split(';').map(Into::into).collect();
        Some(Self { access_key: access_key.into(), region: region.into(), service: service.into(), headers })
    }
}
