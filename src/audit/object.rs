//! A JSON object that is written straight from its fields.

/// Makes a value that serializes as an object with these fields, in this order. Unlike `json!`, it
/// builds no tree, which was a large part of the bridge's work for each tool call. A field marked
/// `#[serde(flatten)]` adds the fields of another object, or nothing if it is `None`.
macro_rules! object {
    ($($(#[$attribute:meta])* $key:ident $(: $value:expr)?),* $(,)?) => {{
        #[allow(non_camel_case_types, reason = "each field's type is a parameter of the same name")]
        {
            #[derive(serde::Serialize)]
            struct Object<$($key),*> { $($(#[$attribute])* $key: $key),* }
            Object { $($key $(: $value)?),* }
        }
    }};
}

pub(super) use object;
