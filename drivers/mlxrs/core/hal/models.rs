// SPDX-License-Identifier: GPL-2.0

//! The models of adapter, each made of its chip's implementations of the hardware blocks.

use super::{
    blocks::Model,
    connectx::ConnectX,
    infinihost::InfiniHost, //
};
use crate::reset::Quirks;

const fn connectx(chip: &'static ConnectX) -> Model {
    Model {
        name: None,
        in_tree_name: c"mlx4_%d",
        final_firmware: [0; 3],
        has_port_types: true,
        quirks: Quirks {
            toggles: true,
            ownership: Some(hca::connectx::OWNERSHIP),
            flash_semaphore: Some(hca::connectx::FLASH_SEMAPHORE),
            internal_bridge: None,
        },
        boot: chip,
        mpt: chip,
        cq: chip,
        qp: chip,
        srq: chip,
        port: chip,
        av: chip,
        counters: Some(chip),
    }
}

const fn infinihost(
    chip: &'static InfiniHost,
    name: &'static str,
    final_firmware: [u16; 3],
) -> Model {
    Model {
        name: Some(name),
        in_tree_name: c"mthca%d",
        final_firmware,
        has_port_types: false,
        quirks: Quirks {
            toggles: false,
            ownership: None,
            flash_semaphore: None,
            internal_bridge: None,
        },
        boot: chip,
        mpt: chip,
        cq: chip,
        qp: chip,
        srq: chip,
        port: chip,
        av: chip,
        counters: None,
    }
}

/// ConnectX and ConnectX-2.
pub const CONNECTX: Model = connectx(&ConnectX { senses_ports: true });

/// ConnectX-3 and ConnectX-3 Pro.
pub const CONNECTX_3: Model = connectx(&ConnectX {
    senses_ports: false,
});

/// The first InfiniHost, which has a PCI bridge of its own.
pub const TAVOR: Model = {
    let mut model = infinihost(&InfiniHost::Tavor, "MT23108", [3, 5, 0]);
    model.quirks.internal_bridge = Some(0x5a46);
    model
};

/// InfiniHost III Ex, with firmware that behaves like Tavor.
pub const ARBEL_AS_TAVOR: Model = infinihost(
    &InfiniHost::Tavor,
    "MT25208 (MT23108 compat mode)",
    [4, 8, 200],
);

/// InfiniHost III Ex.
pub const ARBEL: Model = infinihost(&InfiniHost::Arbel, "MT25208", [5, 3, 0]);

/// InfiniHost III Lx.
pub const SINAI: Model = infinihost(&InfiniHost::Sinai, "MT25204", [1, 2, 0]);
