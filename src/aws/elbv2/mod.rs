//! Network load balancers and their target groups.

mod read;
mod write;

pub use read::DESCRIBE_TARGET_GROUPS;
