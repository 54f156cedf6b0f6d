//! `adit_directory`: what its plans name, and what it adds and removes.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use adit_sandbox::Power;

use super::{attribute, read, replace_web_1};
use crate::support::aws;
use crate::support::terraform::{Core, Workspace, on_cores};

const CONFIGURATION: &str = r#"
resource "adit_directory" "it" {
  target = "web-1"
  source = "site"
  path   = "www"
}
"#;

/// Lists a tree in one line, with a slash after each directory.
fn listing(root: &Path) -> String {
    let entries = walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name();
    let names: Vec<String> = (entries.into_iter().map(Result::unwrap))
        .map(|entry| {
            let name = entry.path().strip_prefix(root).unwrap().display();
            format!(
                "{name}{}",
                if entry.file_type().is_dir() { "/" } else { "" }
            )
        })
        .collect();
    names.join(" ")
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

on_cores!(a_plan_names_the_changes_and_a_destroy_spares_the_rest: terraform, terraform_1_5, opentofu);
fn a_plan_names_the_changes_and_a_destroy_spares_the_rest(core: Core) {
    let (home, aws) = aws::start();
    let www = aws.instance(1).home().join("www");
    fs::create_dir_all(www.join("was-there")).unwrap();
    let workspace = Workspace::new(&home, core, CONFIGURATION);
    for name in ["same", "edited", "old/dropped", "was-there/file", "turns"] {
        workspace.write(format!("site/{name}"), "planted content");
    }
    home.write_executable(workspace.join("site/bin/run"), "#!/bin/sh\n");
    symlink("same", workspace.join("site/link")).unwrap();
    let plan = workspace.save_plan().succeeds().says("old/dropped");
    assert_eq!(aws.count("ssm:StartSession"), 0);
    workspace.apply_saved_plan().succeeds();
    let sha256 = attribute(&workspace, "adit_directory.it", "sha256");
    plan.says(sha256.as_str().unwrap());
    assert_eq!(
        [mode(&www.join("bin/run")), mode(&www.join("same"))],
        [0o755, 0o644]
    );
    assert_eq!(fs::read_link(www.join("link")).unwrap(), Path::new("same"));
    crate::support::leaks::assert_absent("planted content", "state", workspace.state().to_string());
    workspace.plan().exits_with(0);

    fs::write(www.join("bin/theirs"), "").unwrap();
    workspace.write("site/edited", "planted CONTENT");
    fs::remove_dir_all(workspace.join("site/old")).unwrap();
    fs::remove_file(workspace.join("site/turns")).unwrap();
    workspace.write("site/turns/added", "");
    let plan = workspace.plan().exits_with(2).does_not_say("\"same\"");
    plan.says("~ \"edited\"")
        .says("- \"old/dropped\"")
        .says("+ \"turns/added\"");
    workspace.apply().succeeds();
    assert_eq!(read(&aws, 1, "www/edited"), "planted CONTENT");
    assert_eq!(
        listing(&www),
        "bin/ bin/run bin/theirs edited link same turns/ turns/added was-there/ was-there/file"
    );

    // A checkout in another folder copies nothing.
    let sessions = aws.count("ssm:StartSession");
    fs::rename(workspace.join("site"), workspace.join("moved")).unwrap();
    workspace.edit("\"site\"", "\"moved\"");
    workspace.apply().succeeds();
    assert_eq!(aws.count("ssm:StartSession"), sessions);

    workspace.destroy().succeeds();
    assert_eq!(listing(&www), "bin/ bin/theirs was-there/");
}

on_cores!(the_example_notices_edits_and_strays: terraform, opentofu);
fn the_example_notices_edits_and_strays(core: Core) {
    let (home, aws) = aws::start();
    let mut workspace = Workspace::example(&home, core, "resources/adit_directory");
    workspace.set_var("instance_id", &aws.instance(1).id);
    for name in ["index.html", "gone", "run", "same", "local.log"] {
        workspace.write(format!("site/{name}"), "one");
    }
    workspace.apply().succeeds().says("removes all other files");
    let site = aws.instance(1).home().join("www/site");
    home.write(site.join("uploads/photo"), "");
    home.write(site.join("logs/access.log"), "");
    workspace.plan().exits_with(0);

    fs::write(site.join("index.html"), "two").unwrap();
    fs::remove_file(site.join("gone")).unwrap();
    fs::set_permissions(site.join("run"), PermissionsExt::from_mode(0o755)).unwrap();
    home.write(site.join("stray/file"), "");
    let plan = workspace.plan().exits_with(2).says("0 to add, 1 to change");
    let plan = plan
        .says("~ \"index.html\"")
        .says("+ \"gone\"")
        .says("~ \"run\"");
    plan.says("- \"stray/file\"").does_not_say("photo");
    workspace.apply().succeeds();
    assert_eq!(
        listing(&site),
        "gone index.html logs/ logs/access.log run same uploads/ uploads/photo"
    );
    assert_eq!(read(&aws, 1, "www/site/index.html"), "one");
    assert_eq!(read(&aws, 1, "reloads"), "reloaded\n");
    workspace.plan().exits_with(0);

    aws.instance(1).set_power(Power::Stopped);
    workspace.plan().exits_with(0).says("Cannot tell whether");
    let destroy = workspace.destroy().fails();
    destroy.says("Cannot remove the files in www/site");
}

#[test]
fn a_failed_copy_is_planned_again_and_a_link_is_not_followed() {
    let (home, aws) = aws::start();
    let instance = aws.instance(1).home();
    let workspace = Workspace::new(&home, Core::Terraform, CONFIGURATION);
    let odd_names: [&[u8]; 3] = [b"\xff%41", "e\u{301}".as_bytes(), b"-a\nb"];
    for name in odd_names {
        workspace.write(Path::new("site").join(OsStr::from_bytes(name)), "");
    }
    workspace.write("site/sub/file", "one");
    workspace.apply().succeeds();
    workspace.plan().exits_with(0);

    home.write(instance.join("www/blocked/theirs"), "");
    workspace.write("site/blocked", "");
    workspace.apply().fails().says("is in the way");
    fs::remove_file(workspace.join("site/blocked")).unwrap();
    workspace.apply().succeeds().says("The last copy failed");

    fs::rename(instance.join("www/sub"), instance.join("outside")).unwrap();
    symlink("../outside", instance.join("www/sub")).unwrap();
    workspace.destroy().succeeds();
    assert_eq!(read(&aws, 1, "outside/file"), "one");
    assert_eq!(
        listing(&instance.join("www")),
        "blocked/ blocked/theirs sub"
    );
}

#[test]
fn it_outlives_its_replacement_and_follows_a_replaced_instance() {
    let (home, aws) = aws::start();
    let lifecycle = "  lifecycle { create_before_destroy = true }\n}";
    let configuration = CONFIGURATION.replace('}', lifecycle);
    let workspace = Workspace::new(&home, Core::Terraform, &configuration);
    workspace.write("site/file", "one");
    workspace.apply().succeeds();
    let replace = ["-auto-approve", "-replace=adit_directory.it"];
    workspace.command("apply").args(replace).run().succeeds();
    assert_eq!(read(&aws, 1, "www/file"), "one");

    workspace.write("site/file", "two");
    workspace.save_plan().succeeds();
    workspace.write("site/file", "three");
    let refused = workspace.apply_saved_plan().fails();
    refused.says("The source has changed since the last refresh");

    replace_web_1(&aws);
    workspace.apply().succeeds().says("is gone");
    assert_eq!(read(&aws, 2, "www/file"), "three");
    workspace.destroy().succeeds();
    assert!(!aws.instance(2).home().join("www").exists());
}

#[test]
fn bad_arguments_are_refused_at_plan() {
    let (home, aws) = aws::start();
    let workspace = Workspace::new(&home, Core::Terraform, CONFIGURATION);
    workspace
        .plan()
        .exits_with(2)
        .says("There is no directory site yet");
    workspace.apply().fails().says("run again with -replace");
    workspace.write("site", "");
    workspace.plan().exits_with(1).says("Use adit_file");
    for (arguments, complaint) in [
        (
            "path = \"/\"\ndelete = true",
            "must end in a directory's name",
        ),
        ("path = \"www/\"\ndelete = true", "may not end in a slash"),
        ("path = \"\"", "The path is empty"),
        ("path = \"www\"\nexclude = [\"[\"]", "is not valid"),
    ] {
        workspace.configure(&CONFIGURATION.replace("path   = \"www\"", arguments));
        workspace.validate().fails().says(complaint);
    }
    assert_eq!(aws.count("ssm:StartSession"), 0);
}

#[test]
fn files_that_move_to_another_resource_or_spelling_stay() {
    let (home, aws) = aws::start();
    let instance = aws.instance(1).home();
    let lifecycle = "lifecycle { create_before_destroy = true }";
    let workspace = Workspace::new(
        &home,
        Core::Terraform,
        &CONFIGURATION.replace('}', &format!("{lifecycle}\n}}")),
    );
    for name in ["a", "sub/b", "kept", "old.log"] {
        workspace.write(format!("site/{name}"), "one");
    }
    workspace.apply().succeeds();

    // The directory goes last, so that it meets the files that the others have written.
    fs::remove_file(workspace.join("site/a")).unwrap();
    fs::rename(workspace.join("site/sub"), workspace.join("sub")).unwrap();
    let others = format!(
        r#"resource "adit_file" "a" {{
          target  = "web-1"
          path    = "www/a"
          content = "two"
          {lifecycle}
        }}
        resource "adit_directory" "sub" {{
          target = "web-1"
          source = "sub"
          path   = "www/sub"
        }}"#
    );
    workspace.write("others.tf", &others);
    let more = "\"site\"\nexclude = [\"*.log\"]\ndepends_on = [adit_file.a, adit_directory.sub]";
    workspace.edit("\"site\"", more);
    workspace
        .apply()
        .succeeds()
        .says("leaves some files in www");
    let everything = "a kept old.log sub/ sub/b";
    assert_eq!(listing(&instance.join("www")), everything);

    symlink("www", instance.join("current")).unwrap();
    workspace.edit("\"www\"", "\"current\"");
    let absolute = instance.join("www/a");
    workspace.write(
        "others.tf",
        others.replace("www/a", absolute.to_str().unwrap()),
    );
    workspace
        .apply()
        .succeeds()
        .says("2 added, 0 changed, 2 destroyed");
    assert_eq!(listing(&instance.join("www")), everything);
    assert_eq!(read(&aws, 1, "www/a"), "two");
}
