//! What we have set, as the load balancer's tags record it.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied;

impl Applied {
    pub fn from_tags(_: &crate::cluster::Tags) -> Self {
        Self
    }
}
