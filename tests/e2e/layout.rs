//! What `ARCHITECTURE.md` says of the source's shape.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

type Module = Vec<String>;

/// From the top down. A module may import those on its own line or a later one.
const LAYERS: [&str; 8] = [
    "cli team mcp console",
    "bridge tenant",
    "actors",
    "run jobs plans workflows consent catalog messages",
    "sandbox upstream config files audit",
    "db",
    "base",
    "os",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each module's code, without its tests and comments.
fn modules(folder: &Path, parent: &Module) -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = [&parent[..], std::slice::from_ref(&name)].concat();
        if ["tests", "properties", "lib", "main"].contains(&&*name) {
        } else if path.is_dir() {
            found.extend(modules(&path, &module));
        } else if path.extension().unwrap() == "rs" {
            let text = std::fs::read_to_string(&path).unwrap();
            let source = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = source.trim_end_matches("#[cfg(unix)]\n").lines();
            let code = lines.filter(|line| !line.trim().starts_with("//")).collect();
            found.insert(if name == "mod" { parent.clone() } else { module }, code);
        }
    }
    found
}

/// The paths that `code` names from `crate::` or `super::`, with one level of braces expanded.
fn imports(module: &Module, code: &str) -> Vec<Module> {
    let is_of_a_path = |character: char| character.is_alphanumeric() || "_:".contains(character);
    let roots = [("crate::", &[][..]), ("super::", &module[..module.len() - 1])];
    let mut paths = Vec::new();
    for (prefix, root) in roots {
        for rest in code.split(prefix).skip(1) {
            let (stem, rest) = rest.split_at(rest.find(|it| !is_of_a_path(it)).unwrap());
            let group = rest.strip_prefix('{').and_then(|group| group.split('}').next());
            for leaf in group.unwrap_or_default().split(',') {
                let path = format!("{stem}{}", leaf.trim());
                paths.push(root.iter().cloned().chain(path.split("::").map(Into::into)).collect());
            }
        }
    }
    paths
}

/// Who imports whom, among the modules of each folder.
fn edges() -> BTreeSet<(Module, Module)> {
    let modules = modules(&source(), &Vec::new());
    let mut edges = BTreeSet::new();
    for (module, code) in &modules {
        for path in imports(module, code) {
            let fork = module.iter().zip(&path).position(|(ours, theirs)| ours != theirs);
            let edge = fork.map(|fork| (module[..=fork].to_vec(), path[..=fork].to_vec()));
            edges.extend(edge.filter(|(_, target)| modules.contains_key(target)));
        }
    }
    assert!(edges.contains(&(vec!["cli".into()], vec!["mcp".into()])));
    edges
}

#[test]
fn imports_have_no_cycle() {
    let mut edges = edges();
    // An edge can be part of a cycle only if another leads to it and another leads on from it.
    loop {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| targets.contains(from) && sources.contains(to));
        if edges.len() == count {
            break;
        }
    }
    let cycles = edges.iter().map(|(from, to)| from.join("/") + " -> " + &to.join("/"));
    assert_eq!(Vec::from_iter(cycles), [""; 0]);
}

#[test]
fn imports_point_down() {
    let depth = |module: &Module| {
        let depth = LAYERS.iter().position(|layer| layer.split(' ').any(|it| it == module[0]));
        depth.unwrap_or_else(|| panic!("{module:?} is in no layer"))
    };
    let upward = edges().into_iter().filter(|(from, to)| depth(from) > depth(to));
    assert_eq!(Vec::from_iter(upward), []);
}

#[test]
fn the_top_holds_at_most_six_files_and_21_folders() {
    let entries = std::fs::read_dir(source()).unwrap().map(|entry| entry.unwrap().path());
    let (files, folders): (Vec<_>, Vec<_>) = entries.partition(|path| path.is_file());
    assert!(files.len() <= 6, "{files:?}");
    assert!(folders.len() <= 21, "{folders:?}");
}

#[test]
fn only_os_and_the_builtin_sandbox_are_compiled_by_system() {
    let words = ["unix", "windows", "target_os", "target_family"];
    let is_by_system = |line: &str| {
        let condition = line.split_once("cfg").map_or("", |(_, rest)| rest);
        let condition = condition.split([';', ']', '{']).next().unwrap();
        words.iter().any(|word| condition.contains(word))
    };
    let found = modules(&source(), &Vec::new()).into_iter().filter(|(module, code)| {
        let mut conditions = code.match_indices("cfg").map(|(at, _)| &code[at..]);
        module[0] != "os" && conditions.any(is_by_system)
    });
    // These three name the builtin sandbox, which only Linux has.
    assert_eq!(
        Vec::from_iter(found.map(|(it, _)| it.join("/"))),
        ["cli", "sandbox", "sandbox/detect"]
    );
}
