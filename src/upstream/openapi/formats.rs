//! Reads the media types in which an operation takes its body, and the schema of `body`.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::body::{Body, Field, Format};
use super::inputs::InputReader;
use super::media::{self, ANY_BYTES, FORM, JSON, JSON_PATCH, MULTIPART, Media};
use super::node::Node;
use super::schema::{Schema, Use};
use crate::base::problem::{Problem, Result};

/// A media type as the description declares it.
#[derive(Clone, Copy)]
struct Offer<'a> {
    media_type: &'a str,
    schema: &'a Node<'a>,
    /// The description's `encoding` object, which says how each field of a form is written.
    encoding: &'a Node<'a>,
}

impl Offer<'_> {
    fn is_raw(&self) -> bool {
        matches!(Media::of(self.media_type), Media::Text | Media::Binary)
    }
}

impl<'a> InputReader<'a> {
    pub fn body(&self, operation: &'a Node<'a>) -> Result<Option<(Body, Schema<'a>)>> {
        let declared = self.document.resolve(operation.get("requestBody"))?;
        let offers = declared.get("content").members().map(|(media_type, content)| Offer {
            media_type,
            schema: content.get("schema"),
            encoding: content.get("encoding"),
        });
        self.body_in(offers.collect(), declared)
    }

    /// Reads a Swagger 2 request body. `whole` is the parameter `in: body`, and `fields` are those
    /// `in: formData`.
    pub fn swagger_body(
        &self,
        operation: &'a Node<'a>,
        whole: Option<&'a Node<'a>>,
        fields: &[&'a Node<'a>],
    ) -> Result<Option<(Body, Schema<'a>)>> {
        let own = operation.find("consumes");
        let consumes = own.unwrap_or(self.document.root.get("consumes"));
        let mut consumes: Vec<_> = consumes.items().iter().filter_map(Node::text).collect();
        // Ignore an inherited `text/plain` beside JSON unless the body is a string, since the
        // description's default lists it only for the sake of other operations.
        if own.is_none()
            && consumes.contains(&JSON)
            && whole.is_none_or(|it| it.get("schema").get("type").text() != Some("string"))
        {
            consumes.retain(|it| *it != "text/plain");
        }
        let Some(whole) = whole else { return self.swagger_form(fields, &consumes) };
        consumes.extend(consumes.is_empty().then_some(JSON));
        let offer =
            |media_type| Offer { media_type, schema: whole.get("schema"), encoding: &Node::Null };
        self.body_in(consumes.into_iter().map(offer).collect(), whole)
    }

    fn swagger_form(
        &self,
        fields: &[&'a Node<'a>],
        consumes: &[&str],
    ) -> Result<Option<(Body, Schema<'a>)>> {
        let (mut properties, mut required, mut styles) = (IndexMap::new(), Vec::new(), Vec::new());
        for node in fields {
            let name = node.get("name").text();
            let name = name.ok_or_else(|| Problem::new("a field's name is not text"))?;
            properties.insert(name, self.schemas.read(node, Use::Upload));
            required.extend(node.get("required").is_true().then_some(name));
            if node.get("type").text() == Some("array") {
                styles.push((name, self.style(node, "form")?));
            }
        }
        if properties.is_empty() {
            return Ok(None);
        }
        let is_required = !required.is_empty();
        let mut schema = Schema::object(properties, required);
        self.leave_to_the_entry(&mut schema);
        let has_files = !schema.file_properties().is_empty();
        let takes = |media| consumes.iter().any(|it| Media::of(it) == media);
        schema.is_multipart = has_files || takes(Media::Multipart);
        let is_form = !schema.is_multipart || !has_files && takes(Media::Form);
        let media_types = [is_form.then_some(FORM), schema.is_multipart.then_some(MULTIPART)];
        let mut formats =
            Vec::from_iter(media_types.into_iter().flatten().map(|it| format_of(it, &schema)));
        for format in &mut formats {
            for (name, style) in &styles {
                format.fields.entry((*name).to_owned()).or_default().style = Some(*style);
            }
        }
        let mut schemas = vec![schema];
        if has_files && consumes.contains(&ANY_BYTES) {
            schemas.push(Schema::file());
            formats.push(format_of(ANY_BYTES, &Schema::file()));
        }
        Ok(Some(body_of(formats, Schema::any_of(schemas), is_required)))
    }

    fn body_in(
        &self,
        offers: Vec<Offer<'a>>,
        declared: &'a Node<'a>,
    ) -> Result<Option<(Body, Schema<'a>)>> {
        let mut offers: Vec<_> = offers.into_iter().flat_map(|it| self.as_meant(it)).collect();
        let mut seen = HashSet::new();
        offers.retain(|offer| seen.insert(offer.media_type));
        offers.sort_by_key(|offer| Media::of(offer.media_type));
        let (mut formats, mut schemas) = (Vec::new(), Vec::new());
        // Group the media types that share a schema, so that the signature shows each schema once.
        while let Some(&first) = offers.first() {
            let shares = |it: &mut Offer<'_>| {
                it.is_raw() == first.is_raw() && (it.is_raw() || it.schema == first.schema)
            };
            let sharing: Vec<_> = offers.extract_if(.., shares).collect();
            let schema = if first.is_raw() { Schema::file() } else { self.shared_schema(&sharing) };
            for offer in sharing {
                formats.push(self.format(offer, &schema)?);
            }
            schemas.push(schema);
        }
        if formats.is_empty() {
            return Ok(None);
        }
        let mut schema = Schema::any_of(schemas);
        schema.description = declared.get("description").text().or(schema.description);
        Ok(Some(body_of(formats, schema, declared.get("required").is_true())))
    }

    /// Returns the media types that an offer really stands for, correcting mistakes that
    /// description generators often make.
    fn as_meant(&self, offer: Offer<'a>) -> Vec<Offer<'a>> {
        let schema = self.document.resolve(offer.schema).unwrap_or(&Node::Null);
        let is_text = matches!(schema.get("type").text(), Some("string" | "file"));
        let is_file = schema.get("type").text() == Some("file")
            || schema.get("format").text() == Some("binary");
        let has_files =
            || !self.schemas.read(offer.schema, Use::Upload).file_properties().is_empty();
        let media_types = match offer.media_type {
            "*/*" if !is_text && schema.is_map() => vec![JSON],
            range if range.contains("*+json") => vec![JSON],
            JSON if is_file => vec![JSON, ANY_BYTES],
            FORM if has_files() => vec![FORM, MULTIPART],
            media_type => vec![media_type],
        };
        media_types.into_iter().map(|media_type| Offer { media_type, ..offer }).collect()
    }

    /// Reads the body schema for a group of `offers` that all have the same one.
    fn shared_schema(&self, offers: &[Offer<'a>]) -> Schema<'a> {
        let multipart = offers.iter().find(|it| Media::of(it.media_type) == Media::Multipart);
        let usage = if multipart.is_some() { Use::Upload } else { Use::Argument };
        let mut schema = self.schemas.read(offers[0].schema, usage);
        schema.is_multipart = multipart.is_some();
        for (name, encoding) in multipart.into_iter().flat_map(|it| it.encoding.members()) {
            // Since OpenAPI 3.1, a part's media type can be the only sign that it is a file.
            let media_type = encoding.get("contentType").text().unwrap_or("text/plain");
            let Some(property) = schema.properties.get_mut(name) else { continue };
            let part = property.item_or_itself();
            part.is_file |= match Media::of(media_type) {
                Media::Binary => part.types.is_empty() || part.types.contains(&"string"),
                Media::Text => part.types.is_empty() && media::essence(media_type) != "text/plain",
                _ => false,
            };
        }
        // Patches must keep their nulls: a merge patch removes a field with one, and a JSON patch
        // may set any value.
        let is_patch = |it: &Offer<'_>| {
            let essence = media::essence(it.media_type);
            essence.ends_with("merge-patch+json")
                || essence == JSON_PATCH && schema.types == ["array"]
        };
        if offers.iter().any(is_patch) {
            schema.pass_nulls_in_fields();
        }
        if offers.iter().all(|it| !Media::of(it.media_type).is_json()) {
            self.leave_to_the_entry(&mut schema);
        }
        schema
    }

    /// Makes form fields optional if the operation's URL already has them in its query, such as an
    /// API key.
    fn leave_to_the_entry(&self, form: &mut Schema<'a>) {
        form.required.retain(|name| !self.is_in_the_query(name));
    }

    fn format(&self, offer: Offer<'a>, schema: &Schema<'a>) -> Result<Format> {
        let mut format = format_of(offer.media_type, schema);
        for (name, encoding) in offer.encoding.members() {
            let field = format.fields.entry(name.to_owned()).or_default();
            if encoding.find("style").or(encoding.find("explode")).is_some() {
                field.style = Some(self.style(encoding, "form")?);
            }
            let is_one =
                |name: &&str| !name.contains(|it: char| it.is_control() || "*,".contains(it));
            field.media_type = encoding.get("contentType").text().filter(is_one).map(Into::into);
        }
        Ok(format)
    }
}

fn format_of(media_type: &str, schema: &Schema<'_>) -> Format {
    let file = |name| (name, Field { is_file: true, ..Field::default() });
    let kinds = || [schema].into_iter().chain(&schema.variants);
    Format {
        media: Media::of(media_type),
        media_type: media_type.to_owned(),
        types: kinds().flat_map(|it| &it.types).map(|name| (*name).to_owned()).collect(),
        names: kinds().flat_map(|it| it.properties.keys()).map(|name| (*name).to_owned()).collect(),
        fields: schema.file_properties().into_iter().map(file).collect(),
    }
}

fn body_of(
    mut formats: Vec<Format>,
    mut schema: Schema<'_>,
    is_required: bool,
) -> (Body, Schema<'_>) {
    if let [only] = &mut formats[..] {
        only.names = HashSet::new();
    }
    let takes_json = formats.iter().any(|format| format.media.is_json());
    schema.body_kind = Some(if takes_json { "json" } else { "form" });
    (Body { formats, is_required }, schema)
}
