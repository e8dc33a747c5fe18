// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip families, and the products that are made of them.

use topology::Speed;

/// Chips with one programming interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    ConnectX,
    Tavor,
    Arbel,
}

/// A product.
#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) name: &'static str,
    pub(crate) family: Family,
    pub(crate) device_id: u16,
    pub(crate) revision: u8,
    /// Whether the card is for PCI Express, not PCI-X.
    pub(crate) express: bool,
    pub(crate) ports: u8,
    /// The fastest link speed.
    pub(crate) speed: Speed,
    pub(crate) firmware: [u16; 3],
    pub(crate) has_roce_v2: bool,
}

const CONNECTX_3: Model = Model {
    name: "ConnectX-3",
    family: Family::ConnectX,
    device_id: 0x1003,
    revision: 0x00,
    express: true,
    ports: 2,
    speed: Speed::Qdr,
    firmware: [2, 42, 5000],
    has_roce_v2: false,
};
const CONNECTX_2: Model = Model {
    name: "ConnectX-2",
    device_id: 0x673c,
    revision: 0xb0,
    firmware: [2, 9, 1000],
    ..CONNECTX_3
};
const TAVOR: Model = Model {
    name: "InfiniHost",
    family: Family::Tavor,
    device_id: 0x5a44,
    revision: 0xa1,
    express: false,
    ports: 2,
    speed: Speed::Sdr,
    firmware: [3, 5, 0],
    has_roce_v2: false,
};
const ARBEL: Model = Model {
    name: "InfiniHost III Ex",
    family: Family::Arbel,
    device_id: 0x6282,
    revision: 0x20,
    express: true,
    ports: 2,
    speed: Speed::Ddr,
    firmware: [5, 3, 0],
    has_roce_v2: false,
};
const SINAI: Model = Model {
    name: "InfiniHost III Lx",
    device_id: 0x6274,
    ports: 1,
    firmware: [1, 2, 0],
    ..ARBEL
};

pub(super) static MODELS: [Model; 9] = [
    CONNECTX_3,
    Model {
        name: "ConnectX-3 Pro",
        device_id: 0x1007,
        has_roce_v2: true,
        ..CONNECTX_3
    },
    CONNECTX_2,
    Model {
        device_id: 0x6746,
        ..CONNECTX_2
    },
    TAVOR,
    Model {
        family: Family::Tavor,
        device_id: 0x6278,
        firmware: [4, 8, 200],
        ..ARBEL
    },
    ARBEL,
    SINAI,
    Model {
        device_id: 0x5e8c,
        ..SINAI
    },
];

impl Model {
    pub(crate) fn is_sinai(&self) -> bool {
        self.name == SINAI.name
    }
}

impl Family {
    /// The family's name on the command line.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ConnectX => "connectx3",
            Self::Tavor => "tavor",
            Self::Arbel => "arbel",
        }
    }

    pub(crate) fn default_model(self) -> &'static Model {
        match self {
            Self::ConnectX => &CONNECTX_3,
            Self::Tavor => &TAVOR,
            Self::Arbel => &ARBEL,
        }
    }
}
