//! Rust types for Terraform's values.

use std::collections::BTreeMap;

use serde_json::json;

use crate::value::Value;
use crate::{Diagnostic, Schema};

/// A Terraform list, whose elements may each be null or unknown.
pub type List<T> = Vec<Attr<T>>;
/// A Terraform map, whose members may each be null or unknown.
pub type Map<T> = BTreeMap<String, Attr<T>>;

/// The value of an attribute, which may be left out or not be known until apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attr<T> {
    /// It is left out.
    #[default]
    Null,
    /// It is not known until apply.
    Unknown,
    /// It has this value.
    Known(T),
}

impl<T> Attr<T> {
    /// Returns the value, unless it is null or unknown.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Null | Self::Unknown => None,
        }
    }

    /// Returns whether the configuration gives it, now or at apply.
    pub fn is_set(&self) -> bool {
        !matches!(self, Self::Null)
    }
}

impl<T: Clone> Attr<T> {
    /// Returns a copy of the value, unless it is null or unknown.
    pub fn cloned(&self) -> Option<T> {
        self.known().cloned()
    }
}

impl Attr<String> {
    /// Returns the string, unless it is null or unknown.
    pub fn text(&self) -> Option<&str> {
        self.known().map(String::as_str)
    }
}

impl<T> Attr<List<T>> {
    /// Returns the elements that are known and not null.
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.known().into_iter().flatten().filter_map(Attr::known)
    }
}

impl<T> Attr<Map<T>> {
    /// Returns the members that are known and not null.
    pub fn members(&self) -> impl Iterator<Item = (&String, &T)> {
        self.known()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name, value.known()?)))
    }
}

impl<T> From<Option<T>> for Attr<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Self::Known)
    }
}

/// A Rust type that stands for a Terraform type.
pub trait Typed: Sized {
    /// Returns the type as Terraform's schemas spell it.
    fn type_json() -> serde_json::Value;

    /// Returns the schema of a block, or of a list of them.
    fn nested() -> Option<Schema> {
        None
    }

    /// Converts from Terraform's value. The error never shows the value, which may be a secret.
    fn from_value(value: Value) -> Result<Self, Diagnostic>;

    /// Converts to Terraform's value.
    fn to_value(&self) -> Value;
}

fn expected<T>(what: &str) -> Result<T, Diagnostic> {
    Err(Diagnostic::error(
        "Invalid value",
        format!("This must be {what}."),
    ))
}

impl<T: Typed> Typed for Attr<T> {
    fn type_json() -> serde_json::Value {
        T::type_json()
    }

    fn from_value(value: Value) -> Result<Self, Diagnostic> {
        match value {
            Value::Null => Ok(Self::Null),
            Value::Unknown => Ok(Self::Unknown),
            known => T::from_value(known).map(Self::Known),
        }
    }

    fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Unknown => Value::Unknown,
            Self::Known(value) => value.to_value(),
        }
    }
}

impl Typed for String {
    fn type_json() -> serde_json::Value {
        json!("string")
    }

    fn from_value(value: Value) -> Result<Self, Diagnostic> {
        if let Value::String(text) = value {
            Ok(text)
        } else {
            expected("a string")
        }
    }

    fn to_value(&self) -> Value {
        Value::String(self.clone())
    }
}

impl Typed for bool {
    fn type_json() -> serde_json::Value {
        json!("bool")
    }

    fn from_value(value: Value) -> Result<Self, Diagnostic> {
        if let Value::Bool(value) = value {
            Ok(value)
        } else {
            expected("true or false")
        }
    }

    fn to_value(&self) -> Value {
        Value::Bool(*self)
    }
}

macro_rules! whole_numbers {
    ($($type:ty),*) => {$(
        impl Typed for $type {
            fn type_json() -> serde_json::Value {
                json!("number")
            }

            fn from_value(value: Value) -> Result<Self, Diagnostic> {
                let number = match value {
                    Value::Integer(number) => Self::try_from(number).ok(),
                    Value::String(text) => text.parse().ok(),
                    _ => None,
                };
                number.map_or_else(|| expected(&format!("a whole number from 0 to {}", Self::MAX)), Ok)
            }

            fn to_value(&self) -> Value {
                Value::Integer((*self).into())
            }
        }
    )*};
}
whole_numbers!(u8, u16, u32);

impl<T: Typed> Typed for List<T> {
    fn type_json() -> serde_json::Value {
        json!(["list", T::type_json()])
    }

    fn nested() -> Option<Schema> {
        T::nested()
    }

    fn from_value(value: Value) -> Result<Self, Diagnostic> {
        if let Value::List(items) = value {
            items.into_iter().map(Attr::from_value).collect()
        } else {
            expected("a list")
        }
    }

    fn to_value(&self) -> Value {
        Value::List(self.iter().map(Attr::to_value).collect())
    }
}

impl<T: Typed> Typed for Map<T> {
    fn type_json() -> serde_json::Value {
        json!(["map", T::type_json()])
    }

    fn from_value(value: Value) -> Result<Self, Diagnostic> {
        let Value::Map(members) = value else {
            return expected("a map");
        };
        members
            .into_iter()
            .map(|(name, value)| Ok((name, Attr::from_value(value)?)))
            .collect()
    }

    fn to_value(&self) -> Value {
        Value::Map(
            self.iter()
                .map(|(name, value)| (name.clone(), value.to_value()))
                .collect(),
        )
    }
}

/// Removes a field from an object, for [`block!`](crate::block). A field that is missing is null,
/// as one is that older state lacks.
#[doc(hidden)]
pub fn take_field<T: Typed>(object: &mut Value, name: &'static str) -> Result<Attr<T>, Diagnostic> {
    let Value::Map(members) = object else {
        return expected("an object");
    };
    Attr::from_value(members.remove(name).unwrap_or_default()).map_err(|error| error.at(name))
}
