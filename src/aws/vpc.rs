//! Whether our credentials can see the cluster's VPC.

use super::{Aws, AwsError, all_pages, filter};

impl Aws {
    pub async fn vpc_has_subnets(&self, vpc: &str) -> Result<bool, AwsError> {
        let request = self.ec2.describe_subnets().filters(filter::exact("vpc-id", [vpc]));
        let subnets = all_pages(|token| {
            let page = self.call("DescribeSubnets", request.clone().set_next_token(token).send());
            async { page.await.map(|page| (page.subnets.unwrap_or_default(), page.next_token)) }
        });
        Ok(!subnets.await?.is_empty())
    }
}
