// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An x86 guest runs the same with or without a barrier, so no scenario can miss one. This holds
//! the source to a list of the accesses that a weakly ordered CPU must not move.

use std::{fs, path::Path};

const DRIVER: &str = "drivers/infiniband/hw/mlxrs";

/// A file of the driver, and statements that must follow each other there. Spaces do not count.
const ORDERED: &[(&str, &str)] = &[
    // The adapter may fetch a request as soon as one word gives it away.
    (
        "chip/connectx/post.rs",
        "dma_wmb(); first.words()[0].set(ownership)",
    ),
    ("chip/infinihost/post.rs", "dma_wmb(); size.set(link"),
    (
        "chip/tavor.rs",
        "dma_wmb(); previous.words()[1].set(receive_link(receive_size",
    ),
    (
        "chip/tavor.rs",
        "dma_wmb(); previous.words()[1].set(receive_link(0",
    ),
    ("qp/wqe.rs", "if reads_ahead { dma_wmb(); } unit.set_front("),
    // A doorbell or a record announces all that was written before.
    ("qp/queues.rs", "dma_wmb(); ring(mem::replace("),
    ("qp/queues.rs", "dma_wmb(); ring(start,"),
    ("srq/kernel_srq.rs", "dma_wmb(); C::ring_srq("),
    (
        "mtt.rs",
        "table.fill(list.entries.clone(), values); dma_wmb();",
    ),
    // An entry is read after its owner bit, and before its slot is given back.
    ("entries.rs", ".get().to_ne_bytes(); dma_rmb();"),
    ("entries.rs", "dma_release(); self.last_word(counter).set("),
    ("cq/kernel_cq.rs", "dma_release(); C::report("),
    ("eq.rs", "dma_release(); C::acknowledge_events("),
];

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_barrier_is_in_its_place() {
    let driver = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../..")
        .join(DRIVER);
    for (file, statements) in ORDERED {
        let source = without_spaces(&fs::read_to_string(driver.join(file)).expect(file));
        let found = source.matches(&without_spaces(statements)).count();
        assert_eq!(found, 1, "{file} must have `{statements}`");
    }
}
