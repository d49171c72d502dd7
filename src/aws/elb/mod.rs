//! Classic load balancers.

mod read;
mod write;

pub use read::DESCRIBE_TAGS;
pub(super) use read::{DESCRIBE, NAMED_PER_CALL, NOT_FOUND, PAGE_SIZE, small};
pub use write::SET_CERTIFICATE;
pub(super) use write::texts;
