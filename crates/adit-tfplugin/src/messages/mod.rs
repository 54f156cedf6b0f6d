//! The protobuf messages of `tfplugin6.proto`, with only the fields that are used.
//!
//! [`calls`] and [`actions`] have each call's request and response, [`schema`] has the description
//! of a type, and this file has the parts that they share.

mod actions;
mod calls;
mod schema;

use prost::Message;

pub use self::actions::*;
pub use self::calls::*;
pub use self::schema::Schema;
use crate::value::Value;

const SEVERITY_ERROR: i32 = 1;
const SEVERITY_WARNING: i32 = 2;

/// A message with no field that is used.
#[derive(Clone, Message)]
pub struct Empty {}

/// An encoded Terraform value. Its `Debug` form shows nothing, since it may hold a secret.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct DynamicValue {
    #[prost(bytes = "vec", tag = "1")]
    pub msgpack: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub json: Vec<u8>,
}

impl std::fmt::Debug for DynamicValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("DynamicValue")
    }
}

impl From<&Value> for DynamicValue {
    fn from(value: &Value) -> Self {
        Self {
            msgpack: value.to_msgpack(),
            json: Vec::new(),
        }
    }
}

/// Decodes a value from either encoding. One that is absent is null.
pub fn decode(value: Option<&DynamicValue>) -> Result<Value, crate::Diagnostic> {
    match value {
        Some(value) if !value.msgpack.is_empty() => Value::from_msgpack(&value.msgpack),
        Some(value) if !value.json.is_empty() => from_json(&value.json),
        _ => Ok(Value::Null),
    }
    .map_err(|why| crate::Diagnostic::error("Terraform sent a value that cannot be read", why))
}

/// Decodes a value from JSON, as state is stored.
pub fn from_json(json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json)
        .map(Value::from_json)
        .map_err(|error| error.to_string())
}

/// An error or a warning.
#[derive(Clone, Message)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
    #[prost(message, optional, tag = "4")]
    attribute: Option<AttributePath>,
}

impl From<crate::Diagnostic> for Diagnostic {
    fn from(diagnostic: crate::Diagnostic) -> Self {
        let crate::Diagnostic {
            is_error,
            summary,
            detail,
            attribute,
        } = diagnostic;
        Self {
            severity: if is_error {
                SEVERITY_ERROR
            } else {
                SEVERITY_WARNING
            },
            summary,
            detail,
            attribute: attribute.map(AttributePath::from),
        }
    }
}

/// The place of an attribute in a block.
#[derive(Clone, Message)]
pub struct AttributePath {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<PathStep>,
}

impl From<&str> for AttributePath {
    fn from(name: &str) -> Self {
        Self {
            steps: vec![PathStep {
                attribute_name: name.to_owned(),
            }],
        }
    }
}

/// One step of an [`AttributePath`].
#[derive(Clone, Message)]
pub struct PathStep {
    #[prost(string, tag = "1")]
    attribute_name: String,
}
