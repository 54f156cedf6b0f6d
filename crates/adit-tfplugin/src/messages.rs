//! The protobuf messages, with only the fields that are used. Requests that differ only in their
//! names share one.

use std::collections::BTreeMap;

use prost::Message;

use crate::value::Value;

#[derive(Clone, Message)]
pub struct Empty {}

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

pub fn decode(value: Option<&DynamicValue>) -> Result<Value, crate::Diagnostic> {
    match value {
        Some(value) if !value.msgpack.is_empty() => Value::from_msgpack(&value.msgpack),
        Some(value) if !value.json.is_empty() => from_json(&value.json),
        _ => Ok(Value::Null),
    }
    .map_err(|why| crate::Diagnostic::error("Terraform sent a value that cannot be read", why))
}

pub fn from_json(json: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(json)
        .map(Value::from_json)
        .map_err(|error| error.to_string())
}

#[derive(Clone, Message)]
pub struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(string, tag = "2")]
    summary: String,
    #[prost(string, tag = "3")]
    detail: String,
    #[prost(message, optional, tag = "4")]
    attribute: Option<Path>,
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
            severity: if is_error { 1 } else { 2 },
            summary,
            detail,
            attribute: attribute.map(Path::from),
        }
    }
}

#[derive(Clone, Message)]
pub struct Path {
    #[prost(message, repeated, tag = "1")]
    steps: Vec<Text>,
}

impl From<&str> for Path {
    fn from(name: &str) -> Self {
        Self {
            steps: vec![Text {
                text: name.to_owned(),
            }],
        }
    }
}

#[derive(Clone, Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    version: i64,
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
}

impl Schema {
    pub fn new(schema: &crate::Schema, version: i64) -> Self {
        Self {
            version,
            block: Some(schema.into()),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
struct Block {
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "3")]
    blocks: Vec<NestedBlock>,
    #[prost(string, tag = "4")]
    description: String,
    #[prost(int32, tag = "5")]
    description_kind: i32,
}

const MARKDOWN: i32 = 1;
const NESTING_LIST: i32 = 2;

impl From<&crate::Schema> for Block {
    fn from(schema: &crate::Schema) -> Self {
        let mut block = Self {
            description: schema.description.clone(),
            description_kind: MARKDOWN,
            ..Self::default()
        };
        for attribute in &schema.attributes {
            let name = attribute.name.to_owned();
            match &attribute.nested {
                Some(nested) => block.blocks.push(NestedBlock {
                    name,
                    block: Some(nested.into()),
                    nesting: NESTING_LIST,
                }),
                None => block.attributes.push(Attribute {
                    name,
                    type_json: attribute.type_json.to_string(),
                    description: attribute.description.clone(),
                    required: attribute.required,
                    optional: attribute.optional,
                    computed: attribute.computed,
                    sensitive: attribute.sensitive,
                    description_kind: MARKDOWN,
                    write_only: attribute.write_only,
                }),
            }
        }
        block
    }
}

#[derive(Clone, PartialEq, Message)]
#[expect(clippy::struct_excessive_bools, reason = "the protocol's own")]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    type_json: String,
    #[prost(string, tag = "3")]
    description: String,
    #[prost(bool, tag = "4")]
    required: bool,
    #[prost(bool, tag = "5")]
    optional: bool,
    #[prost(bool, tag = "6")]
    computed: bool,
    #[prost(bool, tag = "7")]
    sensitive: bool,
    #[prost(int32, tag = "8")]
    description_kind: i32,
    #[prost(bool, tag = "11")]
    write_only: bool,
}

#[derive(Clone, PartialEq, Message)]
struct NestedBlock {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
    #[prost(int32, tag = "3")]
    nesting: i32,
}

#[derive(Clone, Message)]
pub struct SchemaResponse {
    #[prost(message, optional, tag = "1")]
    pub provider: Option<Schema>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Schema>,
    #[prost(btree_map = "string, message", tag = "3")]
    pub data_sources: BTreeMap<String, Schema>,
    #[prost(btree_map = "string, message", tag = "8")]
    pub ephemerals: BTreeMap<String, Schema>,
}

#[derive(Clone, Message)]
pub struct ValidateProviderRequest {
    #[prost(message, optional, tag = "1")]
    pub config: Option<DynamicValue>,
}

/// Validate, read or open a type; or configure the provider, when the name is Terraform's version.
#[derive(Clone, Message)]
pub struct ConfigRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
}

#[derive(Clone, Message)]
pub struct ValidateResourceRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub capabilities: Option<ClientCapabilities>,
}

#[derive(Clone, Message)]
pub struct ClientCapabilities {
    #[prost(bool, tag = "2")]
    pub write_only_allowed: bool,
}

#[derive(Clone, Message)]
pub struct DiagnosticsResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
}

/// The reply to a refresh. Without `private` it is the reply to an upgrade or a data source's read,
/// and with diagnostics alone that to an import or the provider's validation.
#[derive(Clone, Message)]
pub struct StateResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct UpgradeRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
    #[prost(message, optional, tag = "3")]
    pub raw: Option<RawState>,
}

#[derive(Clone, Message)]
pub struct RawState {
    #[prost(bytes = "vec", tag = "1")]
    pub json: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct ReadRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
}

/// Plan or apply.
#[derive(Clone, Message)]
pub struct ChangeRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub prior: Option<DynamicValue>,
    #[prost(message, optional, tag = "3")]
    pub next: Option<DynamicValue>,
    #[prost(message, optional, tag = "4")]
    pub config: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "5")]
    pub private: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct PlanResponse {
    #[prost(message, optional, tag = "1")]
    pub planned: Option<DynamicValue>,
    #[prost(message, repeated, tag = "2")]
    pub requires_replace: Vec<Path>,
    #[prost(bytes = "vec", tag = "3")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "4")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Message)]
pub struct ApplyResponse {
    #[prost(message, optional, tag = "1")]
    pub state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "2")]
    pub private: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Message)]
pub struct OpenResponse {
    #[prost(message, repeated, tag = "1")]
    pub diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = "3")]
    pub result: Option<DynamicValue>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub private: Option<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct CloseRequest {
    #[prost(bytes = "vec", optional, tag = "2")]
    pub private: Option<Vec<u8>>,
}
