//! What a block's attributes are, declared once for Rust, Terraform and the manual.

use crate::Typed;

/// A struct made by [`block!`](crate::block).
pub trait Block: Typed + Send + Sync + 'static {
    /// Returns the block's description and attributes.
    fn schema() -> Schema;
}

/// The description of a block, for Terraform and for the manual.
#[derive(Clone, Debug)]
pub struct Schema {
    /// What the block is for, in Markdown.
    pub description: String,
    /// Its attributes, in the order of their declaration.
    pub attributes: Vec<Attribute>,
}

impl Schema {
    #[doc(hidden)]
    pub fn new(doc_lines: &[&str], attributes: Vec<Attribute>) -> Self {
        Self {
            description: paragraphs(doc_lines),
            attributes,
        }
    }

    /// Returns the names of the attributes that are wanted.
    pub(crate) fn names(
        &self,
        wanted: impl Fn(&Attribute) -> bool,
    ) -> impl Iterator<Item = &'static str> {
        self.attributes
            .iter()
            .filter(move |attribute| wanted(attribute))
            .map(|attribute| attribute.name)
    }
}

/// One argument or result of a block.
#[derive(Clone, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are the protocol's own flags, and independent"
)]
pub struct Attribute {
    /// Its name in a configuration.
    pub name: &'static str,
    /// What it means, in Markdown.
    pub description: String,
    /// Its type, as Terraform's schemas spell it.
    pub type_json: serde_json::Value,
    /// The schema of a nested block, which may be repeated.
    pub nested: Option<Schema>,
    /// Whether the configuration must give it.
    pub required: bool,
    /// Whether the configuration may give it.
    pub optional: bool,
    /// Whether the provider may set it.
    pub computed: bool,
    /// Whether Terraform hides it in its output.
    pub sensitive: bool,
    /// Whether it reaches only the provider, and neither plan nor state.
    pub write_only: bool,
    /// Whether changing it does the resource's work again, in place.
    pub redo: bool,
    /// Whether changing it destroys the resource and creates another.
    pub replace: bool,
}

impl Attribute {
    #[doc(hidden)]
    pub fn new<T: Typed>(name: &'static str, doc_lines: &[&str]) -> Self {
        Self {
            name,
            description: paragraphs(doc_lines),
            type_json: T::type_json(),
            nested: T::nested(),
            ..Self::default()
        }
    }

    /// Returns whether only the provider sets it.
    pub(crate) fn is_result(&self) -> bool {
        self.computed && !self.optional
    }
}

fn paragraphs(doc_lines: &[&str]) -> String {
    let lines: Vec<&str> = doc_lines.iter().map(|line| line.trim()).collect();
    lines
        .split(|line| line.is_empty())
        .map(|paragraph| paragraph.join(" "))
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// Declares a struct whose fields are [`Attr`](crate::Attr)s, with its schema. Doc comments become
/// descriptions, and the words in brackets are flags of [`Attribute`].
///
/// ```
/// adit_tfplugin::block! {
///     /// Greets someone.
///     pub struct Greeting {
///         /// Whom.
///         name: String [required, redo],
///         /// What was said.
///         text: String [computed],
///     }
/// }
/// ```
#[macro_export]
macro_rules! block {
    (
        $(#[doc = $doc:literal])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $field_doc:literal])* $field:ident: $type:ty [$($flag:ident),*],)*
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Default)]
        #[allow(clippy::struct_field_names, reason = "they are the names that users write")]
        $visibility struct $name {
            $($(#[doc = $field_doc])* $field: $crate::Attr<$type>,)*
        }

        impl $crate::Block for $name {
            fn schema() -> $crate::Schema {
                $crate::Schema::new(&[$($doc),*], vec![$($crate::Attribute {
                    $($flag: true,)*
                    ..$crate::Attribute::new::<$type>(stringify!($field), &[$($field_doc),*])
                }),*])
            }
        }

        impl $crate::Typed for $name {
            fn type_json() -> serde_json::Value {
                serde_json::Value::Null
            }

            fn nested() -> Option<$crate::Schema> {
                Some(<Self as $crate::Block>::schema())
            }

            fn from_value(mut value: $crate::value::Value) -> Result<Self, $crate::Diagnostic> {
                Ok(Self { $($field: $crate::take_field(&mut value, stringify!($field))?,)* })
            }

            fn to_value(&self) -> $crate::value::Value {
                $crate::value::Value::Map([$((stringify!($field).to_owned(), $crate::Typed::to_value(&self.$field))),*].into())
            }
        }
    };
}
