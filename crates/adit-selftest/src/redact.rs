//! Taking out of a report whatever tells whose account it is.

use std::sync::LazyLock;

use regex::Regex;

/// Each pattern with what stands in for it. They are applied in this order.
static PATTERNS: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        (r#"arn:aws[\w-]*:[^\s"']*[^\s"'.,;)]"#, "<arn>"),
        (r"\b(?:AKIA|ASIA|AROA|AIDA)[A-Z0-9]{12,}", "<key>"),
        // The id of a session starts with its user's name, and that of an instance has the same form.
        (r"[\w+=,.@-]*\w-[0-9a-z]{17,}\b", "<id>"),
        (r"[A-Za-z0-9+/=]{64,}", "<token>"),
        (r"\d{12,}", "<account>"),
    ]
    .map(|(pattern, name)| (Regex::new(pattern).expect("the patterns are valid"), name))
});

/// Returns `text` without ARNs, keys, tokens, and the ids of accounts, instances and sessions.
pub(crate) fn redact(text: &str) -> String {
    let mut text = text.to_owned();
    for (pattern, name) in &*PATTERNS {
        text = pattern.replace_all(&text, *name).into_owned();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_out_what_names_an_account_and_keeps_the_cause() {
        for (text, expected) in [
            (
                "User: arn:aws:sts::123456789012:assumed-role/Admin/a@corp.test is not authorized to perform: ssm:StartSession on resource: arn:aws-us-gov:ec2:r:123456789012:instance/i-0123456789abcdef0.",
                "User: <arn> is not authorized to perform: ssm:StartSession on resource: <arn>.",
            ),
            (
                "session a.b@corp.test-0a1b2c3d4e5f67890 may stay open",
                "session <id> may stay open",
            ),
            (
                "session deploy-k7x2m9qz4rt5vb8nc3hj6wp1ya is over",
                "session <id> is over",
            ),
            (
                "mi-0123456789abcdef0 in account 123456789012",
                "<id> in account <account>",
            ),
            ("bucket logs-123456789012-eu", "bucket logs-<account>-eu"),
            (
                "Credential=ASIAIOSFODNN7EXAMPLE/20260101",
                "Credential=<key>/20260101",
            ),
            (
                &format!("x-amz-security-token:{}", "Ab9+".repeat(40)),
                "x-amz-security-token:<token>",
            ),
            (
                "AWS-StartPortForwardingSessionToRemoteHost, agent 3.3.987.0, us-east-1",
                "AWS-StartPortForwardingSessionToRemoteHost, agent 3.3.987.0, us-east-1",
            ),
        ] {
            assert_eq!(redact(text), expected);
        }
    }
}
