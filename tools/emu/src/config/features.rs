// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The capabilities that firmware may lack.

use crate::chip::Family::{self, ConnectX};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    BlueFlame,
    SrqResize,
}

/// Each with its option, and the families that can have it.
const FEATURES: &[(&str, Feature, &[Family])] = &[
    ("blueflame", Feature::BlueFlame, &[ConnectX]),
    ("srq-resize", Feature::SrqResize, &[ConnectX]),
];

impl Feature {
    /// All that `family` can have, each with its option.
    pub(super) fn of(family: Family) -> impl Iterator<Item = (&'static str, Self)> {
        let possible = FEATURES.iter().filter(move |row| row.2.contains(&family));
        possible.map(|&(name, feature, _)| (name, feature))
    }
}
