//! A description's JSON or YAML as a light tree. It borrows its text where it can, hashes nothing,
//! and leaves out the examples, which are often a third of a description.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Number;
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::base::limits::{DESCRIPTION_BYTES, JSON_NESTING, MIB};
use crate::base::problem::{During, Problem, Result};

/// The special key under which `serde_json` passes a number that no machine type holds exactly.
const EXACT_NUMBER: &str = "$serde_json::private::Number";
const YAML_STACK_BYTES: usize = 64 * MIB;

#[derive(Debug, PartialEq)]
pub enum Node<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    /// An object's members in the order written. If a key is repeated, the last one counts.
    Map(Vec<(Cow<'a, str>, Node<'a>)>),
}

impl<'a> Node<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        if !text.trim_start().starts_with('{') {
            return from_yaml(text);
        }
        let mut json = serde_json::Deserializer::from_str(text);
        let parsed = Keys::Names.deserialize(&mut json).and_then(|node| json.end().map(|()| node));
        // Fall back to YAML, which may start with a brace too.
        parsed.or_else(|error| {
            from_yaml(text).map_err(|_| Problem::new(format!("it is not valid JSON: {error}")))
        })
    }

    pub fn into_owned(self) -> Node<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Null => Node::Null,
            Self::Bool(value) => Node::Bool(value),
            Self::Number(number) => Node::Number(number),
            Self::Text(text) => Node::Text(own(text)),
            Self::List(items) => Node::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Map(members) => Node::Map(
                members.into_iter().map(|(key, it)| (own(key), it.into_owned())).collect(),
            ),
        }
    }

    pub fn find(&self, key: &str) -> Option<&Self> {
        self.members().rfind(|(name, _)| *name == key).map(|(_, member)| member)
    }

    /// Returns the member named `key`, or a null node if there is none.
    pub fn get(&self, key: &str) -> &Self {
        self.find(key).unwrap_or(&Node::Null)
    }

    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&str, &Self)> {
        let members = if let Self::Map(members) = self { &members[..] } else { &[] };
        members.iter().map(|(key, member)| (&**key, member))
    }

    /// Returns an object's members with each key once, keeping the last value of a repeated key.
    pub fn distinct_members(&self) -> IndexMap<&str, &Self> {
        self.members().collect()
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Returns a string, number or boolean as text, since YAML reads `2.0` or `443` as a number
    /// where a string was meant.
    pub fn scalar(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Number(number) => Some(Cow::Borrowed(number.as_str())),
            Self::Bool(value) => Some(value.to_string().into()),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_))
    }
}

/// Parses YAML on a thread with a large stack, since the parser needs far more stack for deep
/// nesting than an ordinary thread has.
fn from_yaml(text: &str) -> Result<Node<'static>> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(YAML_STACK_BYTES);
        let parsing =
            thread.spawn_scoped(scope, || parse_yaml(text)).during("it cannot be read")?;
        parsing.join().unwrap_or_else(|_| Err(Problem::internal("YAML parser")))
    })
}

fn parse_yaml(text: &str) -> Result<Node<'static>> {
    // The default limits on YAML aliases are kept, since they stop a small file from expanding
    // without end.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: DESCRIPTION_BYTES / 8,
            max_events: DESCRIPTION_BYTES / 4,
            max_depth: JSON_NESTING,
            enforce_alias_anchor_ratio: false,
        },
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let parsed = serde_saphyr::from_str_with_options(text, options);
    parsed
        .map(|Owned(node)| node)
        .map_err(|error| Problem::new(format!("it is not valid YAML: {error}")))
}

struct Owned(Node<'static>);

impl<'de> de::Deserialize<'de> for Owned {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Keys::Names.deserialize(source).map(|node| Self(node.into_owned()))
    }
}

/// What the keys of a map stand for, which decides whether a key such as `example` can be skipped.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Keywords,
    /// The keys are names that the author chose, as in `properties`.
    Names,
    /// The keys are part of a literal value, such as a `default`, at any depth.
    Data,
}

impl Keys {
    /// Returns what the keys inside the member `key` stand for, or `None` if that member is never
    /// used and can be skipped.
    fn below(self, key: &str) -> Option<Self> {
        match (self, key) {
            (Self::Data, _) | (Self::Keywords, "enum" | "const") => Some(Self::Data),
            (Self::Keywords, "example" | "examples" | "externalDocs" | "x-codeSamples") => None,
            (Self::Keywords, "default") => Some(Self::Data),
            (
                _,
                "properties" | "schemas" | "definitions" | "$defs" | "parameters" | "responses"
                | "requestBodies" | "pathItems" | "variables" | "encoding",
            ) => Some(Self::Names),
            _ => Some(Self::Keywords),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Keys {
    type Value = Node<'de>;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Node<'de>, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Node<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node<'de>, E> {
        Ok(Node::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node<'de>, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node<'de>, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Node<'de>, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Node<'de>, E> {
        Ok(Node::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node<'de>, E> {
        Ok(Number::from_f64(value).map_or(Node::Null, Node::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Node<'de>, E> {
        Ok(Node::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'de>, E> {
        Ok(Node::Text(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Node<'de>, A::Error> {
        let keys = if self == Self::Data { Self::Data } else { Self::Keywords };
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(keys)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Node<'de>, A::Error> {
        let mut members = Vec::new();
        while let Some(key) = source.next_key_seed(Self::Data)? {
            let key = match key {
                Node::Text(key) => key,
                other => other.scalar().unwrap_or("null".into()).into_owned().into(),
            };
            if key == EXACT_NUMBER {
                let digits: String = source.next_value()?;
                return digits.parse().map(Node::Number).map_err(de::Error::custom);
            }
            match self.below(&key) {
                Some(keys) => members.push((key, source.next_value_seed(keys)?)),
                None => drop(source.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Node::Map(members))
    }
}

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(_) => serializer.collect_map(self.members()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::json;

    fn as_json(text: &str) -> String {
        json::encode(&Node::parse(text).unwrap())
    }

    #[test]
    fn yaml_means_what_its_author_meant() {
        assert_eq!(
            as_json(
                "200: a\nv: 2.0\nenum: [NO, on, y, true, 007, 1.5, -3, .inf, ~, 2024-01-02]\nnull: 1"
            ),
            r#"{"200":"a","v":2.0,"enum":["NO","on","y",true,"007",1.5,-3,".inf",null,"2024-01-02"],"null":1}"#
        );
        assert_eq!(Node::parse("a: x\na: z").unwrap().get("a").text(), Some("z"));
        assert_eq!(as_json("a: &a {x: 1}\nb: {<<: *a}"), r#"{"a":{"x":1},"b":{"x":1}}"#);
        assert_eq!(as_json("{a: 1,}"), r#"{"a":1}"#);
    }

    #[test]
    fn numbers_keep_their_digits() {
        let json =
            r#"{"a":[0.10,18446744073709551616,123456789012345678901234567890123456789012]}"#;
        assert_eq!(as_json(json), json);
        assert_eq!(as_json("a: 9007199254740993"), r#"{"a":9007199254740993}"#);
    }

    #[test]
    fn yaml_may_have_as_many_nodes_as_githubs() {
        let long = format!("a: [{}]", "1,".repeat(480_000));
        assert_eq!(Node::parse(&long).unwrap().get("a").items().len(), 480_000);
    }

    #[test]
    fn yaml_may_be_deep_but_not_endless() {
        let nested = |depth| String::from_iter((0..depth).map(|it| " ".repeat(it) + "a:\n"));
        assert!(Node::parse(&nested(127)).is_ok());
        assert!(Node::parse(&nested(1000)).is_err());
        let (open, close) = ("[".repeat(100), "]".repeat(100));
        assert!(Node::parse(&format!("a: &a {open}{close}\nb: {open}*a{close}")).is_err());
    }

    #[test]
    fn yaml_aliases_may_not_multiply() {
        let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        assert!(Node::parse(&format!("a0: &a0 x\n{}", String::from_iter(doubling))).is_err());
    }

    #[test]
    fn examples_are_left_out_but_not_what_only_has_that_name() {
        assert_eq!(
            as_json(
                r#"{"s":{"example":1,"properties":{"example":{"example":2}},"default":{"example":3}}}"#
            ),
            r#"{"s":{"properties":{"example":{}},"default":{"example":3}}}"#
        );
    }
}
