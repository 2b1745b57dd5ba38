//! The schemas that only a request's body, and the choice of its media type, need.

use super::Schema;

impl<'a> Schema<'a> {
    /// `kinds` must not be empty.
    pub fn any_of(mut kinds: Vec<Self>) -> Self {
        if kinds.len() == 1 {
            return kinds.remove(0);
        }
        Self { description: kinds[0].description, variants: kinds, ..Self::default() }
    }

    pub fn media_type(choices: Vec<String>, description: &'a str) -> Self {
        Self { media_types: choices, description: Some(description), ..Self::of_type("string") }
    }

    /// What each part of a multipart field is, since a list is sent as several.
    pub fn item_or_itself(&mut self) -> &mut Self {
        match self.items {
            Some(ref mut item) => item,
            None => self,
        }
    }

    /// Lets a null through in every field, at any depth.
    pub fn pass_nulls_in_fields(&mut self) {
        for field in self.properties.values_mut().chain(self.other_properties.as_deref_mut()) {
            field.passes_null = true;
            field.pass_nulls_in_fields();
        }
        let parts = self.variants.iter_mut().chain(self.items.as_deref_mut());
        parts.for_each(Self::pass_nulls_in_fields);
    }
}
