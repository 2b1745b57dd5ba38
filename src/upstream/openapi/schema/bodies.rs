//! Schema helpers that are needed only for a request's body and the choice of its media type.

use super::Schema;

impl<'a> Schema<'a> {
    /// Builds a schema that allows any of the given ones, of which there must be at least one.
    pub fn any_of(mut kinds: Vec<Self>) -> Self {
        if kinds.len() == 1 {
            return kinds.remove(0);
        }
        Self { description: kinds[0].description, variants: kinds, ..Self::default() }
    }

    pub fn media_type(choices: Vec<String>, description: &'a str) -> Self {
        Self { media_types: choices, description: Some(description), ..Self::of_type("string") }
    }

    /// Returns the schema of one part of a multipart field: the item schema for a list, which is
    /// sent as several parts, and otherwise this schema.
    pub fn item_or_itself(&mut self) -> &mut Self {
        match self.items {
            Some(ref mut item) => item,
            None => self,
        }
    }

    /// Marks every field, at any depth, so that an explicit `None` is sent and not dropped.
    pub fn pass_nulls_in_fields(&mut self) {
        for field in self.properties.values_mut().chain(self.other_properties.as_deref_mut()) {
            field.passes_null = true;
            field.pass_nulls_in_fields();
        }
        let parts = self.variants.iter_mut().chain(self.items.as_deref_mut());
        parts.for_each(Self::pass_nulls_in_fields);
    }
}
