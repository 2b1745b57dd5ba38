//! The structure of JSON values without their content, written as a compact Python type.

pub mod history;
mod keys;
pub mod reading;
pub mod result;

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::keys::Vocabulary;
use crate::base::text;

/// How deeply lists and objects nest in a shape. Anything deeper is shown as `Any`.
const DEEPEST: usize = 8;
const MOST_FIELDS: usize = 64;
const MOST_SCALARS: usize = 8;
/// The most nodes that one shape keeps in memory, at about 500 bytes each. Far fewer are ever
/// shown.
const MOST_PARTS: usize = 1024;

/// Every kind of value that was seen at one position in some JSON. An empty shape means that
/// nothing is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    /// The Python names of the scalar types that were seen, including `None`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    scalars: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<Box<Shape>>,
    /// The shape of the values in an object whose keys are data, not field names.
    #[serde(skip_serializing_if = "Option::is_none")]
    dict: Option<Box<Shape>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<Record>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    fields: IndexMap<String, Field>,
    /// Whether the object had more keys than `fields` lists.
    has_more: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Field {
    shape: Shape,
    is_optional: bool,
}

impl Shape {
    /// The keys under which MCP SDKs wrap a result that is not an object. Keep them in step with
    /// `guest/results.py`.
    pub const WRAPPERS: [&str; 2] = ["result", "content"];

    fn scalar(name: &str) -> Self {
        Self { scalars: [name.to_owned()].into(), ..Self::default() }
    }

    fn list_of(item: Self) -> Self {
        Self { list: Some(item.into()), ..Self::default() }
    }

    fn dict_of(value: Self) -> Self {
        Self { dict: Some(value.into()), ..Self::default() }
    }

    pub fn union(shapes: impl IntoIterator<Item = Self>) -> Self {
        shapes.into_iter().fold(Self::default(), |mut union, shape| {
            union.merge(shape);
            union.bounded()
        })
    }

    /// Whether a list or an object was seen, other than one that only wraps a text.
    pub fn has_json(&self) -> bool {
        let is_json = |Record { fields, has_more }: &Record| match fields.first() {
            Some((key, only))
                if fields.len() == 1 && !has_more && Self::WRAPPERS.contains(&&**key) =>
            {
                only.shape.has_json()
            }
            _ => true,
        };
        self.list.is_some() || self.dict.is_some() || self.record.as_ref().is_some_and(is_json)
    }

    /// Counts the nodes of this shape, including itself.
    fn parts(&self) -> usize {
        let fields = self.record.iter().flat_map(|it| it.fields.values()).map(|it| &it.shape);
        let inner = fields.chain(self.list.as_deref()).chain(self.dict.as_deref());
        1 + inner.map(Self::parts).sum::<usize>()
    }

    fn bounded(self) -> Self {
        let fits = |shape: &Self| shape.parts() <= MOST_PARTS;
        if fits(&self) { self } else { self.largest_cut(fits) }
    }

    fn merge(&mut self, other: Self) {
        let room = MOST_SCALARS.saturating_sub(self.scalars.len());
        self.scalars.extend(other.scalars.into_iter().take(room));
        if self.scalars.contains("float") {
            self.scalars.remove("int");
        }
        for (ours, theirs) in [(&mut self.list, other.list), (&mut self.dict, other.dict)] {
            theirs.into_iter().for_each(|theirs| ours.get_or_insert_default().merge(*theirs));
        }
        match (&mut self.record, other.record) {
            (Some(ours), Some(theirs)) => ours.merge(theirs),
            (None, theirs) => self.record = theirs,
            (_, None) => {}
        }
        // A record that is seen in the same position as a dict of similar values joins that dict:
        // beside `{"anna": 1}`, the key of `{"max": 2}` turns out to be data too.
        if let Some(value) = &mut self.dict
            && let Some(record) =
                self.record.take_if(|it| it.fields.values().all(|it| it.shape.is_like(value)))
        {
            record.fields.into_values().for_each(|field| value.merge(field.shape));
        }
    }

    /// Whether both shapes could be values of one `dict`, judging by their outermost types.
    fn is_like(&self, other: &Self) -> bool {
        let kinds = |shape: &'_ Self| {
            let scalars = shape.scalars.iter().filter(|name| *name != "None");
            let scalars = scalars.map(|name| if name == "int" { "float" } else { name }.to_owned());
            let is_object = shape.dict.is_some() || shape.record.is_some();
            let containers = [("list", shape.list.is_some()), ("dict", is_object)];
            let containers = containers.into_iter().filter(|it| it.1).map(|it| it.0.to_owned());
            BTreeSet::from_iter(scalars.chain(containers))
        };
        let (ours, theirs) = (kinds(self), kinds(other));
        ours.is_subset(&theirs) || theirs.is_subset(&ours)
    }

    /// Returns as much of this shape as can be written in `chars` characters.
    fn within(&self, chars: usize) -> Self {
        self.largest_cut(|shape| shape.to_string().len() <= chars)
    }

    /// Returns the largest cut of this shape that `fits`. Inner fields are dropped before outer
    /// ones.
    fn largest_cut(&self, fits: impl Fn(&Self) -> bool) -> Self {
        let widths = [MOST_FIELDS, 48, 32, 24, 16, 12, 8, 4, 0];
        let cuts = (0..DEEPEST).rev().flat_map(|levels| widths.map(|width| (levels, width)));
        let cuts: Vec<_> = cuts.collect();
        let fitting =
            |&(levels, width): &(usize, usize)| Some(self.cut(levels, width)).filter(&fits);
        // A binary search works, since each cut is shorter than the one before. The first cut is
        // tried on its own, because most shapes need no shortening.
        let first_to_fit =
            || fitting(cuts.get(cuts.partition_point(|cut| fitting(cut).is_none()))?);
        fitting(&cuts[0]).or_else(first_to_fit).unwrap_or_default()
    }

    /// Shortens the shape to `levels` levels of whole records, and `width` fields on the next
    /// level.
    fn cut(&self, levels: usize, width: usize) -> Self {
        let inside = |shape: &Option<Box<Self>>| Some(shape.as_ref()?.cut(levels, width).into());
        let record = self.record.as_ref().map(|Record { fields, has_more }| {
            let (kept, levels, width) =
                if levels == 0 { (width, 0, 0) } else { (MOST_FIELDS, levels - 1, width) };
            let cut = fields.iter().take(kept).map(|(name, field)| {
                (name.clone(), Field { shape: field.shape.cut(levels, width), ..*field })
            });
            Record { fields: cut.collect(), has_more: *has_more || fields.len() > kept }
        });
        let (list, dict) = (inside(&self.list), inside(&self.dict));
        Self { scalars: self.scalars.clone(), list, dict, record }
    }

    /// Writes the shape as a Python type, on one line of at most `chars` characters.
    pub fn written(&self, chars: usize) -> String {
        self.within(chars).to_string()
    }
}

impl Record {
    fn merge(&mut self, other: Self) {
        self.has_more |= other.has_more;
        for (name, field) in &mut self.fields {
            field.is_optional |= !other.fields.contains_key(name);
        }
        for (name, theirs) in other.fields {
            if let Some(ours) = self.fields.get_mut(&name) {
                ours.is_optional |= theirs.is_optional;
                ours.shape.merge(theirs.shape);
            } else if self.fields.len() < MOST_FIELDS {
                self.fields.insert(name, Field { is_optional: true, ..theirs });
            } else {
                self.has_more = true;
            }
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let container = |name: &str, key: &str, inner: &Self| {
            if *inner == Self::default() { name.into() } else { format!("{name}[{key}{inner}]") }
        };
        let (none, scalars): (Vec<_>, Vec<_>) = (self.scalars.iter())
            .map(|name| text::escape_controls(name).into_owned())
            .partition(|name| name == "None");
        let kinds: Vec<_> = (self.record.iter().map(Record::to_string))
            .chain(self.dict.iter().map(|value| container("dict", "str, ", value)))
            .chain(self.list.iter().map(|item| container("list", "", item)))
            .chain(scalars)
            .chain(none)
            .collect();
        formatter.write_str(&if kinds.is_empty() { "Any".to_owned() } else { kinds.join(" | ") })
    }
}

impl fmt::Display for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.fields.is_empty() {
            return formatter.write_str("dict");
        }
        let fields = self.fields.iter().map(|(name, Field { shape, is_optional })| {
            let mark = if *is_optional { "?" } else { "" };
            if name.chars().all(|it| it.is_alphanumeric() || it == '_') {
                return format!("{name}{mark}: {shape}");
            }
            let quoted = name.replace('\\', "\\\\").replace('\'', "\\'");
            format!("'{}'{mark}: {shape}", text::escape_controls(&quoted))
        });
        let fields: Vec<_> = fields.chain(self.has_more.then(|| "...".to_owned())).collect();
        write!(formatter, "{{{}}}", fields.join(", "))
    }
}
