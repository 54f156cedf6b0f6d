//! Who signs, and through which proxy: one table of homes and environments, run against the aws CLI
//! and adit, and against hashicorp/aws and adit's provider. [`table`] describes its format.

mod provider;
mod rig;
mod table;

use self::rig::Rig;
use self::table::Case;
use crate::support::tools;

/// Runs `check` on each case, and fails with all that it found wrong.
#[track_caller]
fn check_all(rig: &Rig, cases: &[Case], check: impl Fn(&Case) -> Vec<Result<(), String>>) {
    let mut faults = Vec::new();
    for case in cases {
        rig.furnish(case);
        let found = check(case).into_iter().filter_map(Result::err);
        faults.extend(found.map(|fault| format!("=== {}\n{fault}", case.name)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn the_command_line_signs_as_the_aws_cli_does(table: &str) {
    let rig = Rig::start();
    let aws = tools::program("aws-cli", "aws");
    check_all(&rig, &table::parse(table), |case| {
        let flags = || case.profile.iter().flat_map(|name| ["--profile", name]);
        let theirs = rig.home.command(&aws).args(["sts", "get-caller-identity"]);
        let ours = rig.home.adit(["ls"]);
        vec![
            rig.expect("aws", theirs.args(flags()), case, &case.aws),
            rig.expect("adit", ours.args(flags()), case, &case.adit),
        ]
    });
}

/// Makes the tests for one file of the table.
macro_rules! tests_for {
    ($($name:ident),+) => {
        $(mod $name {
            const TABLE: &str = include_str!(concat!(stringify!($name), ".txt"));

            #[test]
            fn the_command_line_signs_as_the_aws_cli_does() {
                super::the_command_line_signs_as_the_aws_cli_does(TABLE);
            }

            #[test]
            fn the_provider_follows_hashicorp_aws_where_the_two_disagree() {
                super::provider::check_disagreements(TABLE);
            }

            mod soak {
                #[test]
                #[ignore = "starts a provider of 1.3 GB for each case; scripts/soak runs it"]
                fn the_provider_signs_as_hashicorp_aws_does() {
                    super::super::provider::check_against_hashicorp(super::TABLE);
                }
            }
        })+
        const TABLES: &[&str] = &[$(include_str!(concat!(stringify!($name), ".txt"))),+];
    };
}

tests_for!(order, syntax, roles, helpers, proxies);

#[test]
fn the_table_never_lets_adit_sign_as_someone_else() {
    let cases: Vec<Case> = TABLES.iter().flat_map(|text| table::parse(text)).collect();
    assert!(cases.len() >= 40);
    for case in cases {
        for (theirs, ours) in [(&case.aws, &case.adit), (&case.hashicorp, &case.provider)] {
            if let (Some(theirs), Some(ours)) = (theirs.signer(), ours.signer()) {
                assert_eq!(theirs, ours, "{}", case.name);
            }
        }
    }
}
