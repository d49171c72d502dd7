//! Classic load balancers.

mod read;
mod write;

pub use read::DESCRIBE_TAGS;
pub(super) use read::{DESCRIBE, NOT_FOUND, small};
pub use write::SET_CERTIFICATE;
pub(super) use write::texts;
