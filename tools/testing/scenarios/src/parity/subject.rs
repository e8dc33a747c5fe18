// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapters that the suite runs on.

use std::fmt;

use clap::ValueEnum;
use mlxrs_lab::{Chip, Driver, Kernel, Provider};

use crate::setup::{Setup, ETHERNET, FLOW_RULES, ROCE};

/// A chip with InfiniBand ports, or a ConnectX with Ethernet ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Subject {
    Connectx3,
    Tavor,
    Arbel,
    /// A ConnectX-3 with RoCE and device-managed steering
    Roce,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// One run of the suite.
#[derive(Clone, Copy)]
pub struct Run {
    pub subject: Subject,
    pub driver: Driver,
    pub provider: Provider,
}

impl Run {
    pub(super) fn setup(self) -> Setup {
        let (chip, options): (_, &[_]) = match self.subject {
            Subject::Connectx3 => (Chip::Connectx3, &[]),
            Subject::Tavor => (Chip::Tavor, &[]),
            Subject::Arbel => (Chip::Arbel, &[]),
            Subject::Roce => (Chip::Connectx3, &[ETHERNET, ROCE, FLOW_RULES]),
        };
        Setup {
            options,
            providers: vec![self.provider],
            ..Setup::new(&[chip], &[self.driver], Kernel::Stock)
        }
    }
}
