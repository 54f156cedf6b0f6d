//! The manual's IAM policies for destinations, logins and containers.

use adit_sandbox::{DatabaseKind, Power, Task};

use super::add_server;
use crate::policies::{TUNNELS, USER, assert_denied, assert_nothing_denied, attach};
use crate::support::aws::{self, WEB_1, assert_nothing_left};
use crate::support::servers::echo;

const DESTINATIONS: &str = "FindDestinations";
const CHOOSE: &str = "ChooseInstance";
const START: &str = "StartInstance";
const LOGIN: &str = "DatabaseLogin";
const CONTAINERS: &str = "Containers";
const CONTAINER_TUNNELS: &str = "ContainerTunnels";
const LIST_CONTAINERS: &str = "ListContainers";

/// The policies that are tested here, by their first statement's `Sid`.
pub const TESTED: [&str; 7] = [
    DESTINATIONS,
    CHOOSE,
    START,
    LOGIN,
    CONTAINERS,
    CONTAINER_TUNNELS,
    LIST_CONTAINERS,
];

#[test]
fn destinations_are_found_reached_and_logged_in_to() {
    let (home, aws) = aws::start();
    let port = echo();
    add_server(&aws, "orders", DatabaseKind::RdsCluster, port);
    add_server(&aws, "billing", DatabaseKind::RdsInstance, port);
    add_server(&aws, "sessions", DatabaseKind::CacheGroup, port);
    aws.add_eks_cluster("main", port, "");
    aws.put_secret("orders/app", Some(("AWSCURRENT", r#"{"password": "p"}"#)));
    home.write_executable("bin/psql", "#!/bin/sh\n");
    let tunnel = |flags: &[&str]| {
        let all = [
            "tunnel",
            "-Lrds:orders",
            "-Lelasticache:sessions",
            "-Leks:main",
        ];
        home.adit(all).args(flags).args(["--", "true"]).run()
    };
    attach(&aws, &[USER, TUNNELS, DESTINATIONS, LOGIN]);
    tunnel(&[WEB_1]).succeeds();
    home.adit([
        "connect",
        "rds:orders",
        "--via",
        WEB_1,
        "--secret",
        "orders/app",
    ])
    .run()
    .succeeds();
    attach(&aws, &[USER, TUNNELS, DESTINATIONS, CHOOSE, START]);
    tunnel(&[]).succeeds();
    aws.instance(1)
        .set_tags([("adit:jump".to_owned(), "yes".to_owned())].into());
    aws.instance(1).set_power(Power::Stopped);
    aws.instance(2).set_power(Power::Stopped);
    tunnel(&["--start"]).succeeds();
    assert_nothing_denied(&aws);

    tunnel(&["--start", "web-2"])
        .fails()
        .says("AWS denied ec2:StartInstances");
    home.adit(["tunnel", "-L", "rds:billing"]).run().fails();
    assert_denied(&aws, "rds:DescribeDBInstances", "db:billing");
}

#[test]
fn containers_run_commands_without_start_session() {
    let (home, aws) = aws::start();
    aws.add_task(Task::new("shop", "api"));
    aws.add_task(Task::new("bank", "api"));
    let tunnel = || {
        home.adit([
            "tunnel",
            "ecs:shop/api",
            "-L",
            &echo().to_string(),
            "--",
            "true",
        ])
        .run()
    };
    attach(&aws, &[CONTAINERS]);
    home.adit(["exec", "ecs:shop/api", "--", "true"])
        .run()
        .succeeds();
    attach(
        &aws,
        &[USER, CONTAINERS, CONTAINER_TUNNELS, LIST_CONTAINERS],
    );
    tunnel().succeeds();
    home.adit(["ls", "--ecs"])
        .run()
        .succeeds()
        .says("ecs:bank/");
    home.adit(["doctor", "--target", "ecs:shop/api"])
        .run()
        .succeeds();
    assert_nothing_denied(&aws);
    assert_nothing_left(&home, &aws);

    home.adit(["exec", "ecs:bank/api", "--", "true"])
        .run()
        .fails()
        .says("AWS denied ecs:ExecuteCommand");
    attach(&aws, &[USER, CONTAINERS]);
    tunnel().fails().says("AWS denied ssm:StartSession");
}
