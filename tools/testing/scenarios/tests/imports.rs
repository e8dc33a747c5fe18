// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inside each crate of the driver and the emulator, imports run one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

const CRATES: &[&str] = &[
    "drivers/mlxrs/mlxrs.rs",
    "drivers/mlxrs/core/lib.rs",
    "drivers/infiniband/hw/mlxrs/lib.rs",
    "drivers/net/ethernet/mlxrs/lib.rs",
    "rust/hca/src/lib.rs",
    "rust/net/lib.rs",
    "rust/queue/lib.rs",
    "rust/rdma/lib.rs",
    "rust/ring/lib.rs",
    "rust/support/lib.rs",
    "tools/emu/src/main.rs",
    "tools/emu/fabric/src/lib.rs",
    "tools/emu/hca/src/lib.rs",
    "tools/emu/topology/src/lib.rs",
    "tools/emu/wire/src/lib.rs",
];

type Name = Vec<String>;

/// What one file says. Inline modules, which are tests or lists of constants, are left out.
#[derive(Default)]
struct File {
    children: Vec<String>,
    /// The path behind each name that it imports.
    imports: BTreeMap<String, Name>,
    paths: Vec<Name>,
}

impl File {
    fn import(&mut self, mut path: Name, tree: &UseTree) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.import(path.clone(), it))
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(item) => (&item.ident, &item.ident),
            UseTree::Rename(item) => (&item.ident, &item.rename),
        };
        path.push(item.to_string());
        self.imports.insert(name.to_string(), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for File {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    // `pub(super)` is no import.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, File>);

impl Crate {
    fn load(&mut self, module: Name, source: &Path, directory: PathBuf) {
        let mut file = File::default();
        let text = fs::read_to_string(source).unwrap_or_else(|error| panic!("{source:?}: {error}"));
        file.visit_file(&syn::parse_file(&text).unwrap());
        for child in &file.children {
            let name = [&module[..], std::slice::from_ref(child)].concat();
            self.load(
                name,
                &directory.join(format!("{child}.rs")),
                directory.join(child),
            );
        }
        self.0.insert(module, file);
    }

    /// The file that defines what `path` names in `module`, unless that is in another crate.
    fn resolve(&self, mut module: Name, path: &[String]) -> Option<Name> {
        for (index, step) in path.iter().enumerate() {
            let file = &self.0[&module];
            match (step.as_str(), file.imports.get(step)) {
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                ("self", _) => {}
                _ if file.children.contains(step) => module.push(step.clone()),
                (_, Some(origin)) if origin[0] != *step => {
                    return self.resolve(module, &[origin, &path[index + 1..]].concat())
                }
                _ if index == 0 => return None,
                _ => break,
            }
        }
        Some(module)
    }

    /// The files that are in a circle, or that use one which is.
    fn tangled(&self) -> Vec<String> {
        let uses = |(module, file): (&Name, &File)| {
            let used = file
                .paths
                .iter()
                .filter_map(|path| self.resolve(module.clone(), path));
            (module.clone(), used.filter(|it| it != module).collect())
        };
        let mut left: BTreeMap<Name, BTreeSet<Name>> = self.0.iter().map(uses).collect();
        while let Some((bottom, _)) = left
            .iter()
            .find(|(_, used)| used.iter().all(|it| !left.contains_key(it)))
        {
            left.remove(&bottom.clone());
        }
        left.keys().map(|module| module.join("::")).collect()
    }
}

fn tangled(root: &Path) -> Vec<String> {
    let mut files = Crate::default();
    files.load(Vec::new(), root, root.parent().unwrap().into());
    files.tangled()
}

#[test]
fn no_crate_has_an_import_circle() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    for root in CRATES {
        assert_eq!(tangled(&project.join(root)), [""; 0], "{root}");
    }
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "pub struct A(super::b::B);"),
        ("b.rs", "use crate::{c::C, A};"),
        ("c.rs", "pub struct C;"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    assert_eq!(tangled(&directory.path().join("lib.rs")), ["", "a", "b"]);
}
