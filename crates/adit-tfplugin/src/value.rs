//! Terraform's values, and their msgpack form.

use std::collections::BTreeMap;

use rmpv::Value as Packed;

/// How deeply values may nest. It is far deeper than any schema here, and shallow enough for the
/// stack.
const MAX_DEPTH: usize = 32;

/// A Terraform value of any type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// A value that is not known until apply.
    Unknown,
    /// `true` or `false`.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// A string, or a number that is not an `i64`, which is how Terraform sends most of those.
    String(String),
    /// A list, set or tuple.
    List(Vec<Value>),
    /// A map or an object.
    Map(BTreeMap<String, Value>),
}

impl Value {
    /// Decodes a value as Terraform sends it.
    pub fn from_msgpack(mut bytes: &[u8]) -> Result<Self, String> {
        // The decoder counts two steps a level, and more for a string than for the number it was made from.
        let packed = rmpv::decode::read_value_with_max_depth(&mut bytes, 4 * MAX_DEPTH);
        Self::unpack(packed.map_err(|error| error.to_string())?, 0)
    }

    /// Encodes the value for Terraform.
    pub fn to_msgpack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &self.pack()).expect("a Vec takes any write");
        bytes
    }

    /// Converts a value from JSON, as state is stored.
    pub fn from_json(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => number
                .as_i64()
                .map_or_else(|| Self::String(number.to_string()), Self::Integer),
            Json::String(text) => Self::String(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from_json).collect()),
            Json::Object(members) => Self::Map(
                members
                    .into_iter()
                    .map(|(name, value)| (name, Self::from_json(value)))
                    .collect(),
            ),
        }
    }

    /// Returns an object's member, or null if there is none.
    pub(crate) fn get(&self, name: &str) -> &Self {
        match self {
            Self::Map(members) => members.get(name).unwrap_or(&Self::Null),
            _ => &Self::Null,
        }
    }

    /// Sets an object's member. Any other value stays as it is.
    pub(crate) fn set(&mut self, name: &str, value: Self) {
        if let Self::Map(members) = self {
            members.insert(name.to_owned(), value);
        }
    }

    /// Returns whether any part of the value is unknown.
    pub fn has_unknown(&self) -> bool {
        match self {
            Self::Unknown => true,
            Self::List(items) => items.iter().any(Self::has_unknown),
            Self::Map(members) => members.values().any(Self::has_unknown),
            _ => false,
        }
    }

    /// Returns whether going from one to the other is no reason to do any work: `{}` says no more
    /// than null.
    pub(crate) fn means_same(&self, other: &Self) -> bool {
        let is_nothing =
            |value: &Self| *value == Self::Null || *value == Self::Map(BTreeMap::new());
        self == other || (is_nothing(self) && is_nothing(other))
    }

    fn unpack(packed: Packed, depth: usize) -> Result<Self, String> {
        if depth > MAX_DEPTH {
            return Err(format!("a value is nested more than {MAX_DEPTH} deep"));
        }
        let text = |text: rmpv::Utf8String| {
            text.into_str()
                .ok_or_else(|| "a string is not UTF-8".to_owned())
        };
        Ok(match packed {
            Packed::Nil => Self::Null,
            // Some carry hints about the value to come, which nothing here needs.
            Packed::Ext(..) => Self::Unknown,
            Packed::Boolean(value) => Self::Bool(value),
            Packed::Integer(number) => number
                .as_i64()
                .map_or_else(|| Self::String(number.to_string()), Self::Integer),
            Packed::F32(number) => Self::String(number.to_string()),
            Packed::F64(number) => Self::String(number.to_string()),
            Packed::String(string) => Self::String(text(string)?),
            Packed::Binary(_) => return Err("a value has a dynamic type".to_owned()),
            Packed::Array(items) => Self::List(
                items
                    .into_iter()
                    .map(|item| Self::unpack(item, depth + 1))
                    .collect::<Result<_, _>>()?,
            ),
            Packed::Map(members) => {
                let member = |(name, value)| match name {
                    Packed::String(name) => Ok((text(name)?, Self::unpack(value, depth + 1)?)),
                    _ => Err("a key is not a string".to_owned()),
                };
                Self::Map(members.into_iter().map(member).collect::<Result<_, _>>()?)
            }
        })
    }

    fn pack(&self) -> Packed {
        match self {
            Self::Null => Packed::Nil,
            Self::Unknown => Packed::Ext(0, vec![0]),
            Self::Bool(value) => (*value).into(),
            Self::Integer(number) => (*number).into(),
            Self::String(text) => text.as_str().into(),
            Self::List(items) => Packed::Array(items.iter().map(Self::pack).collect()),
            Self::Map(members) => Packed::Map(
                members
                    .iter()
                    .map(|(name, value)| (name.as_str().into(), value.pack()))
                    .collect(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_extension_is_an_unknown() {
        assert_eq!(Value::Unknown.to_msgpack(), [0xd4, 0, 0]);
        assert_eq!(
            Value::from_msgpack(&[0xc7, 3, 12, 0x81, 1, 0xc2]),
            Ok(Value::Unknown)
        );
    }

    #[test]
    fn deep_nesting_and_false_lengths_are_refused() {
        assert!(Value::from_msgpack(&vec![0x91; 100_000]).is_err());
        assert!(Value::from_msgpack(&[0xdd, 0xff, 0xff, 0xff, 0xff]).is_err());
    }

    #[test]
    fn the_depth_limit_is_the_same_for_what_is_read_and_what_is_written() {
        let nested_float = |depth| [vec![0x91; depth], vec![0xca, 0x3f, 0xc0, 0, 0]].concat();
        let deepest = Value::from_msgpack(&nested_float(MAX_DEPTH)).unwrap();
        assert_eq!(Value::from_msgpack(&deepest.to_msgpack()), Ok(deepest));
        assert!(Value::from_msgpack(&nested_float(MAX_DEPTH + 1)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(5000) })]

        #[test]
        fn what_decodes_survives_a_round_trip(bytes in proptest::collection::vec(any::<u8>(), 0..24)) {
            if let Ok(value) = Value::from_msgpack(&bytes) {
                prop_assert_eq!(Value::from_msgpack(&value.to_msgpack()), Ok(value));
            }
        }
    }
}
