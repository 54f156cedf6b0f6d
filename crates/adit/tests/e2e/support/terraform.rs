//! Real Terraform and OpenTofu, with the provider that this build made.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use super::command::{Child, Command};
use super::home::Home;
use super::output::Output;
use super::{leaks, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Core {
    Terraform,
    /// Has no ephemeral resources or write-only arguments.
    Terraform1_5,
    OpenTofu,
}

impl Core {
    pub fn program(self) -> PathBuf {
        match self {
            Self::Terraform => tools::program("terraform", "terraform"),
            Self::Terraform1_5 => tools::program("terraform-1.5", "terraform"),
            Self::OpenTofu => tools::program("opentofu", "tofu"),
        }
    }
}

/// Makes a test for each core out of `fn NAME(core: Core)`: `on_cores!(NAME: terraform, terraform_1_5, opentofu);`
macro_rules! on_cores {
    ($test:ident: $($core:ident),+) => {
        mod $test {
            $(#[test]
            fn $core() {
                super::$test($crate::support::terraform::on_cores!(@$core));
            })+
        }
    };
    (@terraform) => { $crate::support::terraform::Core::Terraform };
    (@terraform_1_5) => { $crate::support::terraform::Core::Terraform1_5 };
    (@opentofu) => { $crate::support::terraform::Core::OpenTofu };
}
pub(crate) use on_cores;

const REQUIRE_ADIT: &str = r#"
terraform {
  required_providers {
    adit = { source = "terraform.local/adit/adit" }
  }
}
"#;

/// A root module in a folder of its own.
///
/// It can install adit (also as `example.test/other/adit`) and `cyrilgdn/postgresql`, and never asks a registry.
pub struct Workspace<'a> {
    home: &'a Home,
    pub core: Core,
    folder: PathBuf,
    environment: BTreeMap<OsString, OsString>,
}

impl<'a> Workspace<'a> {
    /// Writes `configuration` to main.tf and runs `init`. adit is required, unless it has `required_providers` itself.
    #[track_caller]
    pub fn new(home: &'a Home, core: Core, configuration: &str) -> Self {
        let workspace = Self::empty(home, core);
        workspace.configure(configuration);
        workspace.init().succeeds();
        workspace
    }

    /// Copies the files of a folder under examples/ and runs `init`.
    #[track_caller]
    pub fn example(home: &'a Home, core: Core, name: &str) -> Self {
        let workspace = Self::empty(home, core);
        for entry in fs::read_dir(tools::in_repository("examples").join(name)).unwrap() {
            let entry = entry.unwrap();
            if entry.file_type().unwrap().is_file() {
                fs::copy(entry.path(), workspace.join(entry.file_name())).unwrap();
            }
        }
        workspace.init().succeeds();
        workspace
    }

    pub fn empty(home: &'a Home, core: Core) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let folder = home.join(format!("module-{number}"));
        fs::create_dir(&folder).unwrap();
        let settings = write_mirror(home, &home.join(format!("mirror-{number}")));
        let mut workspace = Self {
            home,
            core,
            folder,
            environment: BTreeMap::new(),
        };
        workspace
            .set_env("TF_CLI_CONFIG_FILE", settings)
            .set_env("TF_IN_AUTOMATION", "1")
            .set_env("TF_INPUT", "0")
            // A run is over before collecting garbage pays.
            .set_env("GOGC", "400");
        workspace
    }

    /// Lets `init` install `hashicorp/NAME`, which the tool `tool` holds.
    #[track_caller]
    pub fn offer_provider(&self, tool: &str, name: &str) {
        let only_entry = |folder: &Path| {
            fs::read_dir(folder)
                .unwrap()
                .next()
                .unwrap()
                .unwrap()
                .path()
        };
        let plugins = tools::folder(tool).join("plugins/registry.terraform.io");
        let platform = only_entry(&only_entry(&plugins.join("hashicorp").join(name)));
        let program = only_entry(&platform);
        let script = format!(
            "#!/bin/sh\nexec {}\n",
            shlex::try_quote(program.to_str().unwrap()).unwrap()
        );
        let settings = Path::new(&self.environment[OsStr::new("TF_CLI_CONFIG_FILE")]);
        for registry in ["registry.terraform.io", "registry.opentofu.org"] {
            let file = settings
                .with_file_name(registry)
                .join(program.strip_prefix(&plugins).unwrap());
            self.home.write_executable(file, &script);
        }
    }

    /// Replaces main.tf.
    pub fn configure(&self, configuration: &str) {
        if configuration.contains("required_providers") {
            self.write("main.tf", configuration);
        } else {
            self.write("main.tf", format!("{configuration}\n{REQUIRE_ADIT}"));
        }
    }

    /// Replaces text in main.tf.
    #[track_caller]
    pub fn edit(&self, from: &str, to: &str) {
        let before = fs::read_to_string(self.join("main.tf")).unwrap();
        assert!(before.contains(from), "no {from:?} in {before}");
        self.write("main.tf", before.replace(from, to));
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.home.write(self.join(path), content)
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    pub fn set_env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment
            .insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Sets an input variable through the environment, so that it is in no file or argument.
    pub fn set_var(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        self.set_env(format!("TF_VAR_{name}"), value.to_string())
    }

    /// Keeps a trace log of the runs from now on, for [`Self::trace_log`] and [`Self::assert_no_leak`].
    pub fn trace(&mut self) -> &mut Self {
        let log = self.join("trace.log");
        self.set_env("TF_LOG", "trace").set_env("TF_LOG_PATH", log)
    }

    pub fn trace_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.join("trace.log")).unwrap()).into_owned()
    }

    /// Any subcommand, without colour: `command("plan").arg("-refresh-only")`.
    pub fn command(&self, subcommand: &str) -> Command {
        let command = self.wrapped(self.core.program());
        command.args(subcommand.split(' ')).arg("-no-color")
    }

    /// Another program with this workspace's folder and environment, for one that starts Terraform itself.
    pub fn wrapped(&self, program: impl AsRef<OsStr>) -> Command {
        let command = self.home.command(program).current_dir(&self.folder);
        self.environment
            .iter()
            .fold(command, |command, (name, value)| command.env(name, value))
    }

    #[track_caller]
    pub fn init(&self) -> Output {
        let names_postgresql = fs::read_dir(&self.folder).unwrap().any(|entry| {
            fs::read_to_string(entry.unwrap().path())
                .is_ok_and(|text| text.contains("cyrilgdn/postgresql"))
        });
        if names_postgresql {
            tools::folder("postgresql-provider");
        }
        self.command("init").run()
    }

    #[track_caller]
    pub fn validate(&self) -> Output {
        self.command("validate").run()
    }

    /// Exits with 0 when there is nothing to do, 2 when there is, and 1 on an error.
    #[track_caller]
    pub fn plan(&self) -> Output {
        self.command("plan").arg("-detailed-exitcode").run()
    }

    #[track_caller]
    pub fn apply(&self) -> Output {
        self.command("apply").arg("-auto-approve").run()
    }

    #[track_caller]
    pub fn save_plan(&self) -> Output {
        self.command("plan").arg("-out=saved.tfplan").run()
    }

    #[track_caller]
    pub fn apply_saved_plan(&self) -> Output {
        self.command("apply").arg("saved.tfplan").run()
    }

    #[track_caller]
    pub fn destroy(&self) -> Output {
        self.command("destroy").arg("-auto-approve").run()
    }

    /// An apply in the background, in a process group of its own so that it can be sent a Ctrl-C.
    #[track_caller]
    pub fn start_apply(&self) -> Child {
        let apply = self.command("apply").arg("-auto-approve");
        apply.own_process_group().spawn()
    }

    pub fn state(&self) -> Value {
        serde_json::from_slice(&fs::read(self.join("terraform.tfstate")).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn output(&self, name: &str) -> Value {
        let state = self.state();
        let Some(output) = state["outputs"].get(name) else {
            panic!("no output named {name} in {state:#}");
        };
        output["value"].clone()
    }

    /// The first instance of `TYPE.NAME` or `data.TYPE.NAME` in state, with its `attributes` and `status`.
    pub fn instance(&self, address: &str) -> Option<Value> {
        let (mode, address) = match address.strip_prefix("data.") {
            Some(address) => ("data", address),
            None => ("managed", address),
        };
        let (kind, name) = address.split_once('.').unwrap();
        let state = self.state();
        let resource = state["resources"].as_array()?.iter().find(|resource| {
            resource["mode"] == mode && resource["type"] == kind && resource["name"] == name
        })?;
        resource["instances"].get(0).cloned()
    }

    /// Searches state, its backup, the saved plan, the trace log and every other file of the module.
    #[track_caller]
    pub fn assert_no_leak(&self, secret: &str) {
        assert!(
            self.join("trace.log").exists(),
            "call trace() first, so that there is a log to search"
        );
        leaks::assert_absent_from_files(secret, &self.folder);
    }
}

/// Returns the CLI configuration that names the mirror.
///
/// Terraform hashes a provider on every run, so each is a two-line script that becomes the real one.
fn write_mirror(home: &Home, mirror: &Path) -> PathBuf {
    let platform = match std::env::consts::ARCH {
        "aarch64" => "linux_arm64",
        _ => "linux_amd64",
    };
    let postgresql = tools::location("postgresql-provider").join(format!(
        "plugins/registry.terraform.io/hashicorp/postgresql/1.26.0/{platform}/terraform-provider-postgresql_v1.26.0"
    ));
    let adit = Path::new(tools::ADIT);
    for (namespace, name, version, program) in [
        (
            "terraform.local/adit",
            "adit",
            env!("CARGO_PKG_VERSION"),
            adit,
        ),
        (
            "example.test/other",
            "adit",
            env!("CARGO_PKG_VERSION"),
            adit,
        ),
        (
            "registry.terraform.io/cyrilgdn",
            "postgresql",
            "1.26.0",
            &postgresql,
        ),
        (
            "registry.opentofu.org/cyrilgdn",
            "postgresql",
            "1.26.0",
            &postgresql,
        ),
    ] {
        let file = format!("{namespace}/{name}/{version}/{platform}/terraform-provider-{name}");
        let program = shlex::try_quote(program.to_str().unwrap()).unwrap();
        home.write_executable(mirror.join(file), format!("#!/bin/sh\nexec {program}\n"));
    }
    let settings = format!(
        "provider_installation {{\n  filesystem_mirror {{\n    path = \"{}\"\n  }}\n}}\n",
        mirror.display()
    );
    home.write(mirror.join("settings.tfrc"), settings)
}
