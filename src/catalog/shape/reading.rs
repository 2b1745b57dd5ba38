//! Finds the shape of JSON text, from a bounded sample of each list and without building a tree.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{DEEPEST, Field, MOST_FIELDS, MOST_PARTS, Record, Shape, Vocabulary};
use crate::base::text;

/// How many items of an outermost list are sampled. Lists nested inside it share this allowance.
const MOST_ITEMS: usize = 512;
const FEWEST_ITEMS: usize = 8;
/// An object with more members than this is assumed to have data as its keys.
const MOST_MEMBERS: usize = 256;
/// An object whose values are at least this many records with the same fields is assumed to be a
/// table of rows keyed by ID.
const FEWEST_ROWS: usize = 4;
const LONGEST_TYPE_NAME: usize = 300;

pub struct Reader<'a> {
    vocabulary: &'a Vocabulary<'a>,
    source: Source,
}

enum Source {
    /// The JSON is a tool's result, whose shape will be stored. The set has the strings among the
    /// call's arguments.
    Result(HashSet<String>),
    /// The JSON is an outline from `guest/api/shapes.py`, in which each string is the name of a
    /// type.
    Outline,
}

impl<'a> Reader<'a> {
    pub fn of_results(vocabulary: &'a Vocabulary, arguments: &[u8]) -> Self {
        let mut unread: Vec<Value> = serde_json::from_slice(arguments).into_iter().collect();
        let mut strings = HashSet::new();
        while let Some(value) = unread.pop() {
            match value {
                Value::String(text) => drop(strings.insert(text.to_lowercase())),
                Value::Array(items) => unread.extend(items),
                Value::Object(members) => unread.extend(members.into_values()),
                _ => {}
            }
        }
        Self { vocabulary, source: Source::Result(strings) }
    }

    pub fn of_outlines(vocabulary: &'a Vocabulary) -> Self {
        Self { vocabulary, source: Source::Outline }
    }

    /// Returns one shape that covers all of `values`.
    pub fn read(&self, values: &[&RawValue]) -> Shape {
        let values = values.iter().step_by(values.len().div_ceil(MOST_ITEMS).max(1));
        let share = MOST_ITEMS / values.len().max(1);
        Shape::union(values.map(|value| self.shape(value, 0, share)))
    }

    fn shape(&self, value: &RawValue, depth: usize, items: usize) -> Shape {
        let (json, items) = (value.get(), items.max(FEWEST_ITEMS));
        let mut parser = serde_json::Deserializer::from_str(json);
        match json.as_bytes().first() {
            Some(b'[') if depth == DEEPEST => Shape::list_of(Shape::default()),
            Some(b'{') if depth == DEEPEST => Shape::dict_of(Shape::default()),
            Some(b'[') => {
                let sample = parser.deserialize_seq(EvenSample(items)).unwrap_or_default();
                let shapes =
                    sample.iter().map(|it| self.shape(it, depth + 1, items / sample.len()));
                Shape::list_of(Shape::union(shapes))
            }
            Some(b'{') => {
                let members = parser.deserialize_map(FirstMembers).unwrap_or_default();
                let items = if members.len() > MOST_FIELDS { FEWEST_ITEMS } else { items };
                self.object(members, depth, items).bounded()
            }
            Some(b'"') if matches!(self.source, Source::Outline) => {
                let name: String = serde_json::from_str(json).unwrap_or_default();
                Shape::scalar(&text::shorten(&name, LONGEST_TYPE_NAME))
            }
            Some(b'"') => Shape::scalar("str"),
            Some(b't' | b'f') => Shape::scalar("bool"),
            Some(b'n') => Shape::scalar("None"),
            _ if json.contains(['.', 'e', 'E']) => Shape::scalar("float"),
            _ => Shape::scalar("int"),
        }
    }

    /// Returns the shape of an object. Once its first members have more nodes than a shape could
    /// keep, only the outermost type of the remaining members is read.
    fn object(&self, values: Vec<(String, &RawValue)>, depth: usize, items: usize) -> Shape {
        let (mut members, mut parts, mut read_whole) = (Vec::new(), 0, 0);
        for (key, value) in values {
            let has_room = parts < FEWEST_ROWS * MOST_PARTS;
            let shape = self.shape(value, if has_room { depth + 1 } else { DEEPEST }, items);
            parts += shape.parts();
            read_whole += usize::from(has_room);
            members.push((key, shape));
        }
        let are_names = Vec::from_iter(members.iter().map(|(key, _)| self.is_name(key)));
        let names_among = |count| are_names.iter().take(count).filter(|is_name| **is_name).count();
        let is_data = |count| self.is_keyed_by_data(&members[..count], names_among(count));
        let (all, names) = (members.len(), names_among(members.len()));
        if all > 0 && (is_data(all) || read_whole < all && is_data(read_whole)) {
            let shapes = members.into_iter().take(read_whole).map(|(_, shape)| shape);
            return Shape::dict_of(Shape::union(shapes));
        }
        let has_more = names.min(MOST_FIELDS) < members.len();
        let named = members.into_iter().zip(are_names).filter(|(_, is_name)| *is_name);
        let fields = named.map(|((name, shape), _)| (name, Field { shape, is_optional: false }));
        let record = Record { fields: fields.take(MOST_FIELDS).collect(), has_more };
        Shape { record: Some(record), ..Shape::default() }
    }

    fn is_name(&self, key: &str) -> bool {
        match self.source {
            Source::Result(_) => self.vocabulary.spells(key),
            Source::Outline => self.vocabulary.could_be_a_name(key),
        }
    }

    /// Whether an object's keys are data, not field names. Besides objects with unknown words as
    /// keys, this catches those whose keys are known words that happen to be data.
    fn is_keyed_by_data(&self, members: &[(String, Shape)], names: usize) -> bool {
        if names == 0 || members.len() > MOST_MEMBERS {
            return true;
        }
        let (keys, shapes) = (members.iter().map(|it| &it.0), members.iter().map(|it| &it.1));
        let rows = Vec::from_iter(shapes.clone().map_while(|shape| shape.record.as_ref()));
        let is_table = rows.len() == members.len()
            && rows.iter().all(|row| row.fields.keys().eq(rows[0].fields.keys()));
        let is_suspect = match &self.source {
            Source::Result(arguments) => {
                keys.clone().all(|key| arguments.contains(&key.to_lowercase()))
            }
            Source::Outline => {
                is_table && rows.len() > 1 && !keys.clone().any(|key| self.vocabulary.spells(key))
            }
        };
        let are_alike = || {
            let typical = shapes.clone().find(|shape| **shape != Shape::scalar("None"));
            typical.is_none_or(|typical| shapes.clone().all(|shape| shape.is_like(typical)))
        };
        (is_table && rows.len() >= FEWEST_ROWS)
            || ((is_suspect || 2 * names <= members.len()) && are_alike())
    }
}

/// Samples a JSON list: at most this many evenly spaced items, plus the last item.
struct EvenSample(usize);

impl<'de> Visitor<'de> for EvenSample {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let (mut sample, mut last, mut place, mut step) = (Vec::new(), None, 0_usize, 1);
        while let Some(item) = items.next_element::<&RawValue>()? {
            if sample.len() == self.0 {
                (sample, step) = (sample.into_iter().step_by(2).collect(), 2 * step);
            }
            last = Some(item);
            if place.is_multiple_of(step) {
                sample.extend(last.take());
            }
            place += 1;
        }
        sample.extend(last);
        Ok(sample)
    }
}

struct FirstMembers;

impl<'de> Visitor<'de> for FirstMembers {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut first = Vec::new();
        while let Some(member) = members.next_entry()? {
            first.push(member);
            if first.len() > MOST_MEMBERS {
                while members.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
                break;
            }
        }
        Ok(first)
    }
}
