//! The look-ups against moto, whose replies were not written from adit's reading of AWS.

use crate::support::moto::{Moto, boto};

const SET_UP: &str = "
ec2, rds = client('ec2'), client('rds')
vpc = ec2.create_vpc(CidrBlock='10.9.0.0/16')['Vpc']['VpcId']
subnets = [ec2.create_subnet(VpcId=vpc, CidrBlock=f'10.9.{n}.0/24')['Subnet']['SubnetId'] for n in (1, 2)]
def run(tags):
    tags = [{'ResourceType': 'instance', 'Tags': [{'Key': k, 'Value': v} for k, v in tags.items()]}]
    reply = ec2.run_instances(ImageId='ami-12c6146b', MinCount=1, MaxCount=1, SubnetId=subnets[0], TagSpecifications=tags)
    return reply['Instances'][0]['InstanceId']
ids = [run({'Name': f'plain-{n}'}) for n in range(100)] + [run({'Name': 'gate & <co>', 'adit:jump': ''})]
ec2.stop_instances(InstanceIds=ids)
rds.create_db_subnet_group(DBSubnetGroupName='private', DBSubnetGroupDescription='-', SubnetIds=subnets)
login = dict(MasterUsername='admin', MasterUserPassword='a-password', DBSubnetGroupName='private')
rds.create_db_instance(DBInstanceIdentifier='orders', Engine='postgres', DBInstanceClass='db.t3.micro', **login)
rds.create_db_cluster(DBClusterIdentifier='aurora', Engine='aurora-mysql', **login)
print(vpc, ids[-1])
";

#[test]
fn ec2_is_paged_and_started_and_its_errors_are_read() {
    let moto = Moto::start();
    let (home, aws) = moto.behind_sandbox();
    let direct = format!("http://{}", moto.address);
    let made = boto(&home, SET_UP)
        .env("AWS_ENDPOINT_URL", &direct)
        .run()
        .succeeds()
        .stdout_text();
    let (vpc, gate) = made.trim().split_once(' ').unwrap();
    let tunnel = |destination| home.adit(["tunnel", "-L", destination]);
    for destination in ["rds:orders", "rds:aurora"] {
        tunnel(destination)
            .run()
            .fails()
            .says(&format!("no instance in {vpc} is connected"))
            .says("is stopped");
    }
    tunnel("rds:order")
        .run()
        .fails()
        .says("Similar names: orders.");

    // The tagged instance is on the second page. The sandbox's agent refuses moto's host name unseen.
    tunnel("rds:orders")
        .arg("--start")
        .run()
        .fails()
        .says(&format!(
            "gate & <co> ({gate}) was stopped, so adit has started it"
        ))
        .says("the sandbox reaches loopback only");
    assert_eq!(aws.count("ec2:StartInstances"), 1);
    assert!(
        aws.requests()
            .iter()
            .any(|each| each.action == "ec2:DescribeInstances"
                && each.parameters["NextToken"].is_string())
    );

    // Each partition's signature and endpoint variable are accepted. `adit_aws` tests their hosts.
    for region in ["cn-north-1", "us-gov-west-1"] {
        let run = "print(client('ec2').run_instances(ImageId='ami-12c6146b', MinCount=1, MaxCount=1)['Instances'][0]['PrivateIpAddress'])";
        let made = boto(&home, run)
            .env("AWS_ENDPOINT_URL", &direct)
            .env("AWS_DEFAULT_REGION", region)
            .run();
        let address = made.succeeds().stdout_text();
        home.adit(["ls", address.trim(), "--region", region])
            .env("AWS_ENDPOINT_URL_EC2", &direct)
            .run()
            .succeeds()
            .says("is up, but its agent has not registered");
    }

    let checks_keys = home.command("curl").args([
        "-sSf",
        "--data-binary",
        "0",
        "-H",
        "Content-Type: text/plain",
    ]);
    checks_keys
        .arg(format!("{direct}/moto-api/reset-auth"))
        .run()
        .succeeds();
    home.adit(["tunnel", "plain-1", "--start", "-L", "22"])
        .run()
        .fails()
        .says("AWS does not accept the credentials");
}
