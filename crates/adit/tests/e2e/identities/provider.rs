//! The table under Terraform, and the provider's own arguments for accounts and networks.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::mpsc;

use super::check_all;
use super::rig::Rig;
use super::table::{self, Case};
use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::ports::ClosedPort;
use crate::support::servers::serve;
use crate::support::terraform::{Core, Workspace};
use crate::support::{DEADLINE, aws, tools};

const PLATFORM: &str = if cfg!(target_arch = "x86_64") {
    "linux_amd64"
} else {
    "linux_arm64"
};
/// Anything that needs AWS has the provider load its credentials.
const TUNNEL: &str = "ephemeral \"adit_tunnel\" \"it\" {\ntarget = \"web-1\"\nremote_port = 80\n}";

/// A module with one provider, whose `profile` is a variable.
struct Module<'a>(Workspace<'a>);

impl<'a> Module<'a> {
    /// It asks STS who it is, and stops there, since no account is allowed.
    fn of_adit(home: &'a Home) -> Self {
        let provider =
            "provider \"adit\" {\nprofile = var.profile\nallowed_account_ids = [\"0\"]\n}";
        let source = "terraform.local/adit/adit";
        Self::new(
            home,
            source,
            tools::ADIT.as_ref(),
            &format!("{provider}\n{TUNNEL}"),
        )
    }

    fn of_hashicorp(rig: &'a Rig) -> Self {
        let source = "registry.terraform.io/hashicorp/aws";
        let package = tools::folder("aws-provider").join("plugins").join(source);
        let version = package.read_dir().unwrap().next().unwrap().unwrap().path();
        let program = version.join(PLATFORM).read_dir().unwrap().next().unwrap();
        let configuration = format!(
            "provider \"aws\" {{\nprofile = var.profile\nallowed_account_ids = [\"0\"]\nmax_retries = 1\n\
             endpoints {{ sso = {:?} }}\n}}\ndata \"aws_region\" \"it\" {{}}",
            rig.aws.endpoint()
        );
        let mut module = Self::new(&rig.home, source, &program.unwrap().path(), &configuration);
        // For a profile's own role, it heeds neither the general variable nor its endpoints block.
        module.0.set_env("AWS_ENDPOINT_URL_STS", rig.aws.endpoint());
        module
    }

    fn new(home: &'a Home, source: &str, program: &Path, configuration: &str) -> Self {
        let name = source.rsplit('/').next().unwrap();
        // Terraform would hash the program itself at each run.
        let script = format!("plugins/{source}/1.0.0/{PLATFORM}/terraform-provider-{name}");
        home.write_executable(script, format!("#!/bin/sh\nexec '{}'\n", program.display()));
        let workspace = Workspace::empty(home, Core::Terraform);
        workspace.configure(&format!(
            "terraform {{\nrequired_providers {{\n{name} = {{ source = {source:?} }}\n}}\n}}\n\
             variable \"profile\" {{\ntype = string\ndefault = null\n}}\n{configuration}"
        ));
        let init = workspace.command("init").arg("-plugin-dir");
        init.arg(home.join("plugins")).run().succeeds();
        Self(workspace)
    }

    fn plan(&self, case: &Case) -> Command {
        let variable = case
            .profile
            .iter()
            .map(|name| format!("-var=profile={name}"));
        self.0.command("plan").args(variable)
    }
}

/// Runs adit's provider on the cases in which hashicorp/aws does not do as the aws CLI does.
pub fn check_disagreements(table: &str) {
    let rig = Rig::start();
    let ours = Module::of_adit(&rig.home);
    let mut cases = table::parse(table);
    cases.retain(|case| case.is_disputed);
    assert!(!cases.is_empty());
    check_all(&rig, &cases, |case| {
        vec![rig.expect("adit's provider", ours.plan(case), case, &case.provider)]
    });
}

/// Runs both providers on every case.
pub fn check_against_hashicorp(table: &str) {
    let rig = Rig::start();
    let theirs = Module::of_hashicorp(&rig);
    let ours = Module::of_adit(&rig.home);
    let nowhere = ClosedPort::new();
    check_all(&rig, &table::parse(table), |case| {
        // A call that misses the sandbox must not leave this computer. Loopback goes round a proxy.
        let mut plan = theirs.plan(case);
        if !case
            .env
            .iter()
            .any(|(name, _)| name.to_lowercase().ends_with("_proxy"))
        {
            plan = plan.env(
                "HTTPS_PROXY",
                format!("http://127.0.0.1:{}", nowhere.port()),
            );
        }
        vec![
            rig.expect("hashicorp/aws", plan, case, &case.hashicorp),
            rig.expect("adit's provider", ours.plan(case), case, &case.provider),
        ]
    });
}

fn with_arguments(arguments: &str) -> String {
    format!("provider \"adit\" {{\n{arguments}\n}}\n{TUNNEL}")
}

#[test]
fn a_forbidden_account_is_refused_before_any_session() {
    let (home, aws) = aws::start();
    let forbidden = with_arguments("forbidden_account_ids = [\"1\", \"123456789012\"]");
    let workspace = Workspace::new(&home, Core::Terraform, &forbidden);
    workspace
        .plan()
        .exits_with(1)
        .says("account 123456789012 is in forbidden_account_ids");
    assert_eq!(aws.count("ssm:StartSession"), 0);
    workspace.edit("123456789012", "2");
    workspace.plan().succeeds();
    assert_eq!(aws.count("ssm:StartSession"), 1);
}

#[test]
fn the_arguments_for_company_networks_win_over_the_environment() {
    let (mut home, aws) = aws::start_with(adit_sandbox::Config {
        tls: true,
        ..adit_sandbox::Config::default()
    });
    let mut variables = aws.environment().into_iter();
    let (_, bundle) = variables
        .find(|(name, _)| *name == "AWS_CA_BUNDLE")
        .unwrap();
    std::fs::copy(bundle, home.join("company.pem")).unwrap();
    let (note, notes) = mpsc::channel();
    let proxy = serve(move |stream| {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        drop(note.send(head.join("\n")));
    });
    home.set_env("AWS_CA_BUNDLE", "/absent.pem")
        .set_env("HTTPS_PROXY", "socks5://127.0.0.1:1")
        .set_env("NO_PROXY", "localhost");
    let check_account =
        "allowed_account_ids = [\"123456789012\"]\ncustom_ca_bundle = \"~/company.pem\"";
    let workspace = Workspace::new(&home, Core::Terraform, &with_arguments(check_account));
    workspace.plan().succeeds();
    assert_eq!(aws.count("ssmmessages:OpenDataChannel"), 1);

    // Only the proxy is connected to. As in hashicorp/aws, a loopback address would go round it.
    workspace.configure(&with_arguments(&format!(
        "{check_account}\nhttps_proxy = \"http://user:hunter22@127.0.0.1:{proxy}\"\nno_proxy = \"other\"\n\
         endpoints {{ sts = \"https://sts.localhost\" }}"
    )));
    workspace
        .plan()
        .says("through the proxy")
        .does_not_say("hunter22");
    let head = notes.recv_timeout(DEADLINE).unwrap();
    assert!(head.starts_with("CONNECT sts.localhost:443 "), "{head}");
    assert!(head.contains("Basic dXNlcjpodW50ZXIyMg=="), "{head}");

    // The SDK has no FIPS form of the sandbox's address, and says so.
    workspace.configure(&with_arguments(&format!(
        "{check_account}\nuse_fips_endpoint = true"
    )));
    workspace
        .plan()
        .says("FIPS and custom endpoint are not supported");
}
