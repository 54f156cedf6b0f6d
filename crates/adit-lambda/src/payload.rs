//! The JSON that a function is given, and the secrets in it.

use std::collections::BTreeSet;
use std::ops::Range;

use adit_core::{Error, ExposeSecret, Masker, Result, SecretString};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::json::literals;

/// The shortest value of a secret payload that is masked. Shorter ones would blot out ordinary
/// words.
const MIN_MASKED_LENGTH: usize = 4;

/// How many times JSON may be nested in a string. Deeper JSON is taken as plain text.
const MAX_NESTING: usize = 16;

/// The JSON that a function is given, with the means to mask its secrets.
pub struct Payload {
    text: SecretString,
    masker: Masker,
    is_secret: bool,
}

impl Payload {
    /// Lambda's limit in bytes for a call that waits for its result.
    pub const MAX_SIZE: usize = 6 << 20;

    /// Checks that the text is JSON within Lambda's limit. Blank text stands for `{}`.
    pub fn new(json: &str) -> Result<Self> {
        let json = json.trim_start_matches('\u{feff}');
        let json = if json.trim().is_empty() { "{}" } else { json };
        check_size(json)?;
        serde_json::from_str::<IgnoredAny>(json).map_err(|error| {
            // The parser's own message may quote the text.
            Error::usage(format!(
                "the payload is not JSON (line {}, column {})",
                error.line(),
                error.column()
            ))
            .hint("Have a program write it, such as jq or Terraform's jsonencode().")
        })?;
        Ok(Self {
            text: json.into(),
            masker: Masker::default(),
            is_secret: false,
        })
    }

    /// Treats every value as a secret, for a payload where nothing says which one is.
    pub fn all_secret(mut self) -> Self {
        let mut values = Vec::new();
        collect_values(self.text.expose_secret(), 0, &mut values);
        self.masker.add_all(
            values
                .iter()
                .filter(|value| value.len() >= MIN_MASKED_LENGTH),
        );
        self.is_secret = true;
        self
    }

    /// Puts each secret in place of its placeholder. Within a string that is itself JSON, at any
    /// depth, it is escaped for each level. All else stays byte for byte.
    pub fn fill(mut self, secrets: &[(String, SecretString)]) -> Result<Self> {
        if secrets
            .iter()
            .any(|(placeholder, _)| placeholder.is_empty())
        {
            return Err(Error::usage("a placeholder is empty"));
        }
        let mut used = BTreeSet::new();
        let template = self.text.expose_secret();
        let mut filled = String::new();
        let mut copied = 0;
        for (place, secret) in replacements(template, secrets, 0, &mut used) {
            filled += &template[copied..place.start];
            filled += &secret;
            copied = place.end;
        }
        self.text = (filled + &template[copied..]).into();
        check_size(self.text.expose_secret())?;
        for (place, (placeholder, secret)) in secrets.iter().enumerate() {
            if !used.contains(&place) {
                return Err(Error::usage(format!(
                    "the placeholder {placeholder} is in none of the payload's strings"
                )));
            }
            self.masker.add(secret.expose_secret());
            self.is_secret = true;
        }
        Ok(self)
    }

    /// Returns whether the payload holds a secret, which the result could repeat.
    pub fn is_secret(&self) -> bool {
        self.is_secret
    }

    /// Returns the masker that knows the payload's secrets.
    pub fn masker(&self) -> &Masker {
        &self.masker
    }

    /// Masks a result so that JSON stays JSON.
    pub fn mask_result(&self, result: &str) -> String {
        let masked = self.masker.mask(result);
        match serde_json::from_str(result) {
            Ok(value)
                if masked != result && serde_json::from_str::<IgnoredAny>(&masked).is_err() =>
            {
                self.mask_value(value).to_string()
            }
            _ => masked,
        }
    }

    fn mask_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.masker.mask(&text).into(),
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.mask_value(item))
                .collect(),
            Value::Object(members) => members
                .into_iter()
                .map(|(key, member)| (self.masker.mask(&key), self.mask_value(member)))
                .collect(),
            other => {
                let text = other.to_string();
                let masked = self.masker.mask(&text);
                if masked == text { other } else { masked.into() }
            }
        }
    }

    /// Returns the JSON as it is sent.
    pub(crate) fn text(&self) -> &SecretString {
        &self.text
    }
}

fn check_size(json: &str) -> Result<()> {
    if json.len() > Payload::MAX_SIZE {
        return Err(Error::usage(
            "the payload is larger than Lambda's limit of 6 MiB",
        ));
    }
    Ok(())
}

fn collect_values(json: &str, depth: usize, values: &mut Vec<String>) {
    for literal in literals(json).filter(|literal| !literal.is_key) {
        if depth < MAX_NESTING && literal.is_nested_json() {
            collect_values(&literal.text, depth + 1, values);
        } else {
            values.push(literal.text);
        }
    }
}

/// Returns, in order, where each placeholder stands in `json` and what is to stand there instead.
fn replacements(
    json: &str,
    secrets: &[(String, SecretString)],
    depth: usize,
    used: &mut BTreeSet<usize>,
) -> Vec<(Range<usize>, String)> {
    let mut all = Vec::new();
    for literal in literals(json).filter(|literal| literal.is_string) {
        let inner = if depth < MAX_NESTING && literal.is_nested_json() {
            replacements(&literal.text, secrets, depth + 1, used)
        } else {
            placeholders(&literal.text, secrets, used)
        };
        for (place, secret) in inner {
            let quoted = Value::from(secret).to_string();
            all.push((
                literal.source(place),
                quoted[1..quoted.len() - 1].to_owned(),
            ));
        }
    }
    all
}

/// Finds the placeholders in one pass, so that a secret which looks like one stays as it is.
fn placeholders(
    text: &str,
    secrets: &[(String, SecretString)],
    used: &mut BTreeSet<usize>,
) -> Vec<(Range<usize>, String)> {
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(next) = text[at..].chars().next() {
        let matching = secrets
            .iter()
            .enumerate()
            .filter(|(_, (placeholder, _))| text[at..].starts_with(placeholder));
        if let Some((number, (placeholder, secret))) =
            matching.max_by_key(|(_, (placeholder, _))| placeholder.len())
        {
            used.insert(number);
            found.push((
                at..at + placeholder.len(),
                secret.expose_secret().to_owned(),
            ));
            at += placeholder.len();
        } else {
            at += next.len_utf8();
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECRET: &str = "a\"b\\c\n<Q>é";

    fn filled(json: &str) -> Result<Payload> {
        Payload::new(json)?.fill(&[
            ("<P>".to_owned(), SECRET.into()),
            ("<Q>".to_owned(), "other".into()),
        ])
    }

    #[test]
    fn a_secret_is_escaped_for_each_level_of_json() {
        let shape = |p: &str, q: &str| json!({"plain": format!("x{p}y"), "inner": json!({"deeper": json!([p]).to_string(), "q": q}).to_string()});
        let template = shape("<P>", "<Q>").to_string().replace('<', r"\u003c");
        let sent: Value =
            serde_json::from_str(filled(&template).unwrap().text().expose_secret()).unwrap();
        assert_eq!(sent, shape(SECRET, "other"));
    }

    #[test]
    fn the_rest_is_not_rewritten() {
        let payload =
            filled(r#"{ "n": 12345678901234567890123.0, "s": "\u00e9", "q": "<Q>", "p": "<P>" }"#)
                .unwrap();
        assert!(
            payload
                .text()
                .expose_secret()
                .starts_with(r#"{ "n": 12345678901234567890123.0, "s": "\u00e9", "q": "other""#)
        );
    }

    #[test]
    fn json_that_a_parser_would_refuse_or_shorten_is_masked_and_filled() {
        let deep = format!(r#""deep":{}{}"#, "[".repeat(200), "]".repeat(200));
        for odd in [
            r#""note":"cut \ud83d""#,
            r#""n":1e999"#,
            r#""p":"again""#,
            &deep,
        ] {
            let json = format!(r#"{{"p":"hunter22",{odd},"q":"\ud83d\ude00\udc00<Q>\n"}}"#);
            let secret = Payload::new(&json).unwrap().all_secret();
            assert_eq!(secret.masker().mask("note: hunter22"), "note: ***", "{odd}");

            let secrets = [("<Q>".to_owned(), "a\"b".into())];
            let payload = Payload::new(&json).unwrap().fill(&secrets).unwrap();
            assert_eq!(
                payload.text().expose_secret(),
                json.replace("<Q>", r#"a\"b"#)
            );
        }
    }

    #[test]
    fn mistakes_are_refused_without_showing_the_text() {
        assert!(
            filled(r#"{"q": "<Q>"}"#)
                .err()
                .unwrap()
                .summary()
                .contains("<P>")
        );
        assert_eq!(
            Payload::new("{hunter22").err().unwrap().summary(),
            "the payload is not JSON (line 1, column 2)"
        );
        assert!(Payload::new(&" ".repeat(Payload::MAX_SIZE).replace(' ', "11")).is_err());
    }

    #[test]
    fn a_secret_payload_masks_its_values_at_any_depth() {
        let payload = Payload::new(
            &json!({"secret": json!({"password": "hunter22"}).to_string(), "pin": 987_654})
                .to_string(),
        )
        .unwrap()
        .all_secret();
        assert_eq!(
            payload.masker().mask("bad password hunter22 or 987654"),
            "bad password *** or ***"
        );
        assert_eq!(
            payload.mask_result(r#"{"pin": 987654, "n": 1}"#),
            r#"{"pin":"***","n":1}"#
        );
    }
}
