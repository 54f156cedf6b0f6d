//! A year in the life of `examples/day-two`, with the real hashicorp/aws against moto and the sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use adit_sandbox::Sandbox;

use crate::support::aws::assert_nothing_left;
use crate::support::home::Home;
use crate::support::moto::{Moto, boto};
use crate::support::terraform::{Core, Workspace};
use crate::support::tools;

struct Module<'a> {
    home: &'a Home,
    aws: &'a Sandbox,
    workspace: Workspace<'a>,
}

impl<'a> Module<'a> {
    /// Applies the example for the first time.
    fn create(home: &'a Home, aws: &'a Sandbox, core: Core) -> Self {
        let mut workspace = Workspace::empty(home, core);
        workspace.offer_provider("aws-provider", "aws");
        let example = tools::in_repository("examples/day-two/.");
        workspace
            .wrapped("cp")
            .arg("-r")
            .arg(example)
            .arg(".")
            .run()
            .succeeds();
        let image = boto(
            home,
            "print(client('ec2').describe_images()['Images'][0]['ImageId'])",
        );
        workspace.set_var("ami", image.run().succeeds().stdout_text().trim());
        workspace.init().succeeds();
        workspace.apply().succeeds().says("10 added");
        let module = Self {
            home,
            aws,
            workspace,
        };
        module.assert_histories(["bootstrapped reloaded"; 2]);
        module.assert_token_is_stored();
        module
    }

    fn instance_id(&self, server: &str) -> String {
        let state = self.workspace.state();
        let resources = state["resources"].as_array().unwrap();
        let resource = resources
            .iter()
            .find(|resource| resource["type"] == "aws_instance");
        let instances = resource.unwrap()["instances"].as_array().unwrap();
        let instance = instances
            .iter()
            .find(|instance| instance["index_key"] == server);
        instance.unwrap()["attributes"]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Returns the folder that the example fills on a server. It outlasts the instance.
    fn app(&self, server: &str) -> PathBuf {
        let instance = self.aws.instance_by_id(&self.instance_id(server)).unwrap();
        // Where root runs the tests, that is the session's own user.
        let is_root = rustix::process::geteuid().is_root();
        instance
            .home()
            .join(if is_root { "app" } else { "../root/app" })
    }

    #[track_caller]
    fn assert_histories(&self, expected: [&str; 2]) {
        assert_eq!(
            ["primary", "replica"].map(|server| history(&self.app(server))),
            expected
        );
    }

    #[track_caller]
    fn assert_token_is_stored(&self) -> String {
        let token = fs::read_to_string(self.app("primary").join("token")).unwrap();
        assert_eq!(self.aws.secret("web/token", "AWSCURRENT").unwrap(), token);
        token
    }

    /// Stops or starts a server behind Terraform's back.
    fn power(&self, verb: &str, server: &str) {
        let script = format!(
            "client('ec2').{verb}_instances(InstanceIds=['{}'])",
            self.instance_id(server)
        );
        boto(self.home, &script).run().succeeds();
    }

    fn edit_script(&self, addition: &str) {
        let script = fs::read_to_string(tools::in_repository("examples/day-two/bootstrap.sh"));
        self.workspace
            .write("bootstrap.sh", script.unwrap() + addition);
    }

    /// Checks a saved plan's count of changes, and applies it.
    #[track_caller]
    fn change(&self, flags: &[&str], counts: &str) {
        let plan = self.workspace.command("plan").arg("-out=saved.tfplan");
        plan.args(flags).run().succeeds().says(counts);
        self.workspace.apply_saved_plan().succeeds();
    }

    #[track_caller]
    fn assert_settled(&self) {
        self.workspace.plan().exits_with(0).does_not_say("Warning");
    }
}

fn history(app: &Path) -> String {
    fs::read_to_string(app.join("history"))
        .unwrap()
        .trim()
        .replace('\n', " ")
}

fn lives_through_a_year(core: Core) {
    let moto = Moto::start();
    let (home, aws) = moto.behind_sandbox();
    let mut module = Module::create(&home, &aws, core);
    // At its finer levels hashicorp/aws logs the bodies of its own calls, with the token in them.
    module
        .workspace
        .trace()
        .set_env("TF_LOG_PROVIDER_AWS", "info");
    module.assert_settled();

    // The script is edited. It runs again, and nothing that follows it is touched.
    module.edit_script("echo edited\n");
    module.change(&[], "0 to add, 2 to change, 0 to destroy");
    module.assert_histories(["bootstrapped reloaded bootstrapped"; 2]);
    module.assert_settled();

    // The site is edited. It is copied and reloaded, and the script does not run.
    module.workspace.write("site/index.html", "new");
    module.change(&[], "0 to add, 4 to change, 0 to destroy");
    let so_far = "bootstrapped reloaded bootstrapped reloaded";
    module.assert_histories([so_far; 2]);
    assert_eq!(
        fs::read_to_string(module.app("replica").join("site/index.html")).unwrap(),
        "new"
    );
    module.assert_settled();

    // The primary is replaced. It takes its leave, the replica is left alone, and the new token is stored.
    let old_primary = module.app("primary");
    let old_token = module.assert_token_is_stored();
    module.change(
        &[r#"-replace=aws_instance.web["primary"]"#],
        "5 to add, 0 to change, 5 to destroy",
    );
    assert_eq!(history(&old_primary), format!("{so_far} left"));
    module.assert_histories(["bootstrapped reloaded", so_far]);
    let token = module.assert_token_is_stored();
    assert_ne!(token, old_token);
    module.assert_settled();

    // A stopped replica changes no plan. A stopped primary fails it at once, since the token is there.
    module.power("stop", "replica");
    let refresh = module
        .workspace
        .command("apply")
        .args(["-auto-approve", "-refresh-only"]);
    let refresh = if core == Core::OpenTofu {
        // OpenTofu 1.11.5 fails every refresh-only run that opens an ephemeral resource.
        refresh.arg("-exclude=ephemeral.adit_file.token")
    } else {
        refresh
    };
    refresh
        .run()
        .succeeds()
        .says("0 added, 0 changed, 0 destroyed");
    module.assert_settled();
    module.power("start", "replica");
    module.power("stop", "primary");
    module.workspace.plan().exits_with(1).says("is stopped");
    module.power("start", "primary");
    module.assert_settled();

    // An edit fails on one server. The next apply runs it there alone.
    fs::write(module.app("replica").join("broken"), "").unwrap();
    module.edit_script("[ ! -e app/broken ]\n");
    module
        .workspace
        .apply()
        .fails()
        .says("All of its output is in logs/replica.log");
    fs::remove_file(module.app("replica").join("broken")).unwrap();
    module.change(&[], "0 to add, 1 to change, 0 to destroy");
    let replica_so_far = format!("{so_far} bootstrapped bootstrapped");
    module.assert_histories(["bootstrapped reloaded bootstrapped", &replica_so_far]);
    module.assert_settled();

    // All is destroyed, while the replica is stopped.
    let [primary, replica] = ["primary", "replica"].map(|server| module.app(server));
    module.power("stop", "replica");
    module
        .workspace
        .destroy()
        .succeeds()
        .says("is stopped")
        .says("10 destroyed");
    assert_eq!(history(&primary), "bootstrapped reloaded bootstrapped left");
    assert_eq!(history(&replica), replica_so_far);
    assert!(!primary.join("site/index.html").exists());
    home.adit(["ls"]).run().does_not_say("i-");
    module.workspace.assert_no_leak(&token);
    assert_nothing_left(&home, &aws);
}

#[test]
fn the_example_applies_with_instances_of_its_own() {
    let moto = Moto::start();
    let (home, aws) = moto.behind_sandbox();
    Module::create(&home, &aws, Core::Terraform).assert_settled();
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "takes minutes: scripts/soak runs it"]
    fn the_example_lives_through_a_year_on_terraform() {
        lives_through_a_year(Core::Terraform);
    }

    #[test]
    #[ignore = "takes minutes: scripts/soak runs it"]
    fn the_example_lives_through_a_year_on_opentofu() {
        lives_through_a_year(Core::OpenTofu);
    }
}
