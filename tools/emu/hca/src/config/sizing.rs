// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that make sizes, reserved counts and limits larger or smaller than usual.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Level {
    Low,
    #[default]
    Usual,
    High,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sizing {
    pub(crate) large_contexts: bool,
    pub(crate) reserved: Level,
    pub(crate) limits: Level,
}

impl Sizing {
    pub(crate) fn log_max_commands(&self, usual: u8) -> u8 {
        match self.limits {
            Level::Low => 1,
            Level::Usual => usual,
            Level::High => 6,
        }
    }
}
