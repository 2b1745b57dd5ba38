//! The subtypes that a schema's `discriminator` chooses among.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ptr;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use crate::upstream::openapi::document::Document;
use crate::upstream::openapi::node::Node;

/// The extension keys under which generators put a subtype's discriminator value, since Swagger 2
/// has no `mapping`.
const OWN_TAGS: [&str; 2] = ["x-discriminator-value", "x-ms-discriminator-value"];

pub struct Subtype<'a> {
    pub node: &'a Node<'a>,
    /// The discriminator values that select this subtype. It is empty if they are not known.
    pub tags: Vec<&'a str>,
}

/// Identifies a schema by its address in memory, since equal schemas in two places are two types.
type Address<'a> = *const Node<'a>;
type Named<'a> = (&'a str, &'a Node<'a>);

pub struct Subtypes<'a> {
    document: &'a Document<'a>,
    /// For each schema, the named schemas that extend it through `allOf`.
    children: OnceCell<HashMap<Address<'a>, Vec<Named<'a>>>>,
    known: RefCell<HashMap<Address<'a>, Rc<[Subtype<'a>]>>>,
}

impl<'a> Subtypes<'a> {
    pub fn new(document: &'a Document<'a>) -> Self {
        Self { document, children: OnceCell::new(), known: RefCell::default() }
    }

    /// Returns the name of `parent`'s discriminator property and its subtypes, or `None` if it has
    /// no discriminator.
    pub fn of(&self, parent: &'a Node<'a>) -> Option<(&'a str, Rc<[Subtype<'a>]>)> {
        let discriminator = parent.find("discriminator")?;
        let property = discriminator.text().or(discriminator.get("propertyName").text())?;
        let mut known = self.known.borrow_mut();
        Some((property, known.entry(parent).or_insert_with(|| self.gather(parent)).clone()))
    }

    /// Collects `parent`'s subtypes: those in its `mapping`, then those in its `oneOf` or `anyOf`
    /// or, if it has neither, those that extend it.
    fn gather(&self, parent: &'a Node<'a>) -> Rc<[Subtype<'a>]> {
        let mut found = IndexMap::<Address<'a>, Subtype<'a>>::new();
        let resolve = |node| self.document.resolve(node).unwrap_or(node);
        for (tag, reference) in parent.get("discriminator").get("mapping").members() {
            if let Some(Ok(node)) = reference.text().map(|it| self.document.target(it)) {
                let node = resolve(node);
                found.entry(node).or_insert(Subtype { node, tags: Vec::new() }).tags.push(tag);
            }
        }
        let listed = parent.find("oneOf").or(parent.find("anyOf"));
        for node in listed.into_iter().flat_map(Node::items).map(resolve) {
            found.entry(node).or_insert(Subtype { node, tags: Vec::new() });
        }
        let mut ancestors = IndexSet::from([ptr::from_ref(parent)]);
        let mut visited = 0;
        while let Some(&ancestor) = ancestors.get_index(visited).filter(|_| listed.is_none()) {
            for &(name, node) in self.children().get(&ancestor).into_iter().flatten() {
                let tag = OWN_TAGS.iter().find_map(|key| node.get(key).text()).unwrap_or(name);
                found.entry(node).or_insert(Subtype { node, tags: vec![tag] });
                ancestors.insert(node);
            }
            visited += 1;
        }
        found.into_values().filter(|it| !ptr::eq(it.node, parent)).collect()
    }

    fn children(&self) -> &HashMap<Address<'a>, Vec<Named<'a>>> {
        self.children.get_or_init(|| {
            let (root, mut children) = (self.document.root, HashMap::<_, Vec<_>>::new());
            let named = [root.get("components").get("schemas"), root.get("definitions")];
            for (name, node) in named.into_iter().flat_map(Node::members) {
                let parts = node.get("allOf").items().iter();
                for parent in parts.filter_map(|part| self.document.resolve(part).ok()) {
                    children.entry(ptr::from_ref(parent)).or_default().push((name, node));
                }
            }
            children
        })
    }
}
