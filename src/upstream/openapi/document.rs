//! A description with the files that it refers to, and where each `$ref` leads.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;

use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use super::node::Node;
use crate::base::problem::{Problem, Result};
use crate::base::text;

const MOST_FILES: usize = 5000;
const LONGEST_CHAIN: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Swagger2,
    OpenApi30,
    OpenApi31,
}

/// The parsed files of a description, with the main one first. Each `$ref` to another file has been
/// rewritten as `NUMBER#POINTER`, where the number is that file's index.
pub struct Files<'a> {
    trees: Vec<Result<Node<'a>>>,
    urls: IndexSet<Url>,
}

impl<'a> Files<'a> {
    /// Loads every file that `root` refers to, through `read`, which decides what may be read. An
    /// unreadable file breaks only the references to it.
    pub fn gather(root: Node<'a>, url: &Url, mut read: impl FnMut(&Url) -> Result<String>) -> Self {
        let mut files = Self { trees: Vec::new(), urls: IndexSet::from([url.clone()]) };
        files.add(Ok(root));
        while let Some(url) = files.urls.get_index(files.trees.len()) {
            let text = if files.trees.len() < MOST_FILES {
                read(url)
            } else {
                Err(Problem::new(format!("a description may have only {MOST_FILES} files")))
            };
            files.add(text.and_then(|text| Node::parse(&text).map(Node::into_owned)));
        }
        files
    }

    fn add(&mut self, mut tree: Result<Node<'a>>) {
        if let Ok(tree) = &mut tree {
            self.number_references(tree);
        }
        self.trees.push(tree);
    }

    fn number_references(&mut self, node: &mut Node<'a>) {
        match node {
            Node::List(items) => items.iter_mut().for_each(|item| self.number_references(item)),
            Node::Map(members) => {
                for (key, member) in members {
                    match member {
                        Node::Text(reference) if key == "$ref" => self.number(reference),
                        Node::Map(parts) if key == "discriminator" => {
                            parts.iter_mut().for_each(|(key, part)| match part {
                                Node::Map(mapping) if key == "mapping" => {
                                    self.number_mapping(mapping)
                                }
                                _ => {}
                            });
                            // Search inside too, since `discriminator` may also be the name of an
                            // ordinary property.
                            self.number_references(member);
                        }
                        _ => self.number_references(member),
                    }
                }
            }
            _ => {}
        }
    }

    /// Rewrites a discriminator's `mapping`, whose values are references or bare schema names, as
    /// references.
    fn number_mapping(&mut self, mapping: &mut [(Cow<'a, str>, Node<'a>)]) {
        for (_, target) in mapping {
            let Node::Text(target) = target else { continue };
            let is_a_file = [".json", ".yaml", ".yml"].iter().any(|it| target.ends_with(it));
            if is_a_file || target.contains(['#', '/']) {
                self.number(target);
            } else {
                *target = format!("#/components/schemas/{target}").into();
            }
        }
    }

    fn number(&mut self, reference: &mut Cow<'a, str>) {
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let here = self.trees.len();
        if file.is_empty() && here == 0 {
            return;
        }
        if let Ok(url) = self.urls[here].join(file) {
            *reference = format!("{}#{pointer}", self.urls.insert_full(url).0).into();
        }
    }
}

pub struct Document<'a> {
    pub root: &'a Node<'a>,
    pub version: Version,
    files: &'a Files<'a>,
    targets: RefCell<HashMap<&'a str, &'a Node<'a>>>,
}

impl Version {
    pub fn of(root: &Node<'_>) -> Result<Self> {
        let number = root.get("openapi").scalar().or(root.get("swagger").scalar());
        let hint =
            "name the JSON or YAML file of OpenAPI 3.0, 3.1 or Swagger 2.0, not a page about it";
        let Some(number) = number else {
            return Err(Problem::new("it has no \"openapi\" or \"swagger\" version").hint(hint));
        };
        match number.split('.').collect::<Vec<_>>()[..] {
            ["2", ..] => Ok(Self::Swagger2),
            ["3"] | ["3", "0", ..] => Ok(Self::OpenApi30),
            ["3", ..] => Ok(Self::OpenApi31),
            _ => Err(Problem::new(format!("it is of version {}", quoted(&number))).hint(hint)),
        }
    }
}

impl<'a> Document<'a> {
    pub fn new(files: &'a Files<'a>, version: Version) -> Self {
        let root = files.trees.first().and_then(|root| root.as_ref().ok()).unwrap_or(&Node::Null);
        Self { root, version, files, targets: RefCell::default() }
    }

    /// Follows `$ref`s from `node` to their target. A node that is no reference is returned as it
    /// is.
    pub fn resolve(&self, mut node: &'a Node<'a>) -> Result<&'a Node<'a>> {
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = node.get("$ref").text() else { return Ok(node) };
            node = self.target(reference)?;
        }
        Err(Problem::new("a $ref leads in a circle"))
    }

    pub fn target(&self, reference: &'a str) -> Result<&'a Node<'a>> {
        if let Some(target) = self.targets.borrow().get(reference) {
            return Ok(target);
        }
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let number = if file.is_empty() { Some(0) } else { file.parse().ok() };
        let failure = |why: &str| {
            let url =
                number.filter(|number| *number > 0).and_then(|it| self.files.urls.get_index(it));
            // Name only the file, since the rest of its URL or path may be private to the user.
            let name = url.and_then(|url| url.path_segments()?.next_back()).unwrap_or(file);
            Problem::new(format!("the $ref {} {why}", quoted(&format!("{name}#{pointer}"))))
        };
        let tree = number.and_then(|number| self.files.trees.get(number));
        let tree = tree.ok_or_else(|| failure("is malformed"))?.as_ref();
        let tree = tree.map_err(|problem| failure(&format!("is not read: {}", problem.cause)))?;
        let target = follow(tree, pointer).ok_or_else(|| failure("leads nowhere"))?;
        self.targets.borrow_mut().insert(reference, target);
        Ok(target)
    }
}

fn follow<'a>(tree: &'a Node<'a>, pointer: &str) -> Option<&'a Node<'a>> {
    let pointer = percent_decode_str(pointer).decode_utf8_lossy();
    let mut steps = pointer.split('/');
    steps.next().filter(|anchor| anchor.is_empty())?;
    steps.try_fold(tree, |node, step| match node {
        Node::List(items) => items.get(step.parse::<usize>().ok()?),
        _ => node.find(&step.replace("~1", "/").replace("~0", "~")),
    })
}

/// Quotes text from a description for an error message, shortened and with control characters
/// escaped.
pub fn quoted(words: &str) -> String {
    format!("'{}'", text::escape_controls(&text::shorten(words, 120)))
}
