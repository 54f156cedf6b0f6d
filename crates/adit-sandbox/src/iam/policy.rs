//! An identity-based policy, and its verdict on one action and resource.

use std::str::FromStr;

use serde::Deserialize;

use super::Context;
use super::syntax::{Action, Key, List, Members, Resource, Template};

/// An identity-based IAM policy, parsed from its JSON.
///
/// It has Allow and Deny statements with actions, resources and string conditions. Parsing refuses
/// anything else, since a construct that was ignored could allow what AWS denies.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub struct Policy {
    #[serde(rename = "Version")]
    _version: Version,
    statement: List<Statement>,
}

impl Policy {
    /// The strongest effect among the statements that apply, if any does.
    pub(super) fn evaluate(&self, action: &str, arn: &str, context: &Context) -> Option<Effect> {
        self.statement
            .0
            .iter()
            .filter(|statement| statement.applies(action, arn, context))
            .map(|statement| statement.effect)
            .max()
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        serde_json::from_str(json)
            .map_err(|error| format!("it is not a policy that the sandbox can evaluate: {error}"))
    }
}

/// The older version, which a policy without one has, takes variables for plain text.
#[derive(Clone, Copy, Debug, Deserialize)]
enum Version {
    #[serde(rename = "2012-10-17")]
    Current,
}

/// What a statement does. A Deny ranks above an Allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum Effect {
    Allow,
    Deny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Statement {
    #[serde(rename = "Sid")]
    _sid: Option<String>,
    effect: Effect,
    action: List<Action>,
    resource: List<Resource>,
    condition: Option<Members<Operator, Members<Key, List<Template>>>>,
}

impl Statement {
    fn applies(&self, action: &str, arn: &str, context: &Context) -> bool {
        let action = action.to_lowercase();
        let mut actions = self.action.0.iter();
        let mut resources = self
            .resource
            .0
            .iter()
            .filter_map(|resource| resource.0.fill(context));
        let mut conditions = self.condition.iter().flat_map(|condition| &condition.0);
        actions.any(|pattern| matches(&pattern.0, &action))
            && resources.any(|pattern| arn_matches(&pattern, arn))
            && conditions.all(|(operator, tests)| {
                let mut tests = tests.0.iter();
                tests.all(|(key, values)| operator.holds(key, &values.0, context))
            })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Operator {
    #[serde(rename = "StringEquals")]
    Equals,
    #[serde(rename = "StringNotEquals")]
    NotEquals,
    #[serde(rename = "StringLike")]
    Like,
    #[serde(rename = "StringNotLike")]
    NotLike,
}

impl Operator {
    /// A key with no value matches nothing, so the negated operators hold for it.
    fn holds(self, key: &Key, values: &[Template], context: &Context) -> bool {
        let mut values = values.iter().filter_map(|value| value.fill(context));
        let is_match = context.get(&key.0).is_some_and(|actual| match self {
            Self::Equals | Self::NotEquals => values.any(|value| value == *actual),
            Self::Like | Self::NotLike => values.any(|value| matches(&value, actual)),
        });
        is_match == matches!(self, Self::Equals | Self::Like)
    }
}

/// Compares an ARN's six fields one by one, so that a wildcard does not run on into the next.
fn arn_matches(pattern: &str, arn: &str) -> bool {
    let mut fields = arn.splitn(6, ':');
    pattern
        .splitn(6, ':')
        .all(|pattern| fields.next().is_some_and(|field| matches(pattern, field)))
}

/// Matches the whole of `text`, where `*` stands for any characters and `?` for one.
fn matches(pattern: &str, text: &str) -> bool {
    let pattern = regex::escape(pattern)
        .replace(r"\*", ".*")
        .replace(r"\?", ".");
    regex::Regex::new(&format!("(?s)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: &str = "arn:aws:ssm:us-east-1:123456789012:session/ann-0123";

    fn parse(statements: &str) -> Result<Policy, String> {
        format!(r#"{{"Version": "2012-10-17", "Statement": {statements}}}"#).parse()
    }

    fn evaluate(statements: &str) -> Option<Effect> {
        let context = [("aws:username", "ann"), ("ssm:resourcetag/role", "web")];
        let context = context.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let policy = parse(statements).unwrap();
        policy.evaluate("ssm:ResumeSession", SESSION, &context.into())
    }

    #[test]
    fn actions_and_resources_match_as_in_iam() {
        for (action, resource, applies) in [
            ("*", "*", true),
            ("SSM:resume*", SESSION, true),
            (
                "ssm:?esumeSession",
                "arn:aws:ssm:*:*:session/${aws:username}-*",
                true,
            ),
            ("ssm:Resume", "*", false),
            ("ssm:*", "arn:aws:ssm:*:*:session/ANN-*", false),
            ("ssm:*", "arn:aws:ssm:*::session/*", false),
            ("ssm:*", "arn:aws:ssm:*:*:session/ann.0123", false),
            ("ssm:*", "arn:aws:ssm:*:*:session/${aws:userid}*", false),
        ] {
            let statement =
                format!(r#"{{"Effect": "Allow", "Action": "{action}", "Resource": "{resource}"}}"#);
            assert_eq!(evaluate(&statement).is_some(), applies, "{statement}");
        }
    }

    #[test]
    fn every_condition_must_hold_for_one_of_its_values() {
        for (condition, applies) in [
            (
                r#""StringEquals": {"ssm:resourceTag/Role": ["db", "web"]}"#,
                true,
            ),
            (r#""StringEquals": {"ssm:resourceTag/Role": "w*"}"#, false),
            (r#""StringLike": {"ssm:resourceTag/Role": "w*"}"#, true),
            (r#""StringLike": {"ssm:resourceTag/Env": "*"}"#, false),
            (r#""StringNotLike": {"ssm:resourceTag/Env": "*"}"#, true),
            (
                r#""StringNotEquals": {"aws:username": ["bob", "ann"]}"#,
                false,
            ),
            (
                r#""StringLike": {"aws:username": "ann", "ssm:resourceTag/Role": "db"}"#,
                false,
            ),
        ] {
            let statement = format!(
                r#"{{"Effect": "Allow", "Action": "*", "Resource": "*", "Condition": {{{condition}}}}}"#
            );
            assert_eq!(evaluate(&statement).is_some(), applies, "{condition}");
        }
    }

    #[test]
    fn a_deny_outranks_an_allow() {
        let statements = r#"[{"Effect": "Deny", "Action": "ssm:*", "Resource": "*"},
                             {"Effect": "Allow", "Action": "*", "Resource": "*"}]"#;
        assert_eq!(evaluate(statements), Some(Effect::Deny));
    }

    #[test]
    fn what_cannot_be_evaluated_is_refused_by_name() {
        for (members, cause) in [
            (r#""NotResource": "*""#, "NotResource"),
            (r#""Resource": "SECRET_ARN""#, "SECRET_ARN"),
            (r#""Resource": []"#, "empty"),
            (
                r#""Resource": "arn:${aws:PrincipalTag/x}""#,
                "aws:PrincipalTag/x",
            ),
            (r#""Resource": "*", "Action": "ssm:*""#, "duplicate"),
            (
                r#""Resource": "*", "Condition": {"IpAddress": {}}"#,
                "IpAddress",
            ),
            (
                r#""Resource": "*", "Condition": {"StringLike": {"aws:SourceVpc": "*"}}"#,
                "aws:SourceVpc",
            ),
            (
                r#""Resource": "*", "Condition": {"StringLike": {}, "StringLike": {}}"#,
                "repeated",
            ),
        ] {
            let statement = format!(r#"{{"Effect": "Allow", "Action": "*", {members}}}"#);
            let error = parse(&statement).unwrap_err();
            assert!(error.contains(cause) && error.contains("line 1"), "{error}");
        }
    }
}
