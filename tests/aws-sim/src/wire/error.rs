//! An AWS error.

use crate::Api;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(crate) struct Error {
    pub code: String,
    pub message: String,
    /// In place of the one that goes with the code.
    pub status: Option<u16>,
}

/// Returns an error with this code and message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::wire::Error::new($code, format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl Error {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), status: None }
    }

    pub fn throttled(api: Api) -> Self {
        match api {
            Api::Ec2 => Self::new("RequestLimitExceeded", "Request limit exceeded."),
            _ => Self::new("Throttling", "Rate exceeded"),
        }
    }

    pub fn status(&self, api: Api) -> u16 {
        self.status.unwrap_or(match self.code.as_str() {
            "AuthFailure" => 401,
            "UnauthorizedOperation" | "AccessDenied" | "ExpiredToken" | "InvalidClientTokenId" => 403,
            "SignatureDoesNotMatch" | "MissingAuthenticationToken" => 403,
            "InvalidConfigurationRequest" if api == Api::Elb => 409,
            "DryRunOperation" => 412,
            "InternalError" | "InternalFailure" => 500,
            "RequestLimitExceeded" | "Unavailable" | "ServiceUnavailable" => 503,
            _ => 400,
        })
    }
}
