# For aws/v2. The region, the VPC and the cluster's name come from the instance that the controller runs on.
apiVersion: config.aws.io/v1alpha1
kind: AWSCloudConfig
config:
  nodes:
    labelsFromTags:
      team: example.com/team
  loadBalancers:
    scheme: internal
    tags:
      cost-centre: platform
