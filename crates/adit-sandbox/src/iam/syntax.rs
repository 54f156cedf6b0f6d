//! The elements of a policy, each of which refuses what the sandbox cannot evaluate.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Context;

/// The condition keys that are followed by the name of a resource's tag.
pub(super) const TAG_PREFIXES: [&str; 2] = ["ssm:resourcetag/", "aws:resourcetag/"];
const CALLER_KEYS: [&str; 2] = ["aws:userid", "aws:username"];
const KNOWN_KEYS: &str = "aws:userid, aws:username, ssm:resourceTag/KEY and aws:ResourceTag/KEY";

/// `SERVICE:Operation` in lower case, with wildcards.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Action(pub String);

impl TryFrom<String> for Action {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_name = |part: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "*?-".contains(c);
            !part.is_empty() && part.chars().all(is_allowed)
        };
        let is_valid = match text.split_once(':') {
            Some((service, operation)) => is_name(service) && is_name(operation),
            None => text == "*",
        };
        if !is_valid {
            return Err(format!(
                "{text:?} is not an action such as ssm:StartSession"
            ));
        }
        Ok(Self(text.to_lowercase()))
    }
}

/// An ARN with wildcards and variables, or `*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Resource(pub Template);

impl TryFrom<String> for Resource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text != "*" && !text.starts_with("arn:") {
            return Err(format!("the resource {text:?} is neither an ARN nor *"));
        }
        Template::try_from(text).map(Self)
    }
}

/// The name of a value in the [`Context`], in lower case.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Key(pub String);

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let key = text.to_lowercase();
        let is_tag = TAG_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        if !is_tag && !CALLER_KEYS.contains(&key.as_str()) {
            return Err(format!("the sandbox knows {KNOWN_KEYS}, but not {text:?}"));
        }
        Ok(Self(key))
    }
}

/// Text with policy variables, such as `session/${aws:username}-*`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Template {
    start: String,
    /// Each variable, with the text that follows it.
    rest: Vec<(Key, String)>,
}

impl Template {
    /// The text with its variables replaced, or `None` if one of them has no value.
    pub fn fill(&self, context: &Context) -> Option<String> {
        let mut text = self.start.clone();
        for (key, after) in &self.rest {
            text += context.get(&key.0)?;
            text += after;
        }
        Some(text)
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        let mut rest = Vec::new();
        for piece in pieces {
            let Some((key, after)) = piece.split_once('}') else {
                return Err(format!("a variable in {text:?} has no closing brace"));
            };
            rest.push((Key::try_from(key.to_owned())?, after.to_owned()));
        }
        Ok(Self { start, rest })
    }
}

/// One value or an array of them, which IAM takes wherever it takes either.
#[derive(Clone, Debug)]
pub(super) struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, an object or an array")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List<T>, E> {
        Ok(List(vec![T::deserialize(StrDeserializer::<E>::new(text))?]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<List<T>, A::Error> {
        Ok(List(vec![T::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<List<T>, A::Error> {
        let items = Vec::deserialize(SeqAccessDeserializer::new(items))?;
        if items.is_empty() {
            return Err(de::Error::custom("an array is empty"));
        }
        Ok(List(items))
    }
}

/// An object's members. A map would let a repeated key replace the first, and lose a condition.
#[derive(Clone, Debug)]
pub(super) struct Members<K, V>(pub Vec<(K, V)>);

impl<'de, K: Deserialize<'de> + PartialEq, V: Deserialize<'de>> Deserialize<'de> for Members<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, K: Deserialize<'de> + PartialEq, V: Deserialize<'de>> Visitor<'de> for Members<K, V> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            if self.0.iter().any(|(earlier, _)| *earlier == key) {
                return Err(de::Error::custom("a key is repeated"));
            }
            self.0.push((key, map.next_value()?));
        }
        Ok(self)
    }
}
