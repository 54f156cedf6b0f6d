//! A release's folder, served over TLS as any static host would: the registry, the mirror, the lock file and install.sh.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use adit_release::Release;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::command::Command;
use crate::support::home::Home;
use crate::support::terraform::{Core, on_cores};
use crate::support::{servers, tools};

const PLATFORMS: [&str; 4] = [
    "darwin_arm64",
    "linux_amd64",
    "linux_arm64",
    "windows_amd64",
];
const LOCK: &str = ".terraform.lock.hcl";

struct Site {
    home: Home,
    host: String,
}

impl Site {
    /// Releases two versions. Each build is a script that starts this one, and has its own checksum.
    fn new() -> Self {
        let home = Home::new();
        for version in ["1.0.0", "1.1.0"] {
            let release = Release {
                folder: home.join("dist"),
                version: version.to_owned(),
            };
            for platform in PLATFORMS {
                let script = format!(
                    "#!/bin/sh\n# {version} {platform}\nexec '{}' \"$@\"\n",
                    tools::ADIT
                );
                for name in ["adit", "adit.exe", "adit-sandbox"] {
                    home.write(Path::new("build").join(name), &script);
                }
                release.pack(platform, &home.join("build"), &[]).unwrap();
            }
            release.index(None, "").unwrap();
        }
        let certified = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        home.write("ca.pem", certified.cert.pem());
        let key = PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![certified.cert.der().clone()], key);
        let port = serve(home.join("dist"), Arc::new(config.unwrap()));
        Self {
            home,
            host: format!("localhost:{port}"),
        }
    }

    /// Returns a new user's home, which is also a module that needs adit from `source`.
    fn teammate(&self, source: &str, settings: &str) -> Home {
        let mut home = Home::new();
        let required = format!(
            "terraform {{\n required_providers {{\n adit = {{ source = \"{source}\" }}\n}}\n}}\n"
        );
        home.write(
            "main.tf",
            required + "resource \"adit_exec\" \"x\" {\n target = \"a\"\n script = \"true\"\n}\n",
        );
        let settings = home.write("settings", settings);
        home.set_env("TF_CLI_CONFIG_FILE", settings)
            .set_env("SSL_CERT_FILE", self.home.join("ca.pem"));
        home
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.join("dist").join(name)).unwrap()
    }
}

/// Serves files, and knows a type only by a name's ending.
fn serve(folder: PathBuf, config: Arc<ServerConfig>) -> u16 {
    servers::serve(move |socket| {
        let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
        let mut stream = StreamOwned::new(connection, socket);
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else {
            return;
        };
        let path = folder.join(&path[1..]);
        let is_json = path.extension().is_some_and(|ending| ending == "json");
        let kind = if is_json { "json" } else { "octet-stream" };
        let (status, body) = fs::read(path).map_or((404, Vec::new()), |body| (200, body));
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status} -\r\nContent-Type: application/{kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        );
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        stream.conn.send_close_notify();
        let _ = stream.flush();
    })
}

fn terraform(home: &Home, core: Core, line: &str) -> Command {
    home.command(core.program())
        .args(line.split(' '))
        .arg("-no-color")
}

fn hashes(lock: &str) -> Vec<&str> {
    lock.lines().filter(|line| line.contains("h1:")).collect()
}

fn lock_file(home: &Home) -> String {
    fs::read_to_string(home.join(LOCK)).unwrap()
}

on_cores!(a_lock_file_from_the_registry_serves_the_whole_team: terraform, terraform_1_5, opentofu);
fn a_lock_file_from_the_registry_serves_the_whole_team(core: Core) {
    let site = Site::new();
    let source = format!("{}/adit/adit", site.host);
    let first = site.teammate(&source, "");
    terraform(&first, core, "init")
        .run()
        .succeeds()
        .says("v1.1.0");
    let lock = lock_file(&first);
    for line in site
        .read("terraform-provider-adit_1.1.0_SHA256SUMS")
        .lines()
        .take(PLATFORMS.len())
    {
        assert!(
            lock.contains(&format!("zh:{}", &line[..64])),
            "{line} is not in {lock}"
        );
    }

    // Another platform needs its h1 as well before it can do without changing the file.
    let platforms = PLATFORMS.map(|platform| format!("-platform={platform}"));
    first
        .command(core.program())
        .args(["providers", "lock"])
        .args(platforms)
        .run()
        .succeeds();
    let lock = lock_file(&first);
    assert_eq!(hashes(&lock), hashes(&site.read("adit_1.1.0.lock.hcl")));

    let second = site.teammate(&source, "");
    second.write(LOCK, &lock);
    terraform(&second, core, "init -lockfile=readonly")
        .run()
        .succeeds();
    terraform(&second, core, "validate").run().succeeds();

    // The earlier version is still there, under its own signature.
    let third = site.teammate(&format!("{source}\", version = \"1.0.0"), "");
    terraform(&third, core, "init")
        .run()
        .succeeds()
        .says("v1.0.0");
}

on_cores!(a_lock_file_from_the_mirror_serves_the_whole_team: terraform, terraform_1_5, opentofu);
fn a_lock_file_from_the_mirror_serves_the_whole_team(core: Core) {
    let site = Site::new();
    let url = format!("https://{}/mirror/", site.host);
    let settings = format!("provider_installation {{\n network_mirror {{ url = \"{url}\" }}\n}}\n");
    let teammate = || site.teammate("terraform.local/adit/adit", &settings);
    let first = teammate();
    terraform(&first, core, "init")
        .run()
        .succeeds()
        .says("v1.1.0");
    let platforms = PLATFORMS
        .map(|platform| format!("-platform={platform}"))
        .join(" ");
    let mut lock_all = first.command(core.program()).args(["providers", "lock"]);
    lock_all = lock_all
        .arg(format!("-net-mirror={url}"))
        .args(platforms.split(' '));
    lock_all.run().succeeds();

    let released = site.read("adit_1.1.0.lock.hcl");
    assert_eq!(hashes(&lock_file(&first)), hashes(&released));
    assert_eq!(hashes(&released).len(), PLATFORMS.len());
    for lock in [lock_file(&first), released] {
        let second = teammate();
        second.write(LOCK, lock);
        terraform(&second, core, "init -lockfile=readonly")
            .run()
            .succeeds();
        terraform(&second, core, "validate").run().succeeds();
    }
}

#[test]
fn the_doctor_gives_the_cure_for_a_lock_file_from_another_build() {
    let site = Site::new();
    let home = site.teammate("terraform.local/adit/adit", "");
    let mirror = site.home.join("dist/mirror");
    let init = || {
        terraform(&home, Core::Terraform, "init").arg(format!("-plugin-dir={}", mirror.display()))
    };
    init().run().succeeds();
    home.write(
        LOCK,
        site.read("adit_1.0.0.lock.hcl").replace("1.0.0", "1.1.0"),
    );
    let log = init().run().fails().stderr_text();
    let explain = home.adit(["doctor", "--log", "-"]).stdin(log);
    for doctor in [home.adit(["doctor"]), explain] {
        doctor
            .run()
            .exits_with(1)
            .says("lock-mismatch")
            .says("the same release");
    }
    home.write(LOCK, site.read("adit_1.1.0.lock.hcl"));
    init().run().succeeds();
}

#[test]
fn the_doctor_tells_adit_for_another_platform_from_none_at_all() {
    let home = Home::new();
    let address = "terraform.local/adit/adit";
    home.write(
        LOCK,
        format!("provider \"{address}\" {{\n  version = \"1.0.0\"\n}}\n"),
    );
    let folder = format!(".terraform/providers/{address}/1.0.0");
    fs::create_dir_all(home.join(&folder)).unwrap();
    let doctor = || home.adit(["doctor"]).run().exits_with(1);
    doctor().says("package-missing").says("adit install");
    home.write_executable(
        format!("{folder}/freebsd_arm/terraform-provider-adit_v1.0.0"),
        "#!/bin/sh\n",
    );
    doctor().says("installed for another platform");
}

#[test]
fn the_install_script_installs_only_what_has_the_right_checksum() {
    let site = Site::new();
    let home = Home::new();
    let install = || {
        let shell = home
            .command("sh")
            .args(["-s", "--", &format!("https://{}", site.host)]);
        shell
            .env("CURL_CA_BUNDLE", site.home.join("ca.pem"))
            .stdin(site.read("install.sh"))
    };
    install()
        .run()
        .succeeds()
        .says("Installed terraform.local/adit/adit");
    let installed = fs::read(home.join(".local/bin/adit")).unwrap();
    let from_folder = home.command("sh").arg(site.home.join("dist/install.sh"));
    from_folder.run().succeeds();

    home.write_executable("older/adit", "#!/bin/sh\n");
    let path = format!("{}:/usr/bin:/bin", home.join("older").display());
    install()
        .env("PATH", path)
        .run()
        .succeeds()
        .says("is another build");

    for platform in PLATFORMS {
        let archive = |version| {
            site.home
                .join(format!("dist/adit_{version}_{platform}.tar.gz"))
        };
        fs::copy(archive("1.0.0"), archive("1.1.0")).unwrap();
    }
    install().run().exits_with(1).says("Nothing was installed");
    assert_eq!(fs::read(home.join(".local/bin/adit")).unwrap(), installed);
}

#[test]
fn packing_again_gives_the_same_bytes() {
    let [one, other] = [Site::new(), Site::new()];
    let sums = "terraform-provider-adit_1.1.0_SHA256SUMS";
    assert_eq!(one.read(sums), other.read(sums));
}
