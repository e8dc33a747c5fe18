// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An x86 guest runs the same with or without a barrier, so no scenario can miss one. `rust/queue`
//! tests its own by running them. This holds the source to a list of those that need a kernel.

use std::{fs, path::Path};

/// A file of the core, and statements that must follow each other there. Spaces do not count.
const ORDERED: &[(&str, &str)] = &[
    ("mtt/table.rs", "entries.map(in_memory)); dma_wmb();"),
    ("eq.rs", "dma_release(); self.hal.acknowledge("),
    ("rings.rs", "fn dma_rmb() { barrier::dma_rmb(); }"),
    ("rings.rs", "fn dma_wmb() { barrier::dma_wmb(); }"),
    ("rings.rs", "fn dma_release() { barrier::dma_release(); }"),
];

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_barrier_is_in_its_place() {
    let core = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../drivers/mlxrs/core");
    for (file, statements) in ORDERED {
        let source = without_spaces(&fs::read_to_string(core.join(file)).expect(file));
        let found = source.matches(&without_spaces(statements)).count();
        assert_eq!(found, 1, "{file} must have `{statements}`");
    }
}
