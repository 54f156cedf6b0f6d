//! A type's schema, as Terraform is told it.

use prost::Message;

/// The attributes of a type, and the version of its state.
#[derive(Clone, PartialEq, Message)]
pub struct Schema {
    #[prost(int64, tag = "1")]
    version: i64,
    #[prost(message, optional, tag = "2")]
    block: Option<Block>,
}

impl Schema {
    /// Encodes a schema.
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
