//! `adit doctor --target`.

use adit_sandbox::{Config, Power};

use super::causes;
use crate::support::aws;

#[test]
fn the_first_step_that_fails_on_the_way_to_an_instance_is_named() {
    let (home, aws) = aws::start_with(Config {
        instances: 3,
        ..Config::default()
    });
    aws.instance(2).set_power(Power::ConnectionLost);
    aws.instance(3).set_power(Power::Stopped);
    let doctor = |target| home.adit(["doctor", "--json", "--target", target]);
    home.adit(["doctor", "--target", "web-1"])
        .run()
        .succeeds()
        .says("ok session: started");
    assert_eq!(
        causes(&doctor("web-1").env("AWS_SECRET_ACCESS_KEY", "wrong").run()),
        ["aws-credentials"]
    );
    assert_eq!(
        causes(
            &doctor("web-1")
                .env("AWS_REGION", "")
                .env("AWS_DEFAULT_REGION", "")
                .run()
        ),
        ["aws-region"]
    );
    aws.fail(
        "ssm:StartSession",
        1,
        adit_sandbox::Fault::Refuse(400, "AccessDeniedException"),
    );
    doctor("web-1")
        .run()
        .succeeds()
        .says("tunnels are not allowed")
        .says("started for commands");
    aws.fail(
        "ssm:DescribeInstanceInformation",
        1,
        adit_sandbox::Fault::Refuse(400, "AccessDeniedException"),
    );
    assert_eq!(causes(&doctor("web-1").run()), ["lookup-denied"]);
    aws.deny("ssm:StartSession");
    for (target, cause) in [
        ("tag:Role=web", "target-ambiguous"),
        ("i-0123456789abcdef0", "instance-not-registered"),
        ("web-2", "agent-offline"),
        ("i-00000000000000003", "instance-stopped"),
        ("web-1", "session-denied"),
    ] {
        assert_eq!(causes(&doctor(target).run()), [cause]);
    }
    assert_eq!(aws.open_sessions(), 0);
    let (home, _aws) = aws::start_with(Config {
        agent_version: "3.0.1000.0".into(),
        ..Config::default()
    });
    home.adit(["doctor", "--target", "web-1"])
        .run()
        .exits_with(1)
        .says("agent-too-old");
}
