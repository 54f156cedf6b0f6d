//! The plain paths against other people's emulators, since the sandbox shares adit's reading of AWS.

use crate::support::command::Child;
use crate::support::home::Home;
use crate::support::ports::free_port;
use crate::support::{tools, wait_until};

fn start(server: impl FnOnce(&Home, u16) -> Child) -> (Home, Child) {
    let (mut home, port) = (Home::new(), free_port());
    home.set_env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
        .set_env("AWS_REGION", "us-east-1")
        .set_env("AWS_DEFAULT_REGION", "us-east-1");
    home.set_env("AWS_ACCESS_KEY_ID", "test")
        .set_env("AWS_SECRET_ACCESS_KEY", "test");
    let server = server(&home, port);
    wait_until("it listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (home, server)
}

fn python(home: &Home, script: &str) -> String {
    let script = format!("import boto3, io, json, zipfile\nfrom boto3 import client\n{script}");
    home.command(tools::program("moto", "python"))
        .args(["-c", &script])
        .run()
        .succeeds()
        .stdout_text()
}

#[test]
fn moto_takes_a_rotation_of_an_instance_and_of_a_cluster() {
    let (home, _moto) = start(|home, port| {
        home.command(tools::program("moto", "moto_server"))
            .args(["-H", "127.0.0.1", "-p", &port.to_string()])
            .spawn()
    });
    python(&home, "
login = dict(MasterUsername='admin', MasterUserPassword='the-old-password')
client('rds').create_db_instance(DBInstanceIdentifier='one', Engine='postgres', DBInstanceClass='db.t3.micro', AllocatedStorage=20, **login)
client('rds').create_db_cluster(DBClusterIdentifier='many', Engine='aurora-mysql', **login)
for name, key in [('one', 'dbInstanceIdentifier'), ('many', 'dbClusterIdentifier')]:
    client('secretsmanager').create_secret(Name=name, SecretString=json.dumps({'username': 'admin', 'password': 'the-old-password', key: name}))");
    let rotations = ["one", "many"].map(|name| {
        (
            name,
            home.adit(["rotate", "--secret", name, "--password-stdin"])
                .stdin("the-new-password\n")
                .spawn(),
        )
    });
    for (name, rotation) in rotations {
        rotation
            .wait()
            .succeeds()
            .says("rotated (evidence: status)");
        let read = |label| {
            python(
                &home,
                &format!(
                    "print(client('secretsmanager').get_secret_value(SecretId='{name}', VersionStage='{label}')['SecretString'])"
                ),
            )
        };
        assert!(
            read("AWSCURRENT").contains("the-new-password")
                && read("AWSPREVIOUS").contains("the-old-password")
        );
    }
}

#[test]
fn ministack_runs_a_real_python_function_once() {
    let (home, _ministack) = start(|home, port| {
        let server = home.command(tools::program("ministack", "ministack"));
        server
            .env("BIND_HOST", "127.0.0.1")
            .env("GATEWAY_PORT", port.to_string())
            .env("IOT_MTLS_ENABLED", "0")
            .env("SFTP_ENABLED", "0")
            .spawn()
    });
    python(
        &home,
        r#"
code = io.BytesIO()
with zipfile.ZipFile(code, 'w') as archive:
    archive.writestr('f.py', 'def handle(event, _):\n    print(event)\n    return int(event["n"]) * 2\n')
client('lambda').create_function(FunctionName='double', Runtime='python3.11', Role='arn:aws:iam::000000000000:role/r', Handler='f.handle', Code={'ZipFile': code.getvalue()})"#,
    );
    let invoke = || {
        home.adit([
            "invoke",
            "double",
            "--payload",
            r#"{"n": "@N@"}"#,
            "--secret-env",
            "@N@=N",
        ])
    };
    assert_eq!(
        invoke()
            .env("N", "21")
            .args(["--ledger", "/adit"])
            .run()
            .succeeds()
            .json(),
        42
    );
    invoke()
        .env("N", "21")
        .args(["--ledger", "/adit"])
        .run()
        .succeeds()
        .says("was not called");
    invoke()
        .env("N", "hunter22")
        .run()
        .exits_with(1)
        .says("invalid literal for int() with base 10: '***'")
        .does_not_say("hunter22");
}
