//! `adit invoke` and `adit_lambda_invocation`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use adit_sandbox::{Break, Fault, Function};
use serde_json::{Value, json};

use crate::support::aws::{self, assert_aws_keeps_no};
use crate::support::command::{Command, Signal};
use crate::support::home::Home;
use crate::support::terraform::{Core, Workspace, on_cores};
use crate::support::wait_until;

const INVOKE: &str = "lambda:InvokeFunction";
const SECRET: &str = "pl4nted \"s3cret\" <&> \\é";
const THROTTLED: Fault = Fault::Refuse(400, "ThrottlingException");
const NEVER: Duration = Duration::from_hours(1);

fn failing() -> Function {
    Function {
        code: |payload| Err(format!("cannot use {payload}")),
        ..Function::default()
    }
}

#[test]
fn only_a_proven_non_start_is_sent_again() {
    let silent = Function {
        takes: NEVER,
        timeout: NEVER,
        ..Function::default()
    };
    let slow = |function| Function {
        pending_for: Duration::from_secs(2),
        ..function
    };
    for (function, fault, code, calls, runs, text) in [
        (
            Function::default(),
            Some(Fault::After(Break::Close)),
            3,
            1,
            1,
            "it is unknown whether f ran",
        ),
        (
            Function::default(),
            Some(Fault::After(Break::Reset)),
            3,
            1,
            1,
            "aws logs tail /aws/lambda/f",
        ),
        (
            Function::default(),
            Some(Fault::After(Break::InternalError)),
            3,
            1,
            1,
            "Request id: ",
        ),
        (
            Function::default(),
            Some(Fault::Refuse(502, "BrandNewException")),
            3,
            1,
            0,
            "unknown",
        ),
        (failing(), None, 1, 1, 1, "f failed: Error: cannot use {}"),
        (silent, None, 3, 1, 1, "no answer came in 5s"),
        (
            Function::default(),
            Some(Fault::Refuse(429, "TooManyRequestsException")),
            0,
            3,
            1,
            "{}",
        ),
        (
            Function::default(),
            Some(Fault::Refuse(403, "AccessDeniedException")),
            1,
            1,
            0,
            "The function was not started",
        ),
        (slow(Function::default()), None, 0, 1, 1, "{}"),
        (
            Function {
                has_log_tail: false,
                ..Function::default()
            },
            None,
            0,
            2,
            1,
            "{}",
        ),
        (
            Function {
                updating_for: Duration::from_secs(2),
                ..Function::default()
            },
            None,
            0,
            1,
            1,
            "{}",
        ),
    ] {
        let (home, aws) = aws::start();
        aws.add_function("f", function);
        fault.inspect(|fault| aws.fail(INVOKE, 2, *fault));
        home.adit(["invoke", "f", "--timeout", "5s"])
            .run()
            .exits_with(code)
            .says(text);
        assert_eq!(
            (aws.count(INVOKE), aws.function_runs("f").len()),
            (calls, runs),
            "{text}"
        );
    }
}

#[test]
fn the_deadline_follows_the_functions_own_timeout() {
    let (home, aws) = aws::start();
    aws.add_function(
        "f",
        Function {
            timeout: Duration::from_secs(1),
            ..Function::default()
        },
    );
    aws.fail(INVOKE, 1, Fault::After(Break::Hang));
    home.adit(["invoke", "f"])
        .run()
        .exits_with(3)
        .says("no answer came in 31s");
}

#[test]
fn a_payload_reads_alike_however_it_was_saved_and_is_masked_in_errors() {
    let (home, aws) = aws::start();
    aws.add_function("echo", Function::default());
    aws.add_function("fails", failing());
    let payload = json!({"secret": json!({"password": SECRET}).to_string()});
    let windows = format!("\u{feff}{payload:#}\n").replace('\n', "\r\n");
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
    ] {
        assert_eq!(
            home.adit(["invoke", "echo:live", "--payload-file", "-"])
                .stdin(saved)
                .run()
                .succeeds()
                .json(),
            payload
        );
    }
    let invoke = |name, payload: String| {
        home.adit(["invoke", name, "--payload-file", "-"])
            .stdin(payload)
            .run()
    };
    let output = invoke("fails", payload.to_string())
        .exits_with(1)
        .says("The end of its log")
        .says("***");
    crate::support::leaks::assert_absent(SECRET, "the error", output.stderr);
    invoke("echo", format!("{{{SECRET}"))
        .exits_with(2)
        .says("not JSON")
        .does_not_say("s3cret");
    invoke("echo", format!("\"{}\"", "x".repeat(7 << 20)))
        .exits_with(2)
        .says("6 MiB");
    invoke("echo", "x".repeat(13 << 20))
        .exits_with(2)
        .says("limit of 6291456 bytes");
    let calls = aws.count(INVOKE);
    invoke("echo", "\r\n".to_owned())
        .exits_with(2)
        .says("the payload is empty");
    home.adit(["invoke", "echo", "--payload", ""])
        .run()
        .exits_with(2)
        .says("the payload is empty");
    assert_eq!(aws.count(INVOKE), calls);
    invoke("absent", "{}".to_owned())
        .exits_with(1)
        .says("there is no function absent in us-east-1");
}

#[test]
fn the_ledger_blocks_all_but_a_proven_non_start() {
    let (home, aws) = aws::start();
    aws.add_function("f", Function::default());
    aws.add_function("fails", failing());
    let invoke = |name, trigger| {
        home.adit([
            "invoke",
            name,
            "--ledger",
            "/adit/ledger",
            "--trigger",
            trigger,
        ])
        .run()
    };
    aws.fail(INVOKE, 1, Fault::Refuse(403, "AccessDeniedException"));
    invoke("f", "v=1").exits_with(1);
    assert!(aws.parameters().is_empty());

    aws.fail("ssm:PutParameter", 1, Fault::After(Break::Close));
    invoke("f", "v=1").succeeds().says("{}");
    invoke("fails", "v=1").exits_with(1);
    invoke("arn:aws:lambda:us-east-1:123456789012:function:f", "v=1")
        .succeeds()
        .says("was not called: the ledger shows a successful call");
    invoke("fails", "v=1")
        .exits_with(1)
        .says("that failed")
        .says("aws ssm delete-parameter --name /adit/ledger/fails/");
    assert_eq!(
        [
            aws.function_runs("f").len(),
            aws.function_runs("fails").len()
        ],
        [1, 1]
    );

    let racers: Vec<_> = (0..6)
        .map(|_| {
            home.adit(["invoke", "f", "--ledger", "adit/ledger", "--trigger", "v=2"])
                .spawn()
        })
        .collect();
    for racer in racers {
        assert!(matches!(racer.wait().code(), Some(0 | 3)));
    }
    assert_eq!(aws.function_runs("f").len(), 2);
}

fn invoke_with_ledger(home: &Home, trigger: usize) -> Command {
    home.adit(["invoke", "f", "--ledger", "/adit", "--trigger"])
        .arg(format!("v={trigger}"))
}

#[test]
fn many_calls_at_once_outlast_parameter_stores_quota() {
    const CALLS: usize = 12;
    let (home, aws) = aws::start();
    aws.add_function("f", Function::default());
    // Three writes a second, from an account that has used up its burst.
    let mut writes: Vec<Instant> = Vec::new();
    aws.intercept(move |request| {
        if request.action != "ssm:PutParameter" {
            return None;
        }
        writes.retain(|at| at.elapsed() < Duration::from_secs(1));
        if writes.len() == 3 {
            return Some(THROTTLED);
        }
        writes.push(Instant::now());
        None
    });
    // Two runs race for each record.
    let runs: Vec<_> = (0..2 * CALLS)
        .map(|number| invoke_with_ledger(&home, number / 2).spawn())
        .collect();
    for run in runs {
        let output = run.wait();
        if output.code() == Some(0) {
            output.does_not_say("still shows the call as started");
        } else {
            output.exits_with(3).says("whose outcome is unknown");
        }
    }
    assert_eq!(aws.function_runs("f").len(), CALLS);
    let records = aws.parameters();
    assert_eq!(records.len(), CALLS);
    assert!(records.values().all(|record| record.contains("succeeded")));
}

#[test]
fn each_step_around_a_call_outlasts_an_outage() {
    let lost_reply = Fault::After(Break::InternalError);
    let cases = [
        ("ssm:GetParameter", THROTTLED),
        ("ssm:PutParameter", Fault::Refuse(400, "TooManyUpdates")),
        ("ssm:PutParameter", lost_reply),
        ("lambda:GetFunctionConfiguration", THROTTLED),
    ];
    let runs = cases.map(|(action, fault)| {
        let (home, aws) = aws::start();
        aws.add_function("f", Function::default());
        // Each different request fails four times, which is once more than the SDK tries.
        let mut attempts = HashMap::new();
        aws.intercept(move |request| {
            if request.action != action {
                return None;
            }
            let count = attempts.entry(request.body.clone()).or_insert(0);
            *count += 1;
            (*count <= 4).then_some(fault)
        });
        let child = invoke_with_ledger(&home, 1)
            .args(["--payload", r#"{"p": "<P>"}"#, "--secret-env", "<P>=P"])
            .env("P", SECRET)
            .env("ADIT_LOG", "debug")
            .spawn();
        (child, home, aws)
    });
    for (child, _home, aws) in runs {
        let output = child.wait().succeeds().says("invocation{function=f}");
        crate::support::leaks::assert_absent(SECRET, "the log", output.stderr);
        assert_eq!(aws.count(INVOKE), 1);
        let (_, record) = aws.parameters().pop_first().unwrap();
        assert!(record.contains("succeeded"), "{record}");
    }
}

#[test]
fn a_delete_is_repeated_only_if_it_was_refused() {
    // A delete whose reply was lost may have worked, and a second could remove another run's record.
    for (fault, deletes, records) in [(THROTTLED, 3, 0), (Fault::Before(Break::Close), 1, 1)] {
        let (home, aws) = aws::start();
        aws.add_function("f", Function::default());
        aws.deny(INVOKE);
        aws.fail("ssm:DeleteParameter", 2, fault);
        invoke_with_ledger(&home, 1)
            .run()
            .exits_with(1)
            .says("The function was not started");
        assert_eq!(aws.count("ssm:DeleteParameter"), deletes);
        assert_eq!(aws.parameters().len(), records);
    }
}

#[test]
fn a_ledger_that_stays_throttled_ends_at_the_timeout_or_an_interrupt() {
    let (home, aws) = aws::start();
    aws.add_function("f", Function::default());
    aws.fail("ssm:PutParameter", usize::MAX, THROTTLED);
    let interrupted = invoke_with_ledger(&home, 1).spawn();
    wait_until("a write is refused", || aws.count("ssm:PutParameter") > 0);
    interrupted.signal(Signal::INT);
    interrupted.wait().exits_with(1).says("interrupted");
    invoke_with_ledger(&home, 1)
        .arg("--timeout=10s")
        .run()
        .exits_with(1)
        .says("AWS is throttling ssm:PutParameter")
        .says("The function was not started");
    assert_eq!(aws.count(INVOKE), 0);
    assert!(aws.parameters().is_empty());
}

on_cores!(a_password_in_json_in_json_arrives_once_and_is_kept_nowhere: terraform, terraform_1_5, opentofu);
fn a_password_in_json_in_json_arrives_once_and_is_kept_nowhere(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function("set-password", Function::default());
    let mut workspace = Workspace::example(&home, core, "resources/adit_lambda_invocation");
    workspace.trace().save_plan().succeeds();
    assert!(aws.requests().is_empty());
    workspace
        .set_env("DB_PASSWORD", SECRET)
        .apply_saved_plan()
        .succeeds();
    workspace.plan().exits_with(0);
    let [payload] = &aws.function_runs("set-password")[..] else {
        panic!()
    };
    let inner: Value = serde_json::from_str(
        serde_json::from_str::<Value>(payload).unwrap()["secret"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(inner["password"], SECRET);
    let results = |workspace: &Workspace| {
        workspace
            .instance("adit_lambda_invocation.set_password")
            .unwrap()["attributes"]
            .take()
    };
    assert_eq!(
        [
            &results(&workspace)["result"],
            &results(&workspace)["executed_version"]
        ],
        [&Value::Null, &"$LATEST".into()]
    );

    workspace.edit("version = 1 }", "version = 2 }\nkeep_result = true");
    workspace.apply().succeeds();
    assert!(
        results(&workspace)["result"]
            .as_str()
            .unwrap()
            .contains("***")
    );
    workspace.destroy().succeeds();
    assert_eq!(aws.parameters().len(), 2);
    workspace.assert_no_leak(SECRET);
    assert_aws_keeps_no(SECRET, &aws, &[INVOKE]);
}

on_cores!(with_a_ledger_a_kill_and_a_second_apply_total_one_call: terraform, terraform_1_5, opentofu);
fn with_a_ledger_a_kill_and_a_second_apply_total_one_call(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function(
        "set-password",
        Function {
            takes: NEVER,
            timeout: NEVER,
            ..Function::default()
        },
    );
    let mut workspace = Workspace::example(&home, core, "resources/adit_lambda_invocation");
    let apply = workspace.set_env("DB_PASSWORD", SECRET).start_apply();
    wait_until("the function runs", || {
        aws.function_runs("set-password").len() == 1
    });
    apply.signal_group(Signal::KILL);
    apply.wait();
    workspace
        .apply()
        .fails()
        .says("whose outcome is unknown")
        .says("To allow another call");
    assert_eq!(aws.count(INVOKE), 1);
}

#[test]
fn resources_that_would_share_a_ledger_entry_are_refused() {
    let (home, aws) = aws::start();
    aws.add_function("f", Function::default());
    let resource = "resource \"adit_lambda_invocation\" \"it\" {\ncount = 2\nfunction_name = \"f\"\npayload = count.index\nledger = \"/adit\"\n}";
    let workspace = Workspace::new(&home, Core::Terraform, resource);
    workspace
        .apply()
        .fails()
        .says("with the same ledger and triggers");
    workspace.edit("count = 2", "count = 1");
    workspace.apply().succeeds();
    let replace = workspace
        .command("apply")
        .args(["-auto-approve", "-replace=adit_lambda_invocation.it[0]"]);
    replace.run().succeeds();
    workspace.edit("count = 1", "count = 2");
    workspace
        .apply()
        .fails()
        .says("with the same ledger and triggers");
    assert_eq!(aws.count(INVOKE), 1);
}

on_cores!(a_write_only_payload_is_masked_in_a_failure: terraform, opentofu);
fn a_write_only_payload_is_masked_in_a_failure(core: Core) {
    let (home, aws) = aws::start();
    aws.add_function("f", failing());
    let resource = "resource \"adit_lambda_invocation\" \"it\" {\nfunction_name = \"f\"\npayload_wo = jsonencode({ secret = jsonencode({ password = var.secret }) })\n}";
    let mut workspace = Workspace::new(
        &home,
        core,
        &format!("variable \"secret\" {{ ephemeral = true }}\n{resource}"),
    );
    workspace
        .set_var("secret", SECRET)
        .trace()
        .apply()
        .fails()
        .says(r#"cannot use {"secret":"{\"password\":\"***\"}"}"#);
    workspace.edit("function_name", "run_on_create = false\nfunction_name");
    workspace.apply().succeeds();
    assert_eq!(aws.count(INVOKE), 1);
    workspace.assert_no_leak(SECRET);
}
