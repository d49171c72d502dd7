//! Classic load balancers.

mod read;
mod write;

pub use read::DESCRIBE_TAGS;
pub use write::SET_CERTIFICATE;
